"""`timing-attack` on RSA-CRT, with chosen inputs (Schindler, CHES 2000).

The ciphertext u/R mod n has the Montgomery form u mod q. A product by it needs its final subtraction with
probability (u mod q)/2R. So the time rises with u, and drops where u passes q. Below the larger prime,

    time ≈ level + rate · (2u − q·[u ≥ q]).
"""

import math
import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.analysis.lattices.coppersmith import reach
from montleak.attacks.chosen import Oracle
from montleak.attacks.rsa.threshold import LogOdds, ThresholdMethod
from montleak.capture.sources.base import CYCLES, Source
from montleak.targets.routine import to_ints

_OWN_TRACES, _FEWEST_REFERENCES = 2 * _engine.LANES, 16
_REFERENCE_ERROR = 1 / 8
"""The standard error that the level may have, as a share of the drop."""


class RsaTiming(ThresholdMethod):
    check, question = "timing-attack", "Do the cycle counts of chosen inputs give the private key away?"
    needs_power, evidence = False, "the time"

    def interval(self, n: int) -> tuple[int, int]:
        return n >> 8 * self.prime_bytes, math.isqrt(n)

    def ciphertext(self, n: int, value: int) -> int:
        return value * pow(2, -self.rsa.radix_bits, n) % n

    def measure(self, traces: Source) -> NDArray[Any]:
        return traces.metadata(range(traces.count), [CYCLES])[CYCLES]

    def prepare(self) -> None:
        """Measures the drop and the scatter of the time, at the smaller prime of the attacker's own key."""
        own, rsa, half = self.attacker.own_inputs(1), self.rsa, _OWN_TRACES // 2
        (n,), (q,) = to_ints(own[rsa.n]), to_ints(own[rsa.q])
        values = [q + at * reach(n) + 1 for at in range(-half, half)]
        key = {name: own[name].repeat(_OWN_TRACES, axis=0) for name in (rsa.p, rsa.q)}
        times = self.measure(self.attacker.run_chosen(key | self.ciphertexts([n] * _OWN_TRACES, values)))
        below, above = times[:half], times[half:]
        drop = max(0.0, float(below.mean() - above.mean()))
        self._deviation = max(1.0, math.sqrt((np.var(below, ddof=1) + np.var(above, ddof=1)) / 2))
        self._own_drop, self._own_q, self.separation = drop, q, drop / self._deviation

    def _drop(self, value: int) -> float:
        """If the prime were that value."""
        return self._own_drop * (value / self._own_q)

    def log_odds(self, n: int, oracle: Oracle) -> LogOdds:
        """The level depends on the key, so it comes from inputs at the interval's low end."""
        low = self.interval(n)[0]
        count = max(_FEWEST_REFERENCES, math.ceil((_REFERENCE_ERROR * self.separation) ** -2))
        values = [low - at for at in range(min(count, oracle.left))]
        ask = oracle.offer(self.ciphertexts([n] * len(values), values), self.measure)
        level = statistics.fmean(map(ask, range(len(values)))) - 2 * self._drop(low)

        def odds(value: int, cycles: float) -> float:
            drop = self._drop(value)
            return drop * (level + 1.5 * drop - cycles) / self._deviation**2

        return odds
