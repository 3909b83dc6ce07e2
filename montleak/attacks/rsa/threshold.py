"""What Schindler's and Novak's attacks share: a chosen input shows on which side of a prime it lies.

The attack measures on its own device how clearly one trace tells the sides apart. It then bisects the
victim's prime until a little over half of its bits are known, and a lattice gives the rest.
"""

import math
import statistics
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from montleak import _engine
from montleak.analysis.keys.bisection import Bisection
from montleak.analysis.lattices.coppersmith import factor_near, reach
from montleak.analysis.lattices.reduction import require_flint
from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Attack, Guess
from montleak.attacks.chosen import Oracle
from montleak.attacks.rsa.keys import RsaMethod
from montleak.capture.sources.base import Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult
from montleak.results.figures import Figure, Series
from montleak.targets.routine import Rows, to_rows

_TRACES = 1000
_SUREST = 7.0
"""Log odds: no answer is trusted beyond 99.9%."""

LogOdds = Callable[[int, float], float]
"""From a value and the measure of its trace, to the log odds that the value is above the prime."""


def _figure(widths: Sequence[int], enough: int) -> Figure:
    series = Series("middle half of the posterior", list(range(1, len(widths) + 1)), list(widths))
    caption = "Each clear answer halves the interval. A step up is a wrong answer being outweighed."
    return Figure(
        "bisection",
        "The interval that holds the prime",
        "chosen input",
        "bits",
        [series],
        caption,
        levels={"within the lattice's reach": enough},
    )


class ThresholdMethod(RsaMethod):
    chooses_inputs = True
    evidence: str
    """What it measures, for a sentence."""
    separation: float
    """Set by `prepare`: the distance between the two sides' mean measures, in standard deviations."""

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        require_flint("Factoring from half of a prime")
        self._taken_to_win: list[int] = []

    def traces(self) -> int:
        return self.attacker.traces_or(_TRACES, _TRACES)

    @abstractmethod
    def interval(self, n: int) -> tuple[int, int]:
        """Bounds between which lies one prime, and no other change of sides."""

    @abstractmethod
    def ciphertext(self, n: int, value: int) -> int:
        """The input that compares `value` with the prime."""

    @abstractmethod
    def measure(self, traces: Source) -> NDArray[Any]:
        """One number for each trace."""

    @abstractmethod
    def log_odds(self, n: int, oracle: Oracle) -> LogOdds:
        """It may spend some traces on a reference."""

    def ciphertexts(self, moduli: Sequence[int], values: Sequence[int]) -> Rows:
        return {self.rsa.ciphertext: to_rows(map(self.ciphertext, moduli, values), 2 * self.prime_bytes)}

    def _fewest_traces(self) -> float:
        """For half of a prime's bits. By Shannon's bound, a trace gives at most ½·log₂(1 + separation²/4)."""
        bits = math.log2(1 + self.separation**2 / 4) / 2
        return 4 * self.prime_bytes / min(1, bits) if bits else math.inf

    def new_attack(self) -> Attack:
        return self._attack

    def _attack(self, oracle: Traces) -> Guess:
        assert isinstance(oracle, Oracle)
        if self._fewest_traces() > oracle.left:
            return Guess()
        n, widths, factor = self.modulus(oracle), list[int](), None
        search, log_odds = Bisection(*self.interval(n)), self.log_odds(n, oracle)
        while oracle.left and not factor:
            values = sorted({search.quantile(at / _engine.LANES) for at in range(1, _engine.LANES)})
            ask = oracle.offer(self.ciphertexts([n] * len(values), values), self.measure)
            unasked = dict(enumerate(values))
            while oracle.left and not factor and (row := search.best_question(unasked)) is not None:
                search.tell(unasked.pop(row), max(-_SUREST, min(log_odds(values[row], ask(row)), _SUREST)))
                width = search.quantile(0.75) - search.quantile(0.25)
                widths.append(width.bit_length())
                factor = factor_near(n, search.quantile(0.5)) if width < reach(n) else None
        if factor:
            self._taken_to_win.append(oracle.taken)
        return self.guess(n, factor, _figure(widths, reach(n).bit_length()))

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        median = statistics.median_high(self._taken_to_win) if self._taken_to_win else None
        result = result.saying(
            f"On the attacker's own device, {self.evidence} sets inputs on the two sides of a prime "
            f"{self.separation:.1f} standard deviations apart."
        )
        if median:
            result = result.saying(f"The median success took {median:,} traces, of chosen inputs.")
        elif self._fewest_traces() >= result.traces:
            result = result.saying("That is too little for so many traces, so the victim was not asked.")
        details = {"separation": self.separation, "median_traces": median}
        return super().review(replace(result, details={**result.details, **details}), guess, victim)
