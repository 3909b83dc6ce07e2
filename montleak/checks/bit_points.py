"""For `spa`: ranks the samples, and the pairs of samples, by how much they say about the secret bit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from montleak.analysis import TTest
from montleak.analysis.accumulators.bivariate import PairTest
from montleak.analysis.accumulators.summed import Summed
from montleak.capture.sources.base import ALL, LENGTH, Groups, Source, batch_size, batches, by_bit
from montleak.checks.base import Criteria
from montleak.checks.ttest.scan import t_values
from montleak.checks.ttest.sums import BlockSums
from montleak.targets.routine import BIT

Samples = NDArray[np.intp]

MOST_POINTS, MOST_PAIRS = 384, 128
_SPREADS = (1, 5, 33)
"""Samples over which t² is averaged: one, a power pulse, a turn of a loop. Under noise no single sample
stands out of chance, but a stretch of weak ones does."""
POOL, NEAR, _MOST_POOLS = 1024, 256, 32
"""One pass tries every pair of `POOL` samples. Pools overlap by `NEAR`, so no pair that close is missed."""
_MOST_ROWS = 1024
CENTRING_TRACES = 4096
"""The means about which products are taken come from this many. More would only take longer."""


class Labelled(NamedTuple):
    """A batch of traces with their bits."""

    values: NDArray[Any]
    """Traces × the samples that were asked for."""
    lengths: NDArray[np.int64]
    bits: NDArray[np.uint8]


class _Best:
    """The items with the highest scores so far, the best first."""

    def __init__(self, most: int) -> None:
        self.items, self._scores, self._most = np.zeros(0, np.intp), np.zeros(0), most

    def add(self, items: Samples, scores: NDArray[np.float64]) -> None:
        if len(scores) > self._most:
            high = scores >= np.partition(scores, -self._most)[-self._most]
            items, scores = items[high], scores[high]
        items, first = np.unique(np.append(self.items, items), return_index=True)
        scores = np.append(self._scores, scores)[first]
        best = np.argsort(-scores, kind="stable")[: self._most]
        self.items, self._scores = items[best], scores[best]


def _picked(samples: Samples, source: Source, batch: range) -> Labelled:
    metadata = source.metadata(batch, [BIT, LENGTH])
    block = source.read(batch, slice(int(samples[0]), int(samples[-1]) + 1))
    return Labelled(block.traces[:, samples - samples[0]], metadata[LENGTH], by_bit(metadata))


def labelled_batches(source: Source, traces: range, samples: Samples) -> Iterator[Labelled]:
    """Reads those samples, which ascend and which every trace has."""
    rows = min(_MOST_ROWS, batch_size(int(samples[-1] - samples[0]) + 1))
    return source.map(partial(_picked, samples), batches(traces, rows))


def rank_samples(
    criteria: Criteria, source: Source, traces: range, ends: Sequence[int]
) -> list[list[Samples]]:
    """For each end, the best samples before it by Welch's t on the bit: one ranking for each spread."""
    rankings = [[_Best(MOST_POINTS) for _ in _SPREADS] for _ in ends]

    def rank(block: slice, _: int, sums: Summed) -> None:
        first, squares = block.start or 0, np.square(t_values(sums)[0][0].clip(-1e6, 1e6))
        for end, ranking in zip(ends, rankings, strict=True):
            if width := len(squares[: max(0, end - first)]):
                for spread, best in zip(_SPREADS, ranking, strict=True):
                    nearby = np.convolve(squares[:width], np.ones(spread))[spread // 2 :][:width]
                    best.add(first + np.arange(width), nearby)

    groups = Groups(names=(BIT,), split=by_bit)
    BlockSums(source, [traces], ALL, groups, replace(criteria, order=1)).each("choosing samples", rank)
    return [[best.items for best in ranking] for ranking in rankings]


def pair_region(step: slice, shortest: int) -> range:
    """Where pairs are sought: in the step, and just before it, where its shares may be made."""
    start, stop = min(step.start, shortest), min(step.stop, shortest)
    start = max(0, min(start - NEAR, stop - POOL))
    longest = _MOST_POOLS * (POOL - NEAR) + NEAR
    return range(start, min(shortest, max(stop, start + POOL), start + longest))


def _pools(variances: NDArray[np.float64]) -> list[Samples]:
    """Overlapping stretches and, for shares that lie far apart, the samples that vary most."""
    everything = np.arange(len(variances))
    if len(everything) <= POOL:
        return [everything]
    stretches = [everything[at : at + POOL] for at in range(0, len(everything) - NEAR, POOL - NEAR)]
    return [*stretches, np.sort(np.argsort(-variances, kind="stable")[:POOL])]


def rank_pairs(
    criteria: Criteria, source: Source, traces: range, region: range, ends: Sequence[int]
) -> list[Samples]:
    """For each end, the best pairs before it by Welch's t on their centred product, as pairs × 2."""
    first, rankings = TTest(threads=criteria.threads), [_Best(MOST_PAIRS) for _ in ends]
    for _ in source.feed(first, traces[:CENTRING_TRACES], slice(region.start, region.stop), [BIT], by_bit):
        pass
    pools = _pools(first.variances().sum(axis=0)) if first.counts.min() > 1 else []
    advance = criteria.progress("choosing pairs", len(traces) * len(pools))
    for pool in pools:
        test, samples = PairTest(first.means()[:, pool]), region.start + pool
        for values, _, bits in labelled_batches(source, traces, samples):
            test.update(values, bits)
            advance(len(bits))
        upper = np.triu_indices(len(pool))
        height, earlier, later = np.abs(test.result()[upper]), samples[upper[0]], samples[upper[1]]
        for end, best in zip(ends, rankings, strict=True):
            best.add((earlier * region.stop + later)[later < end], height[later < end])
    return [np.column_stack(np.divmod(best.items, region.stop)) for best in rankings]
