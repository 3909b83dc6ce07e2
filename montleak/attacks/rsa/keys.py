"""What all attacks on RSA-CRT share: the target's landmarks, and the private key from one factor."""

from dataclasses import replace

from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Guess, Method
from montleak.capture.sources.base import Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult, NotApplicable, NoVerdict
from montleak.results.figures import Figure
from montleak.targets.landmarks import RsaCrt
from montleak.targets.routine import to_ints


class RsaMethod(Method):
    goal, budgeted = "the private key", True

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        landmark = attacker.landmarks.intermediate
        if not isinstance(landmark, RsaCrt):
            raise NotApplicable(f"{attacker.target_name} is not RSA.")
        self.rsa, self.prime_bytes = landmark, attacker.inputs[landmark.p].size

    def prepare(self) -> None:
        if self.needs_power and self.attacker.windowed:
            raise NoVerdict("This attack finds its own samples in whole traces. Leave out --window.")

    def modulus(self, view: Traces) -> int:
        return to_ints(view.source.metadata(range(1), [self.rsa.n])[self.rsa.n])[0]

    def guess(self, n: int, factor: int | None, figure: Figure) -> Guess:
        """A factor of the public modulus confirms itself, and the rest of the key follows from it."""
        if factor is None:
            return Guess(confirmed=False, figures=[figure])
        q, p = sorted([factor, n // factor])
        primes = {self.rsa.p: p, self.rsa.q: q}
        return Guess(
            {name: prime.to_bytes(self.prime_bytes, "little") for name, prime in primes.items()},
            p * q == n,
            figures=[figure],
            private_exponent=hex(pow(self.rsa.public_exponent, -1, (p - 1) * (q - 1))),
        )

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        # These attacks use whole traces, not the default window of the t-tests.
        return replace(result, details={**result.details, "window": None})
