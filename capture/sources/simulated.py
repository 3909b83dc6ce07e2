"""A simulated campaign. Each read runs the simulator again, with the same seed."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.capture.backends.execution import Execution
from montleak.capture.backends.long_runs import LONG_CYCLES
from montleak.capture.backends.simulator import Simulator
from montleak.capture.campaign import Campaign
from montleak.capture.hardware.connection import Connection
from montleak.capture.instruments import find_backend
from montleak.capture.sources.base import (
    ALL,
    GROUP,
    LENGTH,
    Block,
    Grouping,
    Metadata,
    Source,
    TwoGroups,
    batch_size,
    batches,
    by_group,
)
from montleak.capture.sources.following import record_calls
from montleak.capture.sources.overlap import overlapped
from montleak.capture.sources.recorder import Recorder, not_replayable
from montleak.capture.timeline import Timeline
from montleak.leakage_models.profile import Profile
from montleak.targets.routine import Rows

_Drawn = tuple[Rows, NDArray[np.uint8]]
"""Inputs and groups."""


def _only(metadata: Metadata, names: Collection[str] | None) -> Metadata:
    return {name: rows for name, rows in metadata.items() if names is None or name in names}


def _block(pieces: Iterator[NDArray[np.int16]], lengths: NDArray[np.int64], samples: slice) -> Block:
    """`pieces` hold `samples` of traces whose whole lengths are given."""
    parts = list(pieces) or [np.zeros((len(lengths), 0), np.int16)]
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    return Block(joined, np.clip(lengths - (samples.start or 0), 0, joined.shape[1]))


class Simulated(Source):
    def __init__(self, campaign: Campaign, profile: Profile | None = None) -> None:
        """With a `profile`, the engine shows the same calls through that one in place of the bench's."""
        self.campaign, self.count, self.roles = campaign, campaign.count, campaign.roles
        self.time_base, self.profile = campaign.time_base, profile or campaign.bench.profile
        self.window = campaign.window
        self._engine = campaign.simulator.under(profile) if profile else campaign.simulator
        backend = find_backend(campaign.bench.backend)
        if backend.board:
            raise not_replayable(backend.name)
        self._recorder = Recorder(
            campaign, self._engine if profile else backend.connect(campaign, Connection())
        )

    @property
    def simulator(self) -> Simulator:
        return self._engine

    @property
    def usual_width(self) -> int:
        return self.campaign.usual_width

    def inputs(self, traces: range) -> Rows:
        return self.campaign.inputs(traces)

    def timeline(self, notable: Collection[int] = ()) -> Timeline | None:
        return None if self.time_base.slack else self.campaign.timeline(notable)

    def metadata(self, traces: range, names: Collection[str] | None = None) -> Metadata:
        call = self._engine.call
        if names is not None and set(names) <= {GROUP, *call.inputs} - call.outputs.keys():
            inputs, groups = self.campaign.draw(traces)
            return _only({**inputs, GROUP: groups}, names)
        return _only(self._recorder.run(traces), names)

    def pieces(self, traces: range) -> Iterator[NDArray[np.int16]]:
        return self._recorder.capture(traces)[1]

    def read(self, traces: range, samples: slice = ALL) -> Block:
        metadata, pieces = self._recorder.capture(traces, samples)
        return _block(pieces, metadata[LENGTH], samples)

    def survey(self, traces: range, names: Collection[str]) -> Iterator[tuple[range, Metadata]]:
        return self._in_batches(traces, names, lambda batch, drawn: self._recorder.instrument.run(drawn[0]))

    def feed(
        self, test: TwoGroups, traces: range, samples: slice, names: Collection[str], grouping: Grouping
    ) -> Iterator[tuple[range, Metadata]]:
        """The engine adds each sample to the test's sums as it makes it, and keeps no trace."""
        if self.campaign.scope:
            return super().feed(test, traces, samples, names, grouping)
        campaign, sums = self.campaign, test._integer_sums()
        sampling = campaign.sampling.part(samples)

        def accumulate(batch: range, drawn: _Drawn) -> Execution:
            sides = drawn[1] if grouping is by_group else grouping(self.metadata(batch, names))
            sides = np.ascontiguousarray(sides)
            if not campaign.window:
                return self._engine.accumulate(drawn[0], sampling, campaign.noise(batch), sides, sums)
            if campaign.window_is_steady:
                # These sums count only if no trace has taken a path that the first ones never took.
                tried = _engine.PowerSums(test.order)
                execution = self._engine.accumulate(drawn[0], sampling, campaign.noise(batch), sides, tried)
                if campaign.sampling_fits(execution.cycles):
                    sums.merge(tried)
                    return execution
            return self._feed_calls(test, batch, drawn[0], samples, sides)

        return self._in_batches(traces, names, accumulate)

    @property
    def sweeps(self) -> bool:
        campaign = self.campaign
        return campaign.usual_cycles > LONG_CYCLES and campaign.window_is_steady and not campaign.scope

    def sweep(
        self, segments: Sequence[range], samples: slice, sides: NDArray[np.uint8], held: int
    ) -> _engine.Sweep | None:
        campaign, traces = self.campaign, range(segments[0].start, segments[-1].stop)
        if campaign.scope or not campaign.window_is_steady:
            return None
        inputs = campaign.inputs(traces)
        if campaign.window and not campaign.sampling_fits(self._engine.run(inputs).cycles):
            return None
        edges = [(each.start - traces.start, each.stop - traces.start) for each in segments]
        return self._engine.sweep(
            inputs, campaign.sampling.part(samples), campaign.noise(traces), sides, edges, held
        )

    def _feed_calls(
        self, test: TwoGroups, traces: range, inputs: Rows, samples: slice, sides: NDArray[np.uint8]
    ) -> Execution:
        """Adds traces whose windows have to be cut from them."""
        campaign, executions, lengths = self.campaign, [], []
        size = max(_engine.LANES, batch_size(len(range(self.usual_width)[samples])))
        for batch in batches(range(len(traces)), size):
            rows = slice(batch.start, batch.stop)
            own = {name: values[rows] for name, values in inputs.items()}
            execution, pieces = record_calls(
                campaign, self._engine, own, samples, campaign.noise(traces[rows])
            )
            assert execution.lengths is not None
            block = _block(pieces, execution.lengths, samples)
            test.update(block.traces, sides[rows], block.lengths)
            executions.append(execution)
            lengths.append(execution.lengths)
        return replace(Execution.joined(executions), lengths=np.concatenate(lengths))

    def _in_batches(
        self, traces: range, names: Collection[str], run: Callable[[range, _Drawn], Execution]
    ) -> Iterator[tuple[range, Metadata]]:
        def describe(batch: range, drawn: _Drawn, execution: Execution) -> Metadata:
            return _only(self._recorder.describe(batch, drawn, execution), names)

        campaign, threaded = self.campaign, self.campaign.bench.threads > 1
        return overlapped(campaign.quick_batches(traces), campaign.draw, run, describe, threaded=threaded)
