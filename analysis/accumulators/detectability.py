"""Predicts how many noisy traces a t-test needs to detect a leak, from a t-test of noise-free ones."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from montleak.analysis.accumulators.significance import t_threshold
from montleak.analysis.accumulators.ttest import Moments

Floats = NDArray[np.float64]
_GAUSSIAN_MOMENTS = (1, 0, 1, 0, 3, 0, 15)
_FEWEST, _MOST = 4, 1 << 50


def _effective_noise(noise: Floats, mean: Floats, top: float) -> Floats:
    """The standard deviation of unclipped noise that would hide a small leak as well as the real noise.

    The ADC clips to 0 and `top`. That shrinks a small difference by the share of samples that are not clipped
    (`gain`), and shrinks the noise to that of a censored normal distribution.
    """
    safe = np.maximum(noise, 1e-9)
    low, high = np.clip(-mean / safe, -9, 5), np.clip((top - mean) / safe, -5, 9)
    below, above = special.ndtr(low), special.ndtr(-high)
    at_low, at_high = (np.exp(-(edge**2) / 2) / math.sqrt(2 * math.pi) for edge in (low, high))
    gain = 1 - below - above
    first = low * below + high * above + at_low - at_high
    second = low**2 * below + high**2 * above + gain + low * at_low - high * at_high
    return np.asarray(noise * np.sqrt(np.maximum(second - first**2, 0)) / gain)


def effects(test: Moments, noise: Floats, top: float) -> Floats:
    """The expected |t| / √n under Gaussian noise and clipping to 0 and `top`: orders × samples.

        E[(x + e)ᵏ] = Σ C(k, j) E[xᵏ⁻ʲ] E[eʲ]

    gives the central moments of a noisy sample from those of the clean sample x, which `test` holds, and of
    the noise e. They go into the formula of `TTest`. `noise` is the standard deviation of e at each sample,
    and n is the number of traces in both groups together.
    """
    means, counts, clean = test.means(), test.counts, test.central
    shares = np.maximum(counts, 1) / counts.max(axis=1).sum()
    sigma = _effective_noise(noise, means.mean(axis=0), top)
    moments: list[Any] = [
        sum(math.comb(k, j) * clean[k - j] * _GAUSSIAN_MOMENTS[j] * sigma**j for j in range(0, k + 1, 2))
        for k in range(2 * test.order + 1)
    ]
    found = np.zeros((test.order, len(noise)))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for order in range(1, test.order + 1):
            scale = moments[2] ** 1.5 if order == 3 else 1.0
            mean = means if order == 1 else moments[order] / scale
            spread = moments[2] if order == 1 else moments[2 * order] / scale**2 - mean**2
            found[order - 1] = np.abs(mean[0] - mean[1]) / np.sqrt(
                (np.maximum(spread, 0) / shares).sum(axis=0)
            )
    return np.where(counts.min(axis=0) >= 2, np.nan_to_num(found, posinf=1e9), 0)


def traces_to_detect(sizes: Floats, alpha: float, tests: int) -> int | None:
    """The number of traces n at which a t-test detects a leak half of the time, to within 0.5%.

        Π Φ(threshold − size · √n) = 1/2

    `sizes` are independent values of `effects`, and the threshold is `t_threshold(alpha, tests, n − 2)`. The
    result is None if no practical n is enough.
    """

    def found(traces: int) -> bool:
        margins = t_threshold(alpha, tests, traces - 2) - sizes * math.sqrt(traces)
        return bool(special.log_ndtr(margins).sum() <= math.log(0.5))

    low, high = _FEWEST - 1, _FEWEST
    while not found(high):
        if high > _MOST:
            return None
        low, high = high, 2 * high
    while high - low > max(1, high // 200):
        middle = (low + high) // 2
        low, high = (low, middle) if found(middle) else (middle, high)
    return high
