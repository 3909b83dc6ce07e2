"""`spa` and `horizontal` on ECDSA: read the scalar's bits from the scalar multiplication.

One whole scalar gives the key, and a search corrects its most doubtful bits. Under more noise, `spa` keeps
only those signatures whose leading bits it is surest of, and gives them to a lattice.
"""

import math
from dataclasses import replace
from functools import reduce
from operator import xor

import numpy as np

from montleak.analysis.lattices.reduction import require_flint
from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Attack, Guess
from montleak.attacks.ecdsa.corrections import with_bits_flipped
from montleak.attacks.ecdsa.readers import LEADING_STEPS, BranchReader, LadderReader, Reading, scalar_of
from montleak.attacks.ecdsa.signatures import SignatureMethod, Signatures
from montleak.capture.sources.base import Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult, NotApplicable, NoVerdict
from montleak.results.figures import Figure, Series

_DOUBTFUL_BITS, _MOST_WHOLE_TRACES = 24, 10
_LATTICE_ROWS = 44
"""About the most signatures that should share the key's bits between them. LLL slows and fails beyond."""
_WHOLE, _LEADING = "whole-nonce", "leading-bits"


def _figure(reading: Reading) -> Figure:
    # The scores of constant bits would dwarf the others.
    scores = reading.clip(*np.quantile(reading, [0.02, 0.98])).round(2).tolist()
    return Figure(
        "decisions",
        "The first trace, bit by bit",
        "bit of the scalar, from the top",
        "score",
        [Series("bit", list(range(len(scores))), scores)],
        "A score above 0 is read as a 1. The further from 0, the surer the reading.",
        "points",
        {"even": 0},
    )


def _key_from(signatures: Signatures, trace: int, reading: Reading, doubtful: int) -> int | None:
    """From a whole reading, in which any of so many of the least sure bits may be wrong."""
    places = np.argsort(np.abs(reading[::-1]), kind="stable")[:doubtful].tolist()
    nonce = with_bits_flipped(signatures.curve, scalar_of(reading), signatures.nonce_point(trace), places)
    return None if nonce is None else signatures.key_from_nonce(trace, nonce)


def surest_interval(reading: Reading, scalar_bits: int, n: int) -> tuple[float, range]:
    """The interval that a trace's leading bits leave for its scalar, and the risk for each bit that it tells.

    The risk is −ln of the chance that all those bits are right. It takes as many as make that least, but
    enough to be worth a row of the lattice.
    """
    counts = np.arange(1, len(reading) + 1)
    told = math.log2(n) - (scalar_bits - counts)
    # The small constant prefers long intervals of sure bits, which keep the lattice small.
    risks = (np.logaddexp(0, -np.abs(reading)).cumsum() + 0.01) / np.maximum(told - 1, 1e-9)
    count = int(counts[np.where(told - 0.7 >= math.log2(n) / _LATTICE_ROWS, risks, np.inf).argmin()])
    top, rest = scalar_of(reading[:count]), scalar_bits - count
    return float(risks[count - 1]), range(top << rest, top + 1 << rest)


class _ReadingMethod(SignatureMethod):
    fewest_traces = 1

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        self._first_readings: list[Reading] = []
        """Of the first trial's first trace."""

    def prepare(self) -> None:
        if self.attacker.windowed:
            raise NoVerdict("Reading every step takes whole traces. Leave out --window.")

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        scalar, readings = (
            reduce(xor, self.landmark.shares(victim.metadata(range(1)))[0]),
            self._first_readings,
        )
        accuracy = max(1 - (scalar_of(each) ^ scalar).bit_count() / len(each) for each in readings)
        result = replace(result, details={**result.details, "accuracy": accuracy})
        which = f"The best of {len(readings)} readings" if len(readings) > 1 else "Its reading"
        return result.saying(f"{which} of the first trace had {accuracy:.1%} of the scalar's bits right.")


