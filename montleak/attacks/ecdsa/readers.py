"""Readers of the scalar's bits in a trace. They learn where the steps lie, and how they look, on the
attacker's own device.

A *reading* has a score for each bit, from the top down. Above 0 the bit is read as a 1.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from itertools import combinations
from operator import xor

import numpy as np
from numpy.typing import NDArray

from montleak.analysis import TTest
from montleak.analysis.classifiers.bit import BitClassifier
from montleak.analysis.classifiers.clusters import two_clusters
from montleak.analysis.signal.repeats import likeness
from montleak.attacks.attacker import Attacker
from montleak.attacks.calls import _cut as cut
from montleak.capture.sources.base import Source
from montleak.targets.landmarks import Signature
from montleak.targets.routine import to_rows

Reading = NDArray[np.float64]
_Samples = NDArray[np.int16]

LEADING_STEPS = 20
"""The steps that are read of a trace that is not read whole, and of each of the attacker's own."""
_CERTAIN = 1e3
"""The score of a bit that is the same in every scalar."""
_OWN_TRACES, _EDGE_CYCLES, _POINTS, _SPLITS = 128, 2048, 256, 6
_OWN_BRANCHING_TRACES, _BRANCH_CYCLES, _MOST_ZEROS = 8, 8192, 32


def scalar_of(reading: Reading) -> int:
    return int("".join("1" if score > 0 else "0" for score in reading), 2)


def _bits(numbers: Iterable[int], length: int) -> NDArray[np.uint8]:
    """Numbers × bits, from the top down."""
    return np.array([[number >> place & 1 for place in range(length)[::-1]] for number in numbers], np.uint8)


def _until(pieces: Iterator[_Samples], samples: int) -> Iterator[_Samples]:
    """The first pieces, as far as they reach that many samples. The rest is never simulated or read."""
    for piece in pieces:
        yield piece
        if (samples := samples - piece.shape[1]) <= 0:
            return


def _xor_odds(first: Reading, second: Reading) -> Reading:
    """From the log odds of two independent bits to those of their XOR."""
    return np.asarray(np.logaddexp(first, second) - np.logaddexp(0, first + second))


class LadderReader:
    """For steps that all take the same time. It looks at both ends of each, where the points are swapped.

    The scores are log odds, from a linear discriminant (Nascimento et al., SAC 2016). If the bit comes in
    shares, each has its own discriminant, which makes this an attack of second order.
    """

    def __init__(self, attacker: Attacker, landmark: Signature, steps: int) -> None:
        self._attacker, self.steps = attacker, steps
        inputs, simulator, time_base = (
            attacker.own_inputs(_OWN_TRACES),
            attacker.simulator,
            attacker.time_base,
        )
        cycles = simulator.visits(simulator.call.pack(inputs)[:1], landmark.step, range(steps))[0]
        self._width = int(_EDGE_CYCLES * time_base.rate) + 1
        self._starts = time_base.samples_from(cycles) - np.array([0, self._width], np.intp)
        shares = landmark.shares(inputs)
        self._own_shares = [_bits(share, steps)[:, :LEADING_STEPS] for share in zip(*shares, strict=True)]
        self.order = len(self._own_shares)
        own = reduce(xor, self._own_shares)
        self._constant = np.flatnonzero((own == own[0]).all(axis=0))
        self._usual = np.where(own[0, self._constant], _CERTAIN, -_CERTAIN)

    def _windows(self, pieces: Iterator[_Samples], traces: int, steps: int) -> _Samples:
        """Traces × steps × the samples of both ends."""
        starts = np.tile(self._starts[:steps].ravel(), (traces, 1))
        return cut(_until(pieces, starts.max() + self._width), starts, self._width).reshape(traces, steps, -1)

    @cached_property
    def _discriminants(self) -> list[tuple[NDArray[np.intp], BitClassifier]]:
        """For each share, its points of interest and its classifier."""
        samples = slice(int(self._starts[LEADING_STEPS - 1, 1]) + self._width)
        windows = self._windows(self._attacker.capture(_OWN_TRACES, samples)[1], _OWN_TRACES, LEADING_STEPS)
        own, found = np.vstack(list(np.delete(windows, self._constant, axis=1))), []
        for share in self._own_shares:
            bits, test = (
                np.delete(share, self._constant, axis=1).ravel(),
                TTest(threads=self._attacker.threads),
            )
            test.update(own, bits)
            points = np.sort(np.argsort(-np.abs(test.result()[0]), kind="stable")[:_POINTS])
            found.append((points, BitClassifier(own[:, points], bits)))
        return found

    def _with_constants(self, scores: NDArray[np.floating]) -> Reading:
        reading = scores.astype(float)
        reading[..., self._constant] = self._usual
        return reading

    def _read(self, source: Source, traces: range, steps: int) -> Reading:
        windows = self._windows(source.pieces(traces), len(traces), steps).reshape(len(traces) * steps, -1)
        odds = reduce(_xor_odds, (each.scores(windows[:, points]) for points, each in self._discriminants))
        return self._with_constants(odds.reshape(len(traces), steps))

    def whole(self, source: Source, traces: range) -> list[Reading]:
        return list(self._read(source, traces, self.steps))

    def leading(self, source: Source, traces: range) -> list[Reading]:
        batches = (traces[at : at + _OWN_TRACES] for at in range(0, len(traces), _OWN_TRACES))
        return [reading for batch in batches for reading in self._read(source, batch, LEADING_STEPS)]

    def untrained(self, source: Source) -> list[Reading]:
        """Ways to read the first trace by clustering its steps. One split may stand for each share."""
        splits = two_clusters(self._windows(source.pieces(range(1)), 1, self.steps)[0], _SPLITS)
        if self.order > 1:
            splits += [np.prod(chosen, axis=0) for chosen in combinations(splits, self.order)]
        return [self._with_constants(naming) for split in splits for naming in (split, -split)]


