"""`spa` on the recombination of RSA-CRT, with chosen inputs (Novak, PKC 2002).

The ciphertext m^e mod n decrypts to m. Garner's formula adds p if m mod p < m mod q, and above √n the first m
for which it does is p. A classifier reads that addition from one trace, be it under a branch or under a mask.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.analysis import TTest
from montleak.analysis.classifiers.bit import BitClassifier
from montleak.analysis.signal.repeats import likeness
from montleak.attacks.base import Guess
from montleak.attacks.chosen import Oracle
from montleak.attacks.rsa.threshold import LogOdds, ThresholdMethod
from montleak.capture.sources.base import CYCLES, LENGTH, Source
from montleak.results.checks import AttackResult
from montleak.targets.routine import to_ints

_TRAINING_TRACES, _TEST_TRACES, _POINTS = 2 * _engine.LANES, _engine.LANES, 48
_LEAD_CYCLES = 512
"""Where the addition moves, it is found by so much of the code before it."""


def _rows(traces: Source, starts: NDArray[np.int64], width: int) -> NDArray[Any]:
    """`width` samples of each trace, from its own start."""
    first, stop = int(starts.min()), int(starts.max()) + width
    block = traces.read(range(traces.count), slice(first, stop)).traces
    columns = (starts[:, None] - first + np.arange(width)).clip(max=block.shape[1] - 1)
    return np.take_along_axis(block, columns, axis=1)


class RecombinationSpa(ThresholdMethod):
    check, question = "spa", "Does the recombination of chosen inputs give the private key away?"
    evidence = "the addition of p"

    def interval(self, n: int) -> tuple[int, int]:
        return math.isqrt(n), min(256**self.prime_bytes, math.isqrt(2 * n))

    def ciphertext(self, n: int, value: int) -> int:
        return pow(value, self.rsa.public_exponent, n)

    def _own_traces(self, count: int) -> tuple[Source, NDArray[np.uint8]]:
        """Of many keys, with m below and above p in turn, and as near to it as the search will come."""
        own, rsa, bits = self.attacker.own_inputs(count), self.rsa, 8 * self.prime_bytes
        sides, values = (np.arange(count) % 2).astype(np.uint8), []
        for at, (p, q) in enumerate(zip(to_ints(own[rsa.p]), to_ints(own[rsa.q]), strict=True)):
            distance = min(p - q, 2 * q - p) >> 1 + at % (bits // 2)
            values.append(p + distance if sides[at] else p - distance)
        rows = {rsa.p: own[rsa.p], rsa.q: own[rsa.q]} | self.ciphertexts(to_ints(own[rsa.n]), values)
        return self.attacker.run_chosen(rows), sides

    def prepare(self) -> None:
        super().prepare()
        attacker, training = self.attacker, slice(_TRAINING_TRACES)
        own, sides = self._own_traces(_TRAINING_TRACES + _TEST_TRACES)
        known, simulator, time_base = own.metadata(range(own.count)), attacker.simulator, attacker.time_base
        calls = simulator.visits(simulator.call.pack(known), self.rsa.addition, range(1))[:, 0]
        starts, stops = time_base.samples_from(calls).T
        self._width, self._lead = int((stops - starts).max()), int(_LEAD_CYCLES * time_base.rate)
        self._start = None if np.ptp(known[CYCLES]) else int(starts[0])
        from_end = known[LENGTH] - starts
        # A few hundred traces do not show the rarest distances.
        self._slack = int(np.ptp(from_end)) * 3 // 2
        self._farthest = int(from_end.max()) + self._slack // 6

        around = _rows(own, starts - self._lead, self._lead + self._width)
        self._pattern, additions = around[:, : self._lead].mean(axis=0), around[:, self._lead :]
        test = TTest(threads=attacker.threads)
        test.update(np.ascontiguousarray(additions[training]), sides[training])
        self._points = np.sort(np.argsort(-np.abs(test.result()[0]), kind="stable")[:_POINTS])
        self._classifier = BitClassifier(additions[training, self._points], sides[training])
        self._calibrate(self._scores(around[_TRAINING_TRACES:, self._lead :]), sides[_TRAINING_TRACES:])

    def _scores(self, additions: NDArray[Any]) -> NDArray[np.float64]:
        return self._classifier.scores(additions[:, self._points])

    def _calibrate(self, scores: NDArray[np.float64], sides: NDArray[np.uint8]) -> None:
        """On traces that the classifier has not seen, since it is too sure of the others."""
        below, above = scores[sides == 0], scores[sides == 1]
        self._deviation = math.sqrt((below.var(ddof=1) + above.var(ddof=1)) / 2) or 1.0
        self._middle = float(below.mean() + above.mean()) / 2
        self.separation = max(0.0, float(above.mean() - below.mean())) / self._deviation

    def measure(self, traces: Source) -> NDArray[Any]:
        if self._start is not None:
            return self._scores(_rows(traces, np.full(traces.count, self._start), self._width))
        lengths = traces.metadata(range(traces.count), [LENGTH])[LENGTH]
        searched = self._lead + self._slack
        tails = _rows(traces, lengths - self._farthest - self._lead, searched + self._width)
        starts = [self._lead + int(likeness(each[:searched], self._pattern).argmax()) for each in tails]
        return self._scores(
            np.array([each[at : at + self._width] for each, at in zip(tails, starts, strict=True)])
        )

    def log_odds(self, n: int, oracle: Oracle) -> LogOdds:
        return lambda _, score: self.separation * (score - self._middle) / self._deviation

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        result = super().review(result, guess, victim)
        return result if result.ever_won else result.saying("Try `horizontal`, which reads the exponents.")
