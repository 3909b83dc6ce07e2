"""Finds a threshold among very many integers from unsure answers to "is this value above it?".

This is probabilistic bisection (Horstein, 1963). It keeps the threshold's posterior distribution, and asks at
its median. A wrong answer is outweighed by later ones, so nothing has to be taken back.
"""

from bisect import bisect_left
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

_LEEWAY = 0.15
"""A question that splits the odds 35 to 65 still gives 0.93 of a bit."""


class Bisection:
    """The posterior is uniform between neighbouring values that were asked about.

    >>> search = Bisection(0, 1000)
    >>> for _ in range(20):
    ...     value = search.quantile(0.5)
    ...     search.tell(value, 5.0 if value >= 421 else -5.0)
    >>> search.quantile(0.5) in (420, 421)
    True
    """

    def __init__(self, low: int, high: int) -> None:
        self._edges, self._masses = [low, high], np.ones(1)

    def quantile(self, share: float) -> int:
        """The value below which the threshold lies with that probability."""
        totals = self._masses.cumsum()
        at = min(int(np.searchsorted(totals, share)), len(totals) - 1)
        low, high = self._edges[at : at + 2]
        return high - round((high - low) * Fraction((totals[at] - share) / self._masses[at]))

    def best_question(self, values: Mapping[int, int]) -> int | None:
        """The key of the value nearest the median. None if all would split the odds too unevenly."""
        low, median, high = (self.quantile(share) for share in (0.5 - _LEEWAY, 0.5, 0.5 + _LEEWAY))
        fitting = (key for key, value in values.items() if low <= value <= high)
        return min(fitting, key=lambda key: abs(values[key] - median), default=None)

    def tell(self, value: int, log_odds: float) -> None:
        """`log_odds` is the answer's log likelihood if the value is above the threshold, less that if not."""
        at = bisect_left(self._edges, value)
        if 0 < at < len(self._edges) and self._edges[at] > value:
            low, high = self._edges[at - 1 : at + 1]
            parts = self._masses[at - 1] * np.array(
                [(value - low) / (high - low), (high - value) / (high - low)]
            )
            self._masses = np.concatenate([self._masses[: at - 1], parts, self._masses[at:]])
            self._edges.insert(at, value)
        self._masses[:at] *= np.exp(log_odds)
        self._masses /= self._masses.sum()