class _Reel:
    """One trace, read from start to end. A window may begin up to its own width before the last one."""

    def __init__(self, pieces: Iterator[_Samples], width: int) -> None:
        self._pieces, self._width = pieces, width
        self._held, self._origin = np.zeros(0, np.int16), 0

    def window(self, start: int) -> _Samples:
        while self._origin + len(self._held) < start + self._width:
            passed = int(np.clip(start - self._width - self._origin, 0, len(self._held)))
            piece = next(self._pieces, np.zeros((1, self._width), np.int16))
            self._held, self._origin = np.concatenate([self._held[passed:], piece[0]]), self._origin + passed
        return self._held[start - self._origin :][: self._width]


class BranchReader:
    """For double and add. It matches what follows each branch with the mean trace of either side.

    That tells it the bit, and so where the next branch lies. A score is the difference of two correlations.
    """

    order = 1

    def __init__(self, attacker: Attacker, landmark: Signature) -> None:
        self._time_base, self._length = attacker.time_base, landmark.curve.n.bit_length()
        self._width = int(_BRANCH_CYCLES * self._time_base.rate) + 1
        simulator, inputs = attacker.simulator, attacker.own_inputs(_OWN_BRANCHING_TRACES)
        starts = simulator.visits(simulator.call.pack(inputs), landmark.step, range(LEADING_STEPS + 1))[
            ..., 0
        ]
        after_top = [
            scalar >> scalar.bit_length() - 1 - LEADING_STEPS for (scalar,) in landmark.shares(inputs)
        ]
        bits, samples = _bits(after_top, LEADING_STEPS), self._time_base.samples_from(starts[:, :-1])
        own = cut(attacker.capture(len(bits), slice(samples.max() + self._width))[1], samples, self._width)
        self._means = [own[bits == bit].mean(axis=0) for bit in (0, 1)]
        self._gaps = [int(np.diff(starts)[bits == bit][0]) for bit in (0, 1)]

        inputs = attacker.own_inputs(_MOST_ZEROS)
        shortened = (1 << self._length - 1 - zeros for zeros in range(_MOST_ZEROS))
        inputs[landmark.nonce] = to_rows(shortened, attacker.inputs[landmark.nonce].size)
        self._firsts = simulator.visits(simulator.call.pack(inputs), landmark.step, range(1))[:, 0, 0]
        """The cycle of the first branch, for each number of leading zeros."""

    def _read(self, reel: _Reel) -> Reading:
        def matches(cycle: int) -> list[float]:
            window = reel.window(int(self._time_base.samples_from(np.array(cycle))))
            return [likeness(window, mean)[0] for mean in self._means]

        zeros = int(np.argmax([max(matches(cycle)) for cycle in self._firsts]))
        reading, cycle = [-1.0] * zeros + [1.0], self._firsts[zeros]
        while len(reading) < self._length:
            clear, set_ = matches(cycle)
            reading.append(set_ - clear)
            cycle += self._gaps[int(set_ > clear)]
        return np.array(reading)

    def whole(self, source: Source, traces: range) -> list[Reading]:
        return [self._read(_Reel(source.pieces(range(at, at + 1)), self._width)) for at in traces]
