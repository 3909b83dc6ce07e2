"""Reads the decision in each call of a step from its samples: with labels to train on, or without.

Where a decision is masked, no sample's mean depends on it, but the product of two centred samples does
(Chari et al., CRYPTO 1999). The two may hold its shares, or be the load and the store of a byte that is the
same only if nothing was swapped. A reading that uses such products has order 2.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from montleak.analysis.classifiers.bit import ADC_ROUNDING, BitClassifier
from montleak.analysis.classifiers.clusters import two_clusters

_FEWEST_POINTS, _MOST_POINTS, _MOST_PAIRS, _PAIRED_SAMPLES = 64, 256, 384, 2048
_POINT_Z, _PAIR_Z = 3.5, 5.5
"""The z-scores from which a sample and a pair are used. Among millions of pairs, chance reaches 5."""
_FEW_ERRORS = 1e-3
"""A reader that misses no more of its own training calls has no use for pairs."""
_SPLITS = 8
"""The clearest clusters may be those of something public, such as a loop counter."""
_PAIRED_SPLITS, _FEWEST_IN_CLUSTER = 4, 10

Calls = NDArray[np.int16]
"""Calls × samples."""


class Reading(NamedTuple):
    scores: NDArray[np.floating]
    """One for each call. Above 0 it is read as a 1, and the further from 0, the surer."""
    order: int


def _strongest(z: NDArray[np.float32], bar: float, fewest: int, most: int) -> NDArray[np.intp]:
    """The flat indices at which |z| is above `bar`, but neither fewer nor more than so many."""
    heights = np.abs(z).ravel()
    count = min(len(heights), most, max(fewest, int((heights > bar).sum())))
    return np.sort(np.argpartition(-heights, count - 1)[:count]) if count else np.zeros(0, np.intp)


def _standard(values: NDArray[np.integer]) -> NDArray[np.float32]:
    """Each column with mean 0 and deviation 1, or less if it hardly varies."""
    centred = values - values.mean(axis=0, dtype=np.float32)
    return np.asarray(centred / np.hypot(centred.std(axis=0), np.float32(ADC_ROUNDING)))


def _contrast(bits: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Weights whose sum over standardised values is the z-score of those values against the bits."""
    return np.asarray((bits - bits.mean()) / (bits.std() * len(bits) ** 0.5), np.float32)


class TrainedReader:
    """Linear discriminants on the samples, and the products of samples, that tell labelled calls apart."""

    def __init__(self, calls: Calls, bits: NDArray[np.uint8]) -> None:
        standard, contrast = _standard(calls), _contrast(bits)
        self._points = _strongest(contrast @ standard, _POINT_Z, _FEWEST_POINTS, _MOST_POINTS)
        self._first = BitClassifier(calls[:, self._points], bits)
        self._second: BitClassifier | None = None
        if np.mean((self._first.scores(calls[:, self._points]) > 0) != bits) <= _FEW_ERRORS:
            return
        self._mean = calls.mean(axis=0, dtype=np.float32)
        pool = np.argsort(-calls.var(axis=0, dtype=np.float32), kind="stable")[:_PAIRED_SAMPLES]
        pooled = standard[:, pool]
        chosen = _strongest(np.triu((pooled.T * contrast) @ pooled), _PAIR_Z, 0, _MOST_PAIRS)
        self._pairs = pool[np.array(np.divmod(chosen, len(pool)))]
        if len(chosen):
            self._second = BitClassifier(self._features(calls), bits)

    def _features(self, calls: Calls) -> NDArray[np.float32]:
        one, other = (calls[:, samples] - self._mean[samples] for samples in self._pairs)
        return np.hstack([calls[:, self._points], one * other])

    def readings(self, calls: Calls) -> list[Reading]:
        """The better one first."""
        first = Reading(self._first.scores(calls[:, self._points]), 1)
        return [Reading(self._second.scores(self._features(calls)), 2), first] if self._second else [first]


def _sharpened(calls: Calls, split: NDArray[np.floating]) -> NDArray[np.floating]:
    """Scores the calls again, at only those samples that clearly follow the split. A share shows in few."""
    sides = (split > 0).astype(np.uint8)
    if np.bincount(sides, minlength=2).min() < _FEWEST_IN_CLUSTER:
        return split
    clear = calls[:, _strongest(_contrast(sides) @ _standard(calls), _PAIR_Z, 1, _FEWEST_POINTS)]
    return BitClassifier(clear, sides).scores(clear)


def clustered_readings(calls: Calls, sites: NDArray[np.uint32]) -> list[Reading]:
    """Splits of the calls into two clusters, and the XOR of two splits, which may be two shares.

    Which cluster is which is not known, so each comes under both namings. `sites` tells the callers apart.
    """
    splits = two_clusters(calls, _SPLITS)
    if np.ptp(sites):
        # Calls from one place look alike, and would form a cluster whatever they decide.
        centred = calls.astype(np.float32)
        for site in np.unique(sites):
            centred[sites == site] -= centred[sites == site].mean(axis=0)
        splits = two_clusters(centred, _SPLITS) + splits
    readings = []
    shares = [_sharpened(calls, split) for split in splits[:_PAIRED_SPLITS]]
    for index, split in enumerate(splits):
        readings.append(Reading(split, 1))
        for one, other in product(shares[:index], shares[index : index + 1]):
            # The scores are log-likelihood ratios, so an XOR is about as sure as the less sure of its two.
            readings.append(Reading(np.sign(one * other) * np.minimum(np.abs(one), np.abs(other)), 2))
    return [Reading(sign * scores, order) for scores, order in readings for sign in (1, -1)]
