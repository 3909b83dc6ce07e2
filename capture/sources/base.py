"""The interface of a source: traces that can be read any number of times, from a file or the simulator."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montleak import _engine
from montleak.capture.backends.simulator import PIECE_SAMPLES, Simulator
from montleak.capture.time_base import TimeBase
from montleak.capture.timeline import Timeline
from montleak.capture.window import CallWindow
from montleak.leakage_models.profile import Profile
from montleak.targets.routine import BIT, Rows

Metadata = dict[str, NDArray[Any]]
"""Name to an array with one row a trace."""

GROUP, CYCLES, LENGTH = "group", "cycles", "length"
TRUE_TIMING = FIRST_CYCLE, CYCLE_STEP = "true_first_cycle", "true_cycle_step"
"""Ground truth of a simulated scope: sample j was taken at cycle first + j × step. It is never public."""
ALL = slice(None)
_MOST_ROWS = 1 << 14


@dataclass(frozen=True)
class Block:
    traces: NDArray[Any]
    """Traces × samples, zero beyond each trace's length. It ends where its longest trace does."""
    lengths: NDArray[np.int64]
    """Counted within the samples that were asked for."""

    @staticmethod
    def stacked(blocks: Sequence["Block"]) -> "Block":
        width = max(block.traces.shape[1] for block in blocks)
        padded = [np.pad(block.traces, ((0, 0), (0, width - block.traces.shape[1]))) for block in blocks]
        return Block(np.concatenate(padded), np.concatenate([block.lengths for block in blocks]))


Grouping = Callable[[Metadata], NDArray[np.uint8]]
Result = TypeVar("Result")


class TwoGroups(Protocol):
    """A t-test."""

    @property
    def order(self) -> int: ...
    def update(self, traces: ArrayLike, groups: ArrayLike, lengths: ArrayLike | None = None) -> None: ...
    def _integer_sums(self) -> _engine.PowerSums: ...


def batches(traces: range, size: int) -> Iterator[range]:
    return (traces[at : at + size] for at in range(0, len(traces), size))


def batch_size(width: int) -> int:
    """How many traces of that many samples to hold at once. It fills the engine's lanes where it can."""
    rows, pair = PIECE_SAMPLES // max(1, width), 2 * _engine.LANES
    return min(_MOST_ROWS, rows - rows % pair if rows >= pair else max(1, rows))


class Source(ABC):
    count: int
    """The number of traces."""
    time_base: TimeBase
    window: CallWindow | None = None
    """If each trace holds its own calls. Only the timeline then knows a sample's true cycle."""
    profile: Profile | None
    """The power profile, which gives the shape of the pulse; None if it is not known."""
    simulated: bool | None = True
    """None for a file that does not say."""
    roles: Mapping[str, str]
    """For each metadata name that has one: public, secret, fresh or output."""

    @property
    @abstractmethod
    def usual_width(self) -> int:
        """About how many samples a trace has. It costs next to nothing."""

    @property
    def simulator(self) -> Simulator | None:
        """The firmware that made the traces, ready to run in the engine; None if it is not known."""
        return None

    def width(self) -> int:
        """The samples of the longest trace."""
        lengths = (metadata[LENGTH] for _, metadata in self.survey(range(self.count), [LENGTH]))
        return max((int(each.max()) for each in lengths), default=0)

    @abstractmethod
    def metadata(self, traces: range, names: Collection[str] | None = None) -> Metadata:
        """Those of `names` that it has, or everything: secrets too, so an attack gets a `Public` source."""

    def inputs(self, traces: range) -> Rows:
        """What `simulator` needs to run those traces again."""
        assert self.simulator
        return self.metadata(traces, self.simulator.call.inputs)

    @property
    def can_rerun(self) -> bool:
        """Whether it has the firmware and all inputs."""
        simulator = self.simulator
        return bool(simulator and self.count and simulator.call.inputs.keys() <= self.inputs(range(1)).keys())

    @abstractmethod
    def read(self, traces: range, samples: slice = ALL) -> Block: ...

    def timeline(self, notable: Collection[int] = ()) -> Timeline | None:
        """The path of the first traces and of those in `notable`; None without firmware and inputs.

        It is None too for traces that are out of step, in which a sample stands for no one cycle.
        """
        simulator = self.simulator
        if self.time_base.slack or not (simulator and self.can_rerun):
            return None
        return Timeline(simulator, self.inputs, self.count, notable, self.window)

    def pieces(self, traces: range) -> Iterator[NDArray[Any]]:
        """Whole traces in consecutive pieces along time, each of which fits memory."""
        step = max(1, PIECE_SAMPLES // len(traces))
        for start in itertools.count(0, step):
            piece = self.read(traces, slice(start, start + step)).traces
            if piece.shape[1]:
                yield piece
            if piece.shape[1] < step:
                return

    def batches(self, traces: range | None = None, samples: slice = ALL) -> Iterator[range]:
        """Parts of `traces`, by default of all, that are of a good size to read at once."""
        size = batch_size(len(range(self.usual_width)[samples]))
        return batches(range(self.count) if traces is None else traces, size)

    def survey(self, traces: range, names: Collection[str]) -> Iterator[tuple[range, Metadata]]:
        """The metadata of any number of traces, a batch at a time and in order."""
        return ((batch, self.metadata(batch, names)) for batch in batches(traces, _MOST_ROWS))

    def map(self, job: Callable[["Source", range], Result], parts: Iterable[range]) -> Iterator[Result]:
        """`job` on each part, in order. It may run in another process, so it must only read and return."""
        return (job(self, part) for part in parts)

    def feed(
        self, test: TwoGroups, traces: range, samples: slice, names: Collection[str], grouping: Grouping
    ) -> Iterator[tuple[range, Metadata]]:
        """Adds the traces to a t-test, and after each batch gives its metadata under `names`.

        `grouping` sees that metadata too.
        """
        for batch in self.batches(traces, samples):
            metadata, block = self.metadata(batch, names), self.read(batch, samples)
            test.update(block.traces, grouping(metadata), block.lengths)
            del block  # Or it would be held beside the next.
            yield batch, metadata

    @property
    def sweeps(self) -> bool:
        """Whether its calls are long, and `sweep` is likely to work."""
        return False

    def sweep(
        self, segments: Sequence[range], samples: slice, sides: NDArray[np.uint8], held: int
    ) -> _engine.Sweep | None:
        """Consecutive segments of traces in the engine, ready to be summed; None if only `feed` can sum them.

        `sides` are their groups. `held` machines of `LANES` traces may stay in memory.
        """
        return None


def by_group(metadata: Metadata) -> NDArray[np.uint8]:
    """The grouping that the input plan made."""
    return metadata[GROUP]


def by_bit(metadata: Metadata) -> NDArray[np.uint8]:
    """The grouping by the first secret bit."""
    return metadata[BIT][:, 0]


@dataclass(frozen=True)
class Groups:
    """How traces fall into groups 0 and 1."""

    titles: tuple[str, str] = ("group 0", "group 1")
    names: Collection[str] = (GROUP,)
    """The metadata that `split` reads."""
    split: Grouping = by_group