class NonceSpa(_ReadingMethod):
    check, question = "spa", "Do the bits that one trace shows of a nonce give the private key away?"

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        steps, self._traces = self.landmark.scalar_bits, attacker.traces_or(1)
        # The leading bits of a blinded scalar are those of its blinder, and say nothing of the nonce.
        self._leading_bits_tell = steps is not None and steps - LEADING_STEPS < math.log2(
            self.landmark.curve.n
        )
        if not self._leading_bits_tell:
            self._traces = min(self._traces, _MOST_WHOLE_TRACES)
        elif self._traces > 1:
            require_flint("spa on more than one ECDSA trace")

    def traces(self) -> int:
        return self._traces

    def prepare(self) -> None:
        super().prepare()
        attacker, landmark, steps = self.attacker, self.landmark, self.landmark.scalar_bits
        self._reader = LadderReader(attacker, landmark, steps) if steps else BranchReader(attacker, landmark)

    def new_attack(self) -> Attack:
        signatures, figures = Signatures(self.landmark), list[Figure]()
        intervals: list[tuple[float, int, range]] = []

        def from_whole(source: Source, traces: range) -> int | None:
            readings = self._reader.whole(source, traces)
            figures[:] = figures or [_figure(readings[0])]
            self._first_readings = self._first_readings or readings[:1]
            keys = (
                _key_from(signatures, *each, _DOUBTFUL_BITS) for each in zip(traces, readings, strict=True)
            )
            return next((key for key in keys if key is not None), None)

        def from_leading(source: Source, traces: range) -> int | None:
            assert isinstance(self._reader, LadderReader) and self.landmark.scalar_bits
            traces = range(len(intervals), traces.stop)
            for trace, reading in zip(traces, self._reader.leading(source, traces), strict=True):
                risk, interval = surest_interval(reading, self.landmark.scalar_bits, signatures.curve.n)
                intervals.append((risk, trace, interval))
            return signatures.key_from_intervals([each[1:] for each in sorted(intervals)])

        def attack(view: Traces) -> Guess:
            by_lattice = self._leading_bits_tell and len(view) > 1
            if by_lattice and len(view) * LEADING_STEPS < math.log2(self.landmark.curve.n):
                return Guess(figures=figures)
            key = (from_leading if by_lattice else from_whole)(view.source, signatures.take(view))
            return signatures.guess(
                key, figures, method=_LEADING if by_lattice else _WHOLE, order=self._reader.order
            )

        return attack

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        if guess.confirmed and guess.details["method"] == _LEADING:
            result = result.saying("It took the nonces' leading bits, and a lattice.")
        elif guess.confirmed and self._reader.order > 1:
            result = result.saying("It read both shares of each bit, which is an attack of second order.")
        result = super().review(result, guess, victim)
        if self._leading_bits_tell and self._traces == 1 and not result.ever_won:
            return result.saying("With --traces 200 it would try the leading bits of many nonces.")
        return result


class NonceHorizontal(_ReadingMethod):
    check, question = "horizontal", "Does a single trace give the private key away, with no training?"

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        if not self.landmark.scalar_bits:
            raise NotApplicable("Its steps differ in length, so they cannot be clustered. `spa` reads them.")
        self._steps = self.landmark.scalar_bits

    def traces(self) -> int:
        return 1

    def prepare(self) -> None:
        super().prepare()
        self._reader = LadderReader(self.attacker, self.landmark, self._steps)

    def new_attack(self) -> Attack:
        return self._attack

    def _attack(self, view: Traces) -> Guess:
        signatures, readings = Signatures(self.landmark), self._reader.untrained(view.source)
        signatures.take(view)
        # There are dozens of readings, so each gets a shorter search than a trained one.
        keys = ((_key_from(signatures, 0, each, _DOUBTFUL_BITS - 6), each) for each in readings)
        key, reading = next((each for each in keys if each[0] is not None), (None, readings[0]))
        self._first_readings = self._first_readings or readings
        return signatures.guess(key, [_figure(reading)])
