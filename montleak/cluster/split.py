"""A campaign whose passes are shared among workers. It gives exactly what `Simulated` would."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.analysis import TTest
from montleak.capture.backends.simulator import Simulator
from montleak.capture.campaign import Campaign
from montleak.capture.sources.base import ALL, Block, Grouping, Metadata, Result, Source, TwoGroups, batches
from montleak.capture.sources.simulated import Simulated
from montleak.capture.timeline import Timeline
from montleak.cluster import tasks
from montleak.targets.routine import Rows

_TASK_CYCLES, _TASK_TRACES = 1 << 29, 1 << 16
"""A task takes at most about a second, so that progress moves and a lost one costs little."""
_CYCLES_A_SAMPLE = 64
"""To send a sample takes about as long as to simulate this many cycles without power."""
_SWEEP_ADVANTAGE = 4
"""A worker runs a long routine from its start for every block of samples, where this process pauses it. So
workers need about this many times its threads to be quicker."""


def _joined(parts: Iterable[Metadata]) -> Metadata:
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _surveyed(names: Collection[str], source: Source, traces: range) -> Metadata:
    return _joined(metadata for _, metadata in source.survey(traces, names))


def _summed(
    order: int, samples: slice, names: Collection[str], grouping: Grouping, source: Source, traces: range
) -> tuple[_engine.PowerSums, Metadata]:
    test = TTest(order, threads=1)
    metadata = _joined(metadata for _, metadata in source.feed(test, traces, samples, names, grouping))
    return test._integer_sums(), metadata


class Split(Source):
    """A read that is small, or mostly samples, is made in this process: sending it would take longer."""

    def __init__(self, campaign: Campaign, connection: tasks.Workers) -> None:
        self._campaign, self._connection = campaign, connection
        self.count, self.time_base, self._here = campaign.count, campaign.time_base, Simulated(campaign)
        self.profile, self.roles, self.window = campaign.bench.profile, campaign.roles, campaign.window

    @property
    def simulator(self) -> Simulator:
        return self._campaign.simulator

    @property
    def usual_width(self) -> int:
        return self._campaign.usual_width

    def inputs(self, traces: range) -> Rows:
        return self._campaign.inputs(traces)

    def timeline(self, notable: Collection[int] = ()) -> Timeline | None:
        return self._here.timeline(notable)

    @cached_property
    def _parcel(self) -> bytes:
        return tasks.pack(self._campaign)

    def map(self, job: Callable[[Source, range], Result], parts: Iterable[range]) -> Iterator[Result]:
        return self._connection.perform(self._parcel, cloudpickle.dumps(job), parts)

    def _shared(
        self, job: Callable[[Source, range], Result], traces: range
    ) -> Iterator[tuple[range, Result]]:
        """`job` on parts of `traces`: one for each worker's thread, or more where those would be long."""
        even = -(-len(traces) // self._connection.slots)
        size = max(1, min(even, _TASK_CYCLES // self._campaign.usual_cycles, _TASK_TRACES))
        size += -size % _engine.LANES
        return zip(batches(traces, size), self.map(job, batches(traces, size)), strict=True)

    def survey(self, traces: range, names: Collection[str]) -> Iterator[tuple[range, Metadata]]:
        return self._shared(partial(_surveyed, list(names)), traces)

    def feed(
        self, test: TwoGroups, traces: range, samples: slice, names: Collection[str], grouping: Grouping
    ) -> Iterator[tuple[range, Metadata]]:
        job = partial(_summed, test.order, samples, list(names), grouping)
        for batch, (sums, metadata) in self._shared(job, traces):
            test._integer_sums().merge(sums)
            yield batch, metadata

    @property
    def _outnumbered(self) -> bool:
        return self._connection.slots > _SWEEP_ADVANTAGE * self._campaign.bench.threads

    @property
    def sweeps(self) -> bool:
        return self._here.sweeps and not self._outnumbered

    def sweep(
        self, segments: Sequence[range], samples: slice, sides: NDArray[np.uint8], held: int
    ) -> _engine.Sweep | None:
        return None if self._outnumbered else self._here.sweep(segments, samples, sides, held)

    def _worth_sending(self, traces: range, samples: int) -> bool:
        cycles = self._campaign.usual_cycles
        long = len(traces) > _engine.LANES and len(traces) * cycles > _TASK_CYCLES
        return long and samples * _CYCLES_A_SAMPLE < cycles

    def metadata(self, traces: range, names: Collection[str] | None = None) -> Metadata:
        if names is None or not self._worth_sending(traces, 0):
            return self._here.metadata(traces, names)
        return _joined(metadata for _, metadata in self.survey(traces, names))

    def pieces(self, traces: range) -> Iterator[NDArray[Any]]:
        return self._here.pieces(traces)

    def read(self, traces: range, samples: slice = ALL) -> Block:
        if not self._worth_sending(traces, len(range(self.usual_width)[samples])):
            return self._here.read(traces, samples)
        blocks = [block for _, block in self._shared(lambda source, part: source.read(part, samples), traces)]
        return Block.stacked(blocks)
