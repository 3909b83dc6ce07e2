"""`timing-attack` on ECDSA: short nonces sign faster, and a lattice turns that into the key.

That is Brumley and Tuveri's attack (ESORICS 2011). With double and add, the nonce's Hamming weight moves the
time more than its length does. So the attack fits

    cycles = c + a·length + b·weight + noise

on its own device, and infers both numbers together from each of the victim's cycle counts.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

from montleak.analysis.lattices.reduction import require_flint
from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Attack, Guess
from montleak.attacks.ecdsa.signatures import SignatureMethod, Signatures
from montleak.capture.sources.base import CYCLES, Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult
from montleak.results.figures import Figure, Series
from montleak.targets.routine import to_ints

_MOST_ZEROS = 24
"""A nonce has more leading zeros than this too seldom to matter."""
_DOUBT = 0.005
"""The chance that a nonce is longer than its interval allows, and again that it is shorter."""
_SHOWN = 2000


@dataclass(frozen=True)
class TimeModel:
    """How the cycle count follows a nonce that is uniform below `n`."""

    n: int
    coefficients: NDArray[np.float64]
    """c, a and b."""
    noise: float

    @classmethod
    def fit(cls, n: int, nonces: list[int], cycles: NDArray[np.int64]) -> "TimeModel":
        features = np.array([(1, each.bit_length(), each.bit_count()) for each in nonces], float)
        coefficients = np.linalg.lstsq(features, cycles, rcond=None)[0]
        # A count is a whole number, so it is never surer than to one cycle.
        return cls(n, coefficients, max(1.0, float(np.std(cycles - features @ coefficients, ddof=3))))

    def lengths(self, cycles: NDArray[np.int64]) -> list[tuple[int, int]]:
        """For each count, the least and the most bits that its nonce is likely to have."""
        bits = self.n.bit_length()
        lengths = np.arange(bits - _MOST_ZEROS, bits + 1)
        length, weight = np.meshgrid(lengths, np.arange(1, bits + 1), indexing="ij")
        # How many nonces have each length and weight. Of the longest, only a share is below n.
        counts = special.comb(length - 1, weight - 1)
        counts[-1] *= (self.n - 2 ** (bits - 1)) / 2 ** (bits - 1)
        prior = np.log(counts, out=np.full(counts.shape, -np.inf), where=counts > 0)
        expected = self.coefficients @ np.stack([np.ones_like(length), length, weight], axis=1)
        found = []
        for count in cycles:
            joint = special.softmax(prior - ((count - expected) / self.noise) ** 2 / 2)
            least, most = lengths[np.searchsorted(joint.sum(axis=1).cumsum(), [_DOUBT, 1 - _DOUBT])]
            found.append((int(least), int(most)))
        return found


def _figure(cycles: NDArray[np.int64], lengths: list[tuple[int, int]]) -> Figure:
    most = [float(each) for _, each in lengths[:_SHOWN]]
    return Figure(
        "lengths",
        "Each signature's time, and the length of its nonce",
        "bits of the nonce at most, as inferred",
        "cycles",
        [Series("signature", most, cycles[:_SHOWN].astype(float).tolist())],
        "The shortest nonces go into the lattice. Within one length, the time follows the nonce's weight.",
        style="points",
    )


class NonceTiming(SignatureMethod):
    check, question = "timing-attack", "Do cycle counts alone give the private key away?"
    needs_power, fewest_traces, labelled_traces = False, 100, 128

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        require_flint("timing-attack on ECDSA")
        self._model: TimeModel | None = None

    def traces(self) -> int:
        """About twice what exact lengths need. The simulator's usual budget would allow too few."""
        wanted = 500 if self.landmark.curve.n.bit_length() < 200 else 2000
        return self.attacker.traces_or(wanted, fewest=wanted)

    def prepare(self) -> None:
        own = self.attacker.labelled(self.labelled_traces).metadata(range(self.labelled_traces))
        if np.ptp(own[CYCLES]):
            self._model = TimeModel.fit(self.landmark.curve.n, to_ints(own[self.landmark.nonce]), own[CYCLES])

    def new_attack(self) -> Attack:
        return partial(self._attack, Signatures(self.landmark))

    def _attack(self, signatures: Signatures, view: Traces) -> Guess:
        if self._model is None:
            return Guess()
        signatures.take(view)
        cycles = signatures.public[CYCLES]
        lengths = self._model.lengths(cycles)
        intervals = [range(1 << least - 1, 1 << most) for least, most in lengths]
        narrowest = sorted(enumerate(intervals), key=lambda each: each[1].stop - each[1].start)
        _, per_bit, per_one = self._model.coefficients.round(1).tolist()
        return signatures.guess(
            signatures.key_from_intervals(narrowest),
            [_figure(cycles, lengths)],
            cycles_per_bit=per_bit,
            cycles_per_set_bit=per_one,
        )

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        if self._model is None:
            return result.saying("Every signature takes the same time, so it had nothing to go by.")
        return result
