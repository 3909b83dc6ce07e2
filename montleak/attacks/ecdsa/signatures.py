"""What the attacks on ECDSA share: the public side of the signatures, and the ways from it to the key.

s·k = h + r·d mod n ties each nonce k to the key d. So one whole nonce gives the key, and a few bits of each
of many nonces are a hidden number problem.
"""

from collections.abc import Sequence

import numpy as np

from montleak.analysis.lattices.hidden_number import Hint, hidden_number
from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Guess, Method
from montleak.capture.sources.base import CYCLES, Metadata
from montleak.capture.traces import Traces
from montleak.results.checks import NotApplicable
from montleak.results.figures import Figure
from montleak.targets.landmarks import Signature
from montleak.targets.routine import to_ints
from montleak.targets.weierstrass import Point


def public_key(landmark: Signature, public: Metadata) -> Point:
    x, y = (to_ints(half)[0] for half in np.hsplit(public[landmark.public_key][:1], 2))
    return (x, y) if y else None


class Signatures:
    """Those of one key, as far as the attack has seen them."""

    def __init__(self, landmark: Signature) -> None:
        self._landmark, self.curve = landmark, landmark.curve
        self.public: Metadata = {}

    def __len__(self) -> int:
        return len(self.public.get(CYCLES, ()))

    def take(self, view: Traces) -> range:
        """Reads the signatures that are new in `view`, and gives their numbers."""
        new = range(len(self), len(view))
        for _, batch in view.source.survey(new, list(view.source.roles.keys() | {CYCLES})):
            self.public = {
                name: np.concatenate([self.public.get(name, rows[:0]), rows]) for name, rows in batch.items()
            }
        return new

    def _nonce_from_key(self, trace: int) -> tuple[int, int]:
        """(r/s, h/s), so that the nonce is r/s·key + h/s."""
        names, n = (self._landmark.digest, self._landmark.r, self._landmark.s), self.curve.n
        digest, r, s = (to_ints(self.public[name][[trace]])[0] for name in names)
        inverse = pow(s, n - 2, n)
        return r * inverse % n, digest * inverse % n

    def nonce_point(self, trace: int) -> Point:
        """nonce·G, as a verifier computes it."""
        (factor, offset), curve = self._nonce_from_key(trace), self.curve
        key_part = curve.times(factor, public_key(self._landmark, self.public))
        return curve.add(key_part, curve.times_generator(offset))

    def key_from_nonce(self, trace: int, nonce: int) -> int:
        (factor, offset), n = self._nonce_from_key(trace), self.curve.n
        return (nonce - offset) * pow(factor, n - 2, n) % n

    def key_from_intervals(self, intervals: Sequence[tuple[int, range]]) -> int | None:
        """From some traces, the surest first, each with an interval that holds its nonce modulo n."""
        hints = [
            Hint(*self._nonce_from_key(at), each.start, each.stop - each.start) for at, each in intervals
        ]
        return hidden_number(hints, self.curve.n, self.confirms)

    def confirms(self, key: int) -> bool:
        return self.curve.times_generator(key) == public_key(self._landmark, self.public)

    def guess(self, key: int | None, figures: Sequence[Figure] = (), **details: object) -> Guess:
        guess = Guess(figures=figures)
        if key is not None:
            secret = {self._landmark.key: key.to_bytes(self.public[self._landmark.r].shape[1], "little")}
            guess = Guess(secret, self.confirms(key), figures=figures)
        guess.details.update(details)
        return guess


class SignatureMethod(Method):
    goal, budgeted = "the private key", True

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        landmark = attacker.landmarks.intermediate
        if not isinstance(landmark, Signature):
            raise NotApplicable(f"{attacker.target_name} makes no ECDSA signature.")
        self.landmark = landmark
