"""`spa` and `horizontal` on ECDSA: read the scalar's bits from the scalar multiplication.

One whole scalar gives the key, and a search corrects its most doubtful bits. Under more noise, `spa` keeps
only those signatures whose leading bits it is surest of, and gives them to a lattice.
"""

from dataclasses import replace
from functools import partial, reduce
from operator import xor

import numpy as np

from montleak.analysis.lattices.reduction import require_flint
from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Attack, Guess
from montleak.attacks.ecdsa.corrections import with_bits_flipped
from montleak.attacks.ecdsa.leading_bits import LeadingBits, leading_bits_tell
from montleak.attacks.ecdsa.readers import BranchReader, LadderReader, Reading, scalar_of
from montleak.attacks.ecdsa.signatures import SignatureMethod, Signatures
from montleak.capture.sources.base import Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult, NotApplicable, NoVerdict
from montleak.results.figures import Figure, Series

_DOUBTFUL_BITS, _MOST_WHOLE_TRACES = 24, 10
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
        shares, readings = self.landmark.shares(victim.metadata(range(1)))[0], self._first_readings
        scalar = reduce(xor, shares)
        accuracy = max(1 - (scalar_of(each) ^ scalar).bit_count() / len(each) for each in readings)
        result = replace(result, details={**result.details, "accuracy": accuracy})
        which = f"The best of {len(readings)} readings" if len(readings) > 1 else "Its reading"
        return result.saying(f"{which} of the first trace had {accuracy:.1%} of the scalar's bits right.")


class NonceSpa(_ReadingMethod):
    check, question = "spa", "Do the bits that one trace shows of a nonce give the private key away?"

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        self._traces, self._leading_bits_tell = attacker.traces_or(1), leading_bits_tell(self.landmark)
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
        signatures = Signatures(self.landmark)
        return partial(self._attack, signatures, LeadingBits(self.landmark, signatures))

    def _from_whole_nonces(self, signatures: Signatures, view: Traces) -> int | None:
        traces = signatures.take(view)
        readings = self._reader.whole(view.source, traces)
        self._first_readings = self._first_readings or readings[:1]
        keys = (_key_from(signatures, *each, _DOUBTFUL_BITS) for each in zip(traces, readings, strict=True))
        return next((key for key in keys if key is not None), None)

    def _attack(self, signatures: Signatures, leading: LeadingBits, view: Traces) -> Guess:
        if isinstance(self._reader, LadderReader) and self._leading_bits_tell and len(view) > 1:
            key, method = leading.key(self._reader, view), _LEADING
        else:
            key, method = self._from_whole_nonces(signatures, view), _WHOLE
        figure = _figure(self._first_readings[0])
        return signatures.guess(key, [figure], method=method, order=self._reader.order)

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
