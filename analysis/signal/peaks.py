"""Finds the peaks of a curve, traces them back through the pulse, and thins a curve for plotting."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_INVERSE_TAPS = 64


def local_peaks(height: NDArray[np.float64], floor: float) -> NDArray[np.intp]:
    """The indices where `height` is above `floor` and above its neighbours.

    Unlike in `scipy.signal.find_peaks`, either end can be a peak, and a plateau counts at its start.
    """
    over, last = np.flatnonzero(height > floor), len(height) - 1
    own, before, after = (height.take(over + step, mode="clip") for step in (0, -1, 1))
    return np.compress(((own > before) | (over == 0)) & ((own >= after) | (over == last)), over)


@lru_cache(maxsize=16)
def _inverse(taps: tuple[float, ...]) -> NDArray[np.float64] | None:
    """The filter that undoes a pulse; None if the tail so outweighs the start that none is stable."""
    if not taps[0] or (len(taps) > 1 and np.abs(np.roots(taps)).max(initial=0) > 0.95):
        return None
    inverse = [1 / taps[0]]
    for _ in range(_INVERSE_TAPS - 1):
        inverse.append(-float(np.dot(taps[1 : len(inverse) + 1], inverse[::-1][: len(taps) - 1])) / taps[0])
    return np.array(inverse)


def causes(effect: NDArray[np.float64], taps: Sequence[float], at: NDArray[np.intp]) -> NDArray[np.float64]:
    """Deconvolves the pulse: returns what the cycles `at` added to `effect`, which has one value a cycle.

        effect[n] = Σ taps[k] · added[n − k]

    A pulse that has no stable inverse is approximated by its strongest tap.
    """
    if (inverse := _inverse(tuple(taps))) is None:
        strongest = int(np.argmax(np.abs(taps)))
        return np.asarray(np.pad(effect, (0, strongest))[at + strongest] / taps[strongest])
    if 2 * at.size >= len(effect):
        return np.convolve(effect, inverse)[at]
    history = sliding_window_view(np.append(np.zeros(_INVERSE_TAPS - 1), effect), _INVERSE_TAPS)
    parts = np.array_split(at.ravel(), 1 + at.size // 1024)
    return np.concatenate([history[part] @ inverse[::-1].copy() for part in parts]).reshape(at.shape)


def lags(effect: NDArray[np.float64], taps: Sequence[float], peaks: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each peak of `effect`, how many cycles earlier lies the cycle that contributes most to it."""
    earlier = peaks[:, None] - np.arange(len(taps))
    shares = causes(effect, taps, np.maximum(earlier, 0)) * np.asarray(taps) * np.sign(effect[peaks, None])
    return np.asarray(np.argmax(np.where(earlier >= 0, shares, -np.inf), axis=1))


def thin(values: NDArray[np.float64], stretch: int) -> NDArray[np.intp]:
    """The indices of the lowest and the highest of every `stretch` values: a short curve with every peak."""
    if stretch <= 2:
        return np.arange(len(values))
    whole = len(values) - len(values) % stretch
    rows = [each for each in (values[:whole].reshape(-1, stretch), values[None, whole:]) if each.size]
    within = np.hstack([[each.argmin(axis=1), each.argmax(axis=1)] for each in rows])
    return np.unique(within + stretch * np.arange(within.shape[1]))
