"""Where an exponentiation takes each digit, learnt from the firmware and followed through one trace."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from montleak.analysis.signal.cutter import Cutter
from montleak.attacks.attacker import Attacker
from montleak.attacks.exponent.product_map import stream
from montleak.capture.sources.base import LENGTH
from montleak.capture.traces import Traces
from montleak.results.checks import NoVerdict

OWN_TRACES, _OWN_DIGITS, _PATTERN_CYCLES = 16, 32, 4096
_MOST_CALLS, _BRANCH_CYCLES, _FEWEST_SAMPLES = 1 << 16, 256, 8
Samples = NDArray[np.float32]


def _arrivals(
    attacker: Attacker, label: str, functions: Sequence[str], within: int | None
) -> tuple[NDArray[np.int64], int]:
    """The cycles at which the attacker's own traces come to a label: traces × arrivals. And the fewest
    cycles from there to the next call.

    They are sought in the first trace, between calls of `functions`, or else `within` so many cycles of each.
    Every trace makes those calls in one order, and takes as long from a return to the label.
    """
    simulator = attacker.simulator
    rows = simulator.call.pack(attacker.own_inputs(OWN_TRACES))
    calls = np.sort(
        np.hstack([simulator.visits(rows, each, range(_MOST_CALLS)) for each in functions]), axis=1
    )
    returns = calls[..., 1]
    stops = returns[0] + within if within else calls[0, 1:, 0]
    between = np.concatenate([np.arange(*gap) for gap in zip(returns[0], stops, strict=False)])
    there = simulator.addresses_at(rows[:1], between[None])[0] == simulator.firmware.symbol(label).address
    found = between[there & ~np.roll(there, 1)]
    last = np.searchsorted(returns[0], found, "right") - 1
    next_calls = np.append(calls[0, 1:, 0], np.iinfo(np.int64).max)
    return returns[:, last] + found - returns[0, last], int((next_calls[last] - found).min())


class DigitMap:
    """A digit's *place* is its last arrival at `label`. There are `count` digits, each with as many arrivals.

    `functions` are those that multiply and square. Under square-and-multiply they are the square alone, and
    `own_bits` gives the bits of the attacker's `OWN_TRACES` traces, since a set bit delays the next one.
    """

    def __init__(
        self,
        attacker: Attacker,
        label: str,
        functions: Sequence[str],
        count: int,
        own_bits: NDArray[np.uint8] | None = None,
    ) -> None:
        self._attacker, self._count, rate = attacker, count, attacker.time_base.rate
        cycles, to_next_call = _arrivals(
            attacker, label, functions, None if own_bits is None else _BRANCH_CYCLES
        )
        arrivals = attacker.time_base.samples_from(cycles).reshape(OWN_TRACES, count, -1)
        self._places = arrivals[..., -1]
        self.arrivals = arrivals[0, 0] - self._places[0, 0]
        """The samples from a digit's place to each of its arrivals."""
        self.to_next_call = max(1, int(to_next_call * rate))
        """The samples from a place to the next product."""
        gaps = np.diff(self._places, prepend=0)
        self.width = int(min(gaps[:, 1:].min() // 2, _PATTERN_CYCLES * rate))
        """So many samples from a place on are much the same for every digit of one value."""
        if self.width < _FEWEST_SAMPLES:
            raise NoVerdict("A digit has too few samples to be read. Lower --decimate.")
        self._delay = 0
        if own_bits is not None:
            before = np.roll(own_bits, 1, axis=1).astype(bool)
            before[:, 0] = False
            self._delay = int(np.median(gaps[before]) - np.median(gaps[~before]))
            gaps = gaps - self._delay * before
        # So few traces do not show the extremes of every gap.
        spread = np.ptp(gaps, axis=0)
        margin = np.maximum(spread // 2, int(np.median(spread)))
        self._least, self._most = gaps.min(axis=0) - margin, gaps.max(axis=0) + margin

    @cached_property
    def own(self) -> Samples:
        """The first digits on the attacker's own device, from their places on: traces × digits × `width`."""
        places = self._places[:, :_OWN_DIGITS]
        end = int(places.max()) + self.width

        def exactly(gaps: list[int], digit: int) -> tuple[int, int]:
            return gaps[digit], gaps[digit]

        cutters = [
            Cutter(end, (first, first), partial(exactly, gaps), np.arange(self.width)[:, None], width=1)
            for first, *gaps in np.diff(places, prepend=0, append=2 * end).tolist()
        ]
        stream(self._attacker.capture(OWN_TRACES, slice(end))[1], [[each] for each in cutters])
        return np.array([each.taken() for each in cutters])

    def follow(
        self, view: Traces, offsets: NDArray[np.intp], is_set: Callable[[int, Samples], bool] | None = None
    ) -> Samples:
        """The first trace's samples at `offsets` from each place, averaged over their last axis.

        Under square-and-multiply, `is_set(number, samples)` must read each bit, to find the next.
        """
        length = int(view.source.metadata(range(1), [LENGTH])[LENGTH][0])
        first, *gaps = [*zip(self._least.tolist(), self._most.tolist(), strict=True), (length, length)]

        def gap_after(digit: int) -> tuple[int, int]:
            delay = self._delay if is_set and is_set(digit, cutter.latest) else 0
            return gaps[digit][0] + delay, gaps[digit][1] + delay

        # The cutter adds each match to the pattern, so this is a sum too.
        pattern = self.own.sum(axis=(0, 1)) if (self._least < self._most).any() else None
        cutter = Cutter(length, first, gap_after, offsets, width=self.width, pattern=pattern)
        stream(view.source.pieces(range(1)), [[cutter]])
        taken = cutter.taken()
        return np.resize(taken, (self._count, *taken.shape[1:]))
