"""Which instruction runs in which cycle, found by running the firmware on a campaign's inputs."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.capture.backends.simulator import Simulator
from montleak.capture.time_base import TimeBase
from montleak.capture.window import CallWindow, PackedRows, Visit
from montleak.results.leaks import Place
from montleak.targets.routine import Rows

_PROBE_CYCLES, _MOST_PROBES = 1 << 31, 4096
_WINDOW_PROBES = 16


@dataclass(frozen=True)
class Divergence:
    """The first branch or skip after which not all traces run the same instruction."""

    cycle: int
    address: int


class Timeline:
    """The path of the first trace. The other traces only show where their paths first leave it.

    Those are the first of the `count` traces, and the `notable` ones, such as the fastest and the slowest.
    """

    def __init__(
        self,
        simulator: Simulator,
        inputs: Callable[[range], Rows],
        count: int,
        notable: Collection[int] = (),
        window: CallWindow | None = None,
    ) -> None:
        self.simulator, self.firmware, self.window = simulator, simulator.firmware, window
        self.notable, self._places = list(notable), dict[int, Place]()
        self.cycles = int(simulator.run(inputs(range(1))).cycles[0])
        probes = min(count, _MOST_PROBES, max(_engine.LANES, _PROBE_CYCLES // self.cycles))
        chosen = [range(1), *(range(trace, trace + 1) for trace in notable), range(probes)]
        self.rows = np.concatenate([simulator.call.pack(inputs(traces)) for traces in chosen])
        """The packed inputs of all those traces."""

    def through(self, window: CallWindow | None) -> "Timeline":
        """The same traces in another window."""
        other = copy.copy(self)
        other.window = window
        vars(other).pop("_stretches", None)
        return other

    def joined(self, other: "Timeline") -> "Timeline | None":
        """Over the traces of both; None unless they make the same call in the same firmware."""
        ours, theirs = self.simulator, other.simulator
        if (ours.firmware.flash, ours.call) != (theirs.firmware.flash, theirs.call):
            return None
        both = copy.copy(self)
        both.notable = []
        both.rows = np.concatenate([self.rows, other.rows])
        vars(both).pop("divergence", None)
        return both

    @cached_property
    def divergence(self) -> Divergence | None:
        found = self.simulator.first_divergence(self.rows)
        return found and Divergence(*found)

    def addresses(self, cycles: range) -> NDArray[np.uint32]:
        """The byte address of the instruction in each of those cycles that the trace has."""
        return self.simulator.program.addresses(self.rows[0].tobytes(), cycles.start, cycles.stop)

    def visits(self, symbol: str, limit: int) -> list[range]:
        """The cycles from each of the first arrivals at a function or label until that function returns."""
        return [
            range(*span) for span in self.simulator.visits(self.rows[:1], symbol, range(limit))[0].tolist()
        ]

    def visit(self, symbol: str, number: int) -> range:
        """The cycles that cover a function's call of that number, counted from 1, in several traces."""
        rows = self.rows[: _WINDOW_PROBES if self.divergence else 1]
        spans = CallWindow(Visit(symbol, number)).laid_out(self.simulator, rows)[1]
        starts, lengths = spans.starts[spans.lengths > 0], spans.lengths[spans.lengths > 0]
        return range(starts.min(), (starts + lengths).max())

    @cached_property
    def _stretches(self) -> NDArray[np.int64]:
        """Each call of the window in the first trace: its start, its stop, and its start in the time base."""
        assert self.window
        spans = self.window.spans(self.simulator, self.rows[:1])
        calls = np.array([spans.starts[0], spans.starts[0] + spans.kept[0], self.window.origin + spans.edges])
        return calls[:, spans.lengths[0] > 0]

    def window_cycles(self, time_base: TimeBase) -> list[range]:
        """The cycles of the first trace that have a sample, in ascending stretches."""
        if self.window:
            starts, stops, _ = self._stretches
            stops = np.minimum(stops, np.append(starts[1:], self.cycles))
            return list(map(range, starts.tolist(), stops.tolist()))
        samples = time_base.samples_before(self.cycles)
        return [range(time_base.cycle_of(0), time_base.cycle_of(samples - 1) + 1)] if samples else []

    def own_cycles(self, cycles: NDArray[np.int64], rows: PackedRows | None = None) -> NDArray[np.int64]:
        """Traces × cycles: those cycles of the time base in the traces of `rows`, or in the first."""
        rows = self.rows[:1] if rows is None else rows
        if not self.window:
            return np.broadcast_to(cycles, (len(rows), len(cycles)))
        return self.window.spans(self.simulator, rows).cycles_at(cycles - self.window.origin).clip(0)

    def samples_of(self, cycles: range, time_base: TimeBase) -> slice:
        """The first trace's samples from the first of those cycles that the window keeps through the last."""
        if not self.window:
            return time_base.samples_of(cycles)
        starts, stops, edges = self._stretches
        # A call's slot may run on over the next call, which has a slot of its own.
        first = int(
            np.searchsorted(np.minimum(stops, np.append(starts[1:], stops[-1:])), cycles.start, "right")
        )
        last = int(np.searchsorted(starts, cycles.stop)) - 1
        if first > last:
            edge = 0 if last < 0 else int(time_base.samples_from(edges[last] + stops[last] - starts[last]))
            return slice(edge, edge)
        start = edges[first] + max(0, cycles.start - starts[first])
        stop = edges[last] + min(cycles.stop, stops[last]) - starts[last]
        return slice(*time_base.samples_from(np.array([start, stop])).clip(0).tolist())

    def call_samples(self, symbol: str, time_base: TimeBase) -> slice:
        """The samples of a function's first call: in several traces, or in the first if the window moves."""
        calls = self.visits(symbol, 1) if self.window else []
        return self.samples_of(calls[0] if calls else self.visit(symbol, 1), time_base)

    def mnemonic(self, address: int) -> str:
        """The instruction's name in a power profile."""
        return self.simulator.instruction(address).mnemonic

    def place(self, address: int) -> Place:
        if address not in self._places:
            self._places[address] = place_at(self.simulator, address)
        return self._places[address]


def place_at(simulator: Simulator, address: int) -> Place:
    firmware = simulator.firmware
    function, line = firmware.function_at(address), firmware.line_at(address)
    return Place(
        address=address,
        instruction=simulator.instruction(address).text,
        function=function.name if function else None,
        phase=firmware.phase_at(address),
        source=f"{line.file}:{line.number}" if line else None,
        code=line.text and " ".join(line.text.split()) if line else None,
    )
