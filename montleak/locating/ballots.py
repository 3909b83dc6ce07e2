"""Sorts the traces at each peak by a value, such as the address that they run, for all peaks at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak.capture.time_base import Indices


class Ballots:
    """A ballot is one trace at one peak. A pile is the ballots of one peak that have the same value."""

    def __init__(self, values: NDArray[Any], cast: NDArray[np.bool_]) -> None:
        """Both are traces × peaks. Only the values where `cast` count, and none of those is negative."""
        self.peaks, self.traces = np.nonzero(cast.T)
        """Of each ballot."""
        own = values[self.traces, self.peaks].astype(np.int64)
        keys = self.peaks * (int(own.max(initial=0)) + 1) + own
        _, self._firsts, self.piles = np.unique(keys, return_index=True, return_inverse=True)

    def totals(self, weights: NDArray[Any] | None = None) -> NDArray[Any]:
        """For each pile, its ballots' number or the sum of their weights."""
        return np.bincount(self.piles, weights, len(self._firsts))

    def winners(self, scores: NDArray[Any]) -> tuple[Indices, Indices, NDArray[Any]]:
        """The peaks that have a pile, the first trace in the one of highest score, and that score.

        Of equal scores, that of the lowest value wins.
        """
        peaks = self.peaks[self._firsts]
        best = np.lexsort((-scores, peaks))[np.flatnonzero(np.diff(peaks, prepend=-1))]
        return peaks[best], self.traces[self._firsts[best]], scores[best]
