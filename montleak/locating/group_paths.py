"""Follows the own path of each of a t-test's traces, to say what its peaks and its lengths are due to."""

from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.analysis.accumulators.significance import histogram_t
from montleak.capture.backends.simulator import NO_ADDRESS
from montleak.capture.sources.base import Groups, Source
from montleak.capture.time_base import Indices
from montleak.capture.timeline import Timeline
from montleak.capture.window import PackedRows, Spans
from montleak.locating.ballots import Ballots
from montleak.locating.branches import Branch, Decisions
from montleak.locating.peaks import KINDS, Peaks
from montleak.locating.write_back import Addresses, leaking_instructions

_BUDGET_CYCLES, _MOST_TRACES, _STRETCHES = 1 << 29, 4096, 4
_MOST_CELLS = 1 << 22
"""Traces × peaks, or traces × calls, that are held at once."""
_CHANCE = 1e-4
"""With about this probability a branch that ignores the groups is taken to follow them."""
_CLEAR_SHARE = 0.15
"""A branch is blamed before any other if the groups' shares of traces on one of its ways differ by this."""


def _welch(values: Indices, sides: NDArray[np.uint8], threshold: float) -> float:
    first, second = (Counter(values[sides == side].tolist()) for side in (0, 1))
    return histogram_t(first, second, threshold) if min(first.total(), second.total()) >= 2 else 0.0


def _spent(stays: Indices, branches: int, until: Indices) -> NDArray[np.float64]:
    """Times × branches: the cycles within a trace's `stays` on each branch's ways, before each time."""
    if not len(stays):
        return np.zeros((len(until), branches))
    starts, stops, owners, _ = stays.T
    passed = np.zeros((len(stays), branches))
    passed[np.arange(len(stays)), owners] = stops - starts
    latest = (np.searchsorted(starts, until) - 1).clip(0)
    spent = passed.cumsum(axis=0).take(latest, axis=0)
    spent[np.arange(len(until)), owners[latest]] -= (stops[latest] - until).clip(0, (stops - starts)[latest])
    return spent


