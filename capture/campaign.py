"""A campaign: the frozen recipe for a set of traces. A source or a recorder carries it out."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.capture.backends.board_simulator import simulator_for
from montleak.capture.backends.simulator import Noise, Simulator
from montleak.capture.bench import Bench, Oscilloscope
from montleak.capture.plans import Plan, Randomness, SecretVersusPublic
from montleak.capture.time_base import UNBOUNDED, Indices, Sampling, TimeBase
from montleak.capture.timeline import Timeline
from montleak.capture.window import CallWindow, Spans, parse_window
from montleak.errors import InputError
from montleak.targets.firmware.call import place
from montleak.targets.routine import BIT, Routine, Rows
from montleak.targets.target import Target

_BATCH_CYCLES, _MOST_ROWS = 1 << 28, 1 << 14
_MOST_SPANS = 1 << 23


@dataclass(frozen=True)
class _Layout:
    """A window on calls, as the first traces show it."""

    window: CallWindow
    longest: int
    """In cycles."""
    steady_cycles: int | None
    """How long those traces take, if they all take the same path."""


@dataclass(frozen=True, eq=False)
class Campaign:
    """`count` calls of one routine, on inputs that `plan` draws, measured on `bench`.

    Everything below follows from the recipe alone. What needs the firmware to run is worked out in the
    engine, whatever the back end, and only once.
    """

    name: str
    """With the seed, it decides the inputs and the noise."""
    target: Target
    routine: Routine
    plan: Plan
    count: int
    bench: Bench
    power: bool = True
    """False to record outputs and cycle counts alone."""

    def resized(self, count: int) -> "Campaign":
        """The same campaign with another number of traces. It need not run the firmware again."""
        other = replace(self, count=count)
        vars(other).update(simulator=self.simulator, usual_cycles=self.usual_cycles)
        return other

    def with_inputs(self, name: str, plan: Plan, count: int) -> "Campaign":
        """Other calls of the same routine, whose `plan` takes the place of any inputs hook."""
        other = replace(self, name=name, routine=replace(self.routine, draw=None), plan=plan, count=count)
        vars(other).update(simulator=self.simulator, usual_cycles=self.usual_cycles)
        return other

    @property
    def roles(self) -> dict[str, str]:
        return {each.name: each.role for each in self.routine.fields} | {BIT: "secret"}

    @property
    def randomness(self) -> Randomness:
        return Randomness(self.bench.seed, self.name)

    def draw(self, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        """The inputs and the group of each trace."""
        return self.plan.draw(self.routine, self.randomness, traces)

    def inputs(self, traces: range) -> Rows:
        return self.draw(traces)[0]

    def noise(self, traces: range) -> Noise:
        return Noise(self.randomness.key("noise"), traces.start)

    @property
    def parts(self) -> list[range]:
        """The traces of each public value in turn, or all as one part where the plan has no such values."""
        return (
            self.plan.parts(self.count) if isinstance(self.plan, SecretVersusPublic) else [range(self.count)]
        )

    @property
    def fixed_secrets(self) -> int:
        return self.plan.fixed_secrets if isinstance(self.plan, SecretVersusPublic) else 1

    @cached_property
    def simulator(self) -> Simulator:
        firmware, bench = self.target.firmware, self.bench
        return simulator_for(
            firmware, place(self.routine, firmware), bench.max_cycles, bench.threads, bench.profile
        )

    def timeline(self, notable: Collection[int] = ()) -> Timeline:
        return Timeline(self.simulator, self.inputs, self.count, notable, self.window)

    @cached_property
    def usual_cycles(self) -> int:
        """The longest of the first calls."""
        # Idle threads run the next calls meanwhile, which the simulator remembers if they are long.
        traces = range(max(_engine.LANES, min(self.count, _engine.LANES * self.bench.threads)))
        return int(self.simulator.run(self.inputs(traces)).cycles[: _engine.LANES].max())

    @property
    def scope(self) -> Oscilloscope | None:
        return self.bench.scope if self.power else None

    def on_perfect_bench(self, sampling: Sampling) -> "Campaign":
        """The same calls with that sampling, and no oscilloscope. A window on calls stays as it is."""
        window = self.bench.window
        if window is not None and isinstance(parse_window(window), slice):
            stop = sampling.offset + sampling.limit * sampling.decimation
            window = f"{sampling.offset}:{stop if stop < UNBOUNDED // 4 else ''}"
        per_cycle, decimate = sampling.samples_per_cycle, sampling.decimation
        bench = replace(self.bench, scope=None, samples_per_cycle=per_cycle, decimate=decimate, window=window)
        other = replace(self, bench=bench)
        vars(other).update(simulator=self.simulator, usual_cycles=self.usual_cycles)
        return other

    @cached_property
    def perfect(self) -> "Campaign":
        """What the oscilloscope samples. A window in its samples is widened to whole cycles."""
        scope, window = self.scope, slice(0, UNBOUNDED)
        if not scope:
            return self
        if self.bench.window is not None and isinstance(parsed := parse_window(self.bench.window), slice):
            window = parsed
        if window.start >= (longest := math.ceil(self.usual_cycles * scope.rate)):
            raise InputError(f"The window starts at sample {window.start:,}, and a trace has {longest:,}.")
        start, stop = math.floor(window.start / scope.rate), math.ceil(window.stop / scope.rate)
        limit = UNBOUNDED if window.stop == UNBOUNDED else (stop - start) * scope.phases
        return self.on_perfect_bench(Sampling(scope.phases, start * scope.phases, limit=limit))

    @cached_property
    def time_base(self) -> TimeBase:
        """Of the traces as they are recorded. With an oscilloscope it is only nominal."""
        if not self.scope:
            return self.sampling
        cycles = self.perfect.usual_width // self.scope.phases
        return self.scope.time_base(self.sampling, cycles, self.bench.decimate)

    @property
    def usual_width(self) -> int:
        if self.scope:
            return int(self.scope.lengths(self.time_base, np.array(self.perfect.usual_width)))
        return self.sampling.limit if self.window else self.sampling.samples_before(self.usual_cycles)

    @cached_property
    def _layout(self) -> _Layout | None:
        if self.scope:
            return self.perfect._layout
        window = parse_window(self.bench.window) if self.power and self.bench.window is not None else None
        if not isinstance(window, CallWindow):
            return None
        # A call may come at another time under each public value.
        probes = [trace for part in self.parts[:4] for trace in part[:16]]
        timeline = Timeline(self.simulator, self.inputs, self.count, probes if len(self.parts) > 1 else ())
        steady = timeline.divergence is None
        window, spans = window.laid_out(self.simulator, timeline.rows[:1] if steady else timeline.rows)
        return _Layout(window, int(spans.sizes().max()), timeline.cycles if steady else None)

    @property
    def window(self) -> CallWindow | None:
        """The bench's window, if it is on calls."""
        return self._layout.window if self._layout else None

    @cached_property
    def sampling(self) -> Sampling:
        """The perfect bench's sampling, with its window resolved to samples.

        A window on calls is given where it starts in the first trace, and as long as it is in any of the
        first ones. A later trace may be longer.
        """
        bench = self.bench
        if not self.power:
            return Sampling(limit=0)
        if self.scope:
            return self.perfect.sampling
        sampling = Sampling(bench.samples_per_cycle, decimation=bench.decimate)
        if bench.window is None:
            return sampling
        window, undecimated = parse_window(bench.window), Sampling(bench.samples_per_cycle)
        if isinstance(window, CallWindow):
            assert self._layout
            origin = self._layout.window.origin
            window = undecimated.samples_of(range(origin, origin + self._layout.longest))
        elif window.start >= (longest := undecimated.samples_before(self.usual_cycles)):
            raise InputError(f"The window starts at sample {window.start:,}, and a trace has {longest:,}.")
        return replace(sampling, offset=window.start, limit=-((window.start - window.stop) // bench.decimate))

    @property
    def window_is_steady(self) -> bool:
        """Whether the window is one stretch of cycles, and the same one in all of the first traces."""
        layout = self._layout
        return not layout or (layout.steady_cycles is not None and len(layout.window.slots or [0]) == 1)

    def sampling_fits(self, cycles: Indices) -> bool:
        """Whether `sampling` is the window of traces that took those cycles. It spares a search for calls."""
        layout = self._layout
        return not layout or (self.window_is_steady and bool((cycles == layout.steady_cycles).all()))

    def spans(self, inputs: Rows) -> Spans:
        """Where a window on calls lies in the traces of those inputs."""
        assert self.window
        return self.window.spans(self.simulator, self.simulator.call.pack(inputs))

    def lengths(self, inputs: Rows, cycles: Indices) -> Indices:
        """The samples of the traces of those inputs, which took those cycles."""
        if self.scope:
            return self.scope.lengths(self.time_base, self.perfect.lengths(inputs, cycles))
        if self.sampling_fits(cycles):
            return self.sampling.lengths(cycles)
        assert self.window
        rows, size = self.simulator.call.pack(inputs), _MOST_SPANS // len(self.window.slots or [0])
        parts = (self.window.spans(self.simulator, rows[at : at + size]) for at in range(0, len(rows), size))
        return np.concatenate([cycles[:0], *(spans.sizes(self.sampling.rate) for spans in parts)])

    def window_cycles(self) -> Sequence[range]:
        """The cycles of the first trace that have a sample in the window, in ascending stretches."""
        return Timeline(self.simulator, self.inputs, 1, window=self.window).window_cycles(self.sampling)

    def quick_batches(self, traces: range) -> Iterator[range]:
        """Parts of `traces` that are of a good size when no samples are kept."""
        unit = _engine.LANES * self.bench.threads
        size = unit * max(1, min(_BATCH_CYCLES // self.usual_cycles, _MOST_ROWS) // unit)
        return (traces[at : at + size] for at in range(0, len(traces), size))
