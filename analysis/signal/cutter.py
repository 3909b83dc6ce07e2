"""Cuts a long trace into its operations, piece by piece, and keeps a few samples of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak.analysis.signal.repeats import Landmark, likeness

_EDGE = 8
"""A best match within this many samples of the search range's end may be the flank of a better one."""


class Cutter:
    """Finds the start of each operation by a pattern that comes once in it, and keeps samples from there.

    Feed it the trace with `push`, then read `starts` and `taken()`.

        length      the trace's samples, without padding
        first       the earliest and the latest sample at which the first operation starts
        gaps(n)     the fewest and the most samples from the start of operation n to the next
        offsets     the samples to keep, counted from an operation's start
        width       the pattern's samples
        pattern     by default, the samples at the first start
        threshold   the least correlation of a match; the search goes on beyond `gaps` until one reaches it
    """

    def __init__(
        self,
        length: int,
        first: tuple[int, int],
        gaps: Callable[[int], tuple[int, int]],
        offsets: NDArray[np.intp],
        *,
        width: int,
        pattern: NDArray[Any] | None = None,
        threshold: float = -np.inf,
    ) -> None:
        self.starts: list[int] = []
        self._taken: list[NDArray[np.float32]] = []
        self._gaps, self._offsets, self._threshold, self._width = gaps, offsets, threshold, width
        self._pattern = None if pattern is None else pattern.astype(np.float64)
        self._lead, self._trail = max(0, -int(offsets.min())), max(width, int(offsets.max()) + 1)
        self._length, self._range = length, first
        self._origin, self._held = 0, np.zeros(0, np.int16)

    @classmethod
    def following(cls, landmark: Landmark, length: int, offsets: NDArray[np.intp]) -> "Cutter":
        """A cutter for a landmark found in the signal, which needs no knowledge of the firmware."""
        gap, first = int(np.diff(landmark.starts).min()), int(landmark.starts[0])
        return cls(
            length,
            (first, first),
            lambda _: (7 * gap // 8, 17 * gap // 16 + 4 * _EDGE),
            offsets,
            width=len(landmark.pattern),
            pattern=landmark.pattern,
            threshold=landmark.threshold,
        )

    def push(self, piece: NDArray[Any]) -> None:
        """Takes the trace's next samples. Any beyond its length are padding, and are ignored."""
        self._held = np.concatenate([self._held, piece])[: self._length - self._origin]
        while self._step():
            pass
        spent = min(max(0, self._range[0] - self._lead - self._origin), len(self._held))
        self._origin, self._held = self._origin + spent, self._held[spent:].copy()

    def _step(self) -> bool:
        """Searches the next range. Returns False if that needs more samples, or the trace has ended."""
        low, wanted = self._range
        high = min(wanted, self._length - self._trail)
        if low > high or high + self._trail > self._origin + len(self._held):
            return False
        start, stretch = low, self._held[low - self._origin : high + self._width - self._origin]
        if self._pattern is not None and high > low:
            alike = likeness(stretch, self._pattern)
            start += int(alike.argmax())
            flank = np.isfinite(self._threshold) and high - start < _EDGE
            if high == wanted and (flank or alike.max() < self._threshold):
                self._range = high - 2 * _EDGE, 2 * high - low
                return True
            if alike.max() < self._threshold:
                return False
        # Add the match to the pattern: their sum has less noise than any one of them.
        match = stretch[start - low : start - low + self._width].astype(np.float64)
        self._pattern = match if self._pattern is None else self._pattern + match
        taken = self._held[np.maximum(start - self._origin + self._offsets, 0)]
        self._taken.append(taken.mean(axis=-1, dtype=np.float32))
        least, most = self._gaps(len(self.starts))
        self._range = start + max(1, least), start + max(1, most)
        self.starts.append(start)
        return True

    @property
    def latest(self) -> NDArray[np.float32]:
        """The kept samples of the last operation found, from which `gaps` may tell where the next one is."""
        return self._taken[-1]

    def taken(self) -> NDArray[np.float32]:
        """The kept samples: operations × the shape of `offsets`, averaged over its last axis."""
        return np.array(self._taken, np.float32).reshape(len(self._taken), *self._offsets.shape[:-1])