class GroupPaths:
    """It reruns a sample of the traces, of up to 4,096. Nothing is run until it is needed."""

    def __init__(self, source: Source, groups: Groups, timeline: Timeline, peaks: Peaks) -> None:
        self._source, self._groups, self._timeline, self._peaks = source, groups, timeline, peaks
        self.lengths_differ = False
        """Set it if the groups' lengths do. Some branch then follows them, however seldom."""
        self._followed = max(_engine.LANES, _MOST_CELLS // len(peaks)) if len(peaks) else _MOST_TRACES
        """The traces that are followed to every peak."""

    @cached_property
    def _sample(self) -> tuple[PackedRows, NDArray[np.uint8]]:
        """Inputs and groups. The fastest and the slowest trace come early, and the rest are shuffled."""
        source, timeline, call = self._source, self._timeline, self._timeline.simulator.call
        calls = len(timeline.window.slots or [0]) if timeline.window else 1
        size = max(_engine.LANES, min(_MOST_TRACES, _BUDGET_CYCLES // timeline.cycles, _MOST_CELLS // calls))
        # Stretches from all over the campaign hold each of its public values.
        step = -(-source.count // _STRETCHES)
        parts = [
            range(source.count)[at : at + step][: size // _STRETCHES] for at in range(0, source.count, step)
        ]
        extra = [at for at in timeline.notable if not any(at in part for part in parts)]
        parts += [range(at, at + 1) for at in extra]
        metadata = [source.metadata(part, {*self._groups.names, *call.inputs}) for part in parts]
        rows, sides = (np.concatenate([*map(read, metadata)]) for read in (call.pack, self._groups.split))
        numbers = np.concatenate([np.array(part) for part in parts])
        ranks = (
            np.random.default_rng(0).random(len(rows))
            - np.isin(numbers, timeline.notable)
            - 2 * (numbers == 0)
        )
        order = np.argsort(ranks)
        return rows[order], sides[order]

    @cached_property
    def _spans(self) -> Spans | None:
        timeline = self._timeline
        return timeline.window.spans(timeline.simulator, self._sample[0]) if timeline.window else None

    @cached_property
    def _decisions(self) -> Decisions:
        return Decisions(self._timeline, self._sample[0], self._spans)

    @cached_property
    def _branches(self) -> list[Branch]:
        """The branches whose way depends on the group. In a window on calls, only those within it."""
        if not self._timeline.divergence:
            return []
        chances, branches = self._decisions.chances(self._sample[1]), self._decisions.branches.values()
        found = [each for each in branches if chances[each.address] < _CHANCE]
        if self.lengths_differ and not any(each.delays for each in found):
            found += sorted(
                (each for each in branches if each.delays), key=lambda each: chances[each.address]
            )[:1]
        return found

    @cached_property
    def _stays(self) -> list[Indices]:
        return self._decisions.stays(self._branches, self._followed)

    @property
    def delaying(self) -> Branch | None:
        """The branch that does most to make the groups' times differ."""
        if not any(each.delays for each in self._branches):
            return None
        count = len(self._branches)
        times = np.array([np.bincount(own[:, 2], own[:, 1] - own[:, 0], count) for own in self._stays])
        return self._branches[
            int(np.argmax((1 + times.std(axis=0)) * [each.delays for each in self._branches]))
        ]

    def start_t(self, threshold: float) -> float:
        """Welch's t between the cycles at which the groups' windows start; 0 unless they are on calls."""
        if not (self._timeline.divergence and (spans := self._spans)):
            return 0.0
        made = spans.lengths[:, 0] > 0
        return _welch(spans.starts[made, 0], self._sample[1][made], threshold)

    def call_length_t(self, threshold: float) -> float:
        """The largest t between the groups' lengths of one of several calls, which their slots would hide."""
        if not (self._timeline.divergence and (spans := self._spans) and len(spans.edges) > 1):
            return 0.0
        varying = spans.lengths[:, np.ptp(spans.lengths, axis=0) > 0]
        return max((_welch(each, self._sample[1], threshold) for each in varying.T), key=abs, default=0.0)

    def _cycles(self, peaks: Peaks, count: int) -> tuple[Indices, Indices]:
        """Traces × peaks: each peak's cycle in the first so many traces, and where their windows start."""
        cycles, window = peaks["cycle"], self._timeline.window
        if not (window and self._spans):
            return np.broadcast_to(cycles, (count, len(peaks))), np.zeros((count, 1), np.int64)
        spans, samples = self._spans[:count], peaks["sample"]
        # A peak's cause may lie a few cycles before its call, so the sample decides which call that is.
        calls = spans.calls_at(self._source.time_base.cycles_of(samples) - window.origin)
        starts = spans.starts[:, calls]
        own = (starts + cycles - window.origin - spans.edges[calls]).clip(0)
        return np.where(spans.lengths[:, calls] > 0, own, -1), starts

    def _ways(self, cycles: Indices) -> Indices:
        """Traces × peaks: the way that each is on, or -1. Its branch is that number modulo their count."""
        ways = np.full(cycles.shape, -1)
        for trace, (stays, now) in enumerate(zip(self._stays, cycles, strict=False)):
            if len(stays):
                # The cycle of the join still counts, since the last instruction before it writes back then.
                at, numbers = (
                    np.searchsorted(stays[:, 0], now) - 1,
                    stays[:, 3] * len(self._branches) + stays[:, 2],
                )
                ways[trace] = np.where((at >= 0) & (now <= stays[at, 1]), numbers[at], -1)
        return ways

    def _shifting(self, cycles: Indices, since: Indices) -> Indices:
        """For each peak, the branch that has most put the traces out of step by then, or -1 if none has."""
        count, delays = len(self._branches), [each.delays for each in self._branches]
        if not any(delays):
            return np.full(cycles.shape[1], -1)
        # Over the traces, of the cycles spent on each branch's ways: their sum and their sum of squares.
        sums, squares = np.zeros((2, cycles.shape[1], count))
        totals = np.zeros(cycles.shape)
        for trace, (stays, now, start) in enumerate(zip(self._stays, cycles, since, strict=False)):
            spent = _spent(stays, count, now)
            if start.any():
                spent = np.maximum(spent - _spent(stays, count, start), 0)
            totals[trace] = spent @ np.ones(count)
            sums += spent
            squares += np.square(spent, out=spent)
        sums, squares = (sums * delays).T, (squares * delays).T
        present = (cycles >= 0).sum(axis=0).clip(1)
        least = totals.min(axis=0, where=cycles >= 0, initial=np.inf)
        spread = squares / present - (sums / present) ** 2
        return np.where(totals.max(axis=0) > least, spread.argmax(axis=0), -1)

    def _instructions(self, rows: PackedRows, cycles: Indices) -> tuple[Addresses, Addresses]:
        """Those that run in `cycles`, and in the cycles before."""
        # Traces that all take one path need one run.
        rows, cycles = (rows, cycles) if self._timeline.divergence else (rows[:1], cycles[:1])
        now, before = np.hsplit(
            self._timeline.simulator.addresses_at(rows, np.hstack([cycles, cycles - 1])), 2
        )
        absent = (cycles < 0) | (now == NO_ADDRESS)
        return np.ma.masked_array(now, absent), np.ma.masked_array(before, absent)

    def _blamed_branches(self, peaks: Peaks, rows: PackedRows) -> tuple[Indices, tuple[Addresses, Addresses]]:
        """For each peak, an index into `_branches`, or -1; and `_instructions` at those that have -1."""
        # Times that ascend are looked up many times as fast.
        by_time = np.argsort(peaks["cycle"], kind="stable")
        cycles, since = self._cycles(peaks.take(by_time), len(rows))
        reached = np.where(cycles < self._timeline.simulator.cycles(rows)[:, None], cycles, -1)
        found, ways, sides = self._shifting(reached, since), self._ways(reached), self._sample[1][: len(rows)]
        shifted, in_step = found >= 0, np.flatnonzero(found < 0)
        now, before = self._instructions(rows, cycles[:, in_step])
        apart = shifted.copy()
        apart[in_step] = (now.ptp(axis=0).filled(0) > 0) | (before.ptp(axis=0).filled(0) > 0)
        weights = np.where(sides, 1 / max(1, sides.sum()), -1 / max(1, (sides == 0).sum()))
        ballots = Ballots(ways, (ways >= 0) & apart & (np.ptp(ways, axis=0) > 0))
        at, traces, gaps = ballots.winners(np.abs(ballots.totals(weights[ballots.traces])))
        clear = gaps > _CLEAR_SHARE * shifted[at]
        found[at[clear]] = ways[traces, at][clear] % len(self._branches)
        places = np.argsort(by_time)
        left = np.searchsorted(in_step, places[found[places] < 0])
        return found[places], (now[:, left], before[:, left])

    def traced(self, *, pulsed: bool = True) -> Peaks:
        """The peaks with their culprits. Unless `pulsed`, an instruction answers for its own cycles only."""
        peaks = self._peaks
        if not len(peaks):
            return peaks
        rows, sides = (each[: self._followed] for each in self._sample)
        if self._branches:
            branches, ran = self._blamed_branches(peaks, rows)
        else:
            branches, ran = (
                np.full(len(peaks), -1),
                self._instructions(rows, self._cycles(peaks, len(rows))[0]),
            )
        found, power = peaks.copy(), np.flatnonzero(branches < 0)
        cycles, profile = self._cycles(peaks[power], len(rows))[0], self._source.profile if pulsed else None
        found["address"][power], found["cycle"][power] = leaking_instructions(
            self._timeline.simulator, profile, rows, sides, cycles, ran, peaks["order"][power]
        )
        for number, each in enumerate(self._branches):
            own = (branches == number) | (branches < 0) & (found["address"] == each.address)
            found["kind"][own], found["address"][own] = KINDS.index(each.kind), each.address
            found["cycle"][own] = each.cycle
        return found
