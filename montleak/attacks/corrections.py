"""Orders the ways in which readings of a sequence of decisions can be wrong, the likeliest first."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

Decisions = NDArray[np.bool_]


def cheapest_subsets(costs: NDArray[np.floating]) -> Iterator[list[int]]:
    """Every set of indices with a finite cost, by rising sum of costs, from the empty set on."""
    order = [at for at in np.argsort(costs, kind="stable").tolist() if np.isfinite(costs[at])]
    rising = costs[order].tolist()
    yield []
    # Each set of ranks leads to two dearer ones: its highest rank is joined, or replaced, by the next.
    waiting: list[tuple[float, tuple[int, ...]]] = [(rising[0], (0,))] if order else []
    while waiting:
        total, ranks = heapq.heappop(waiting)
        yield [order[rank] for rank in ranks]
        if (following := ranks[-1] + 1) < len(order):
            heapq.heappush(waiting, (total + rising[following], (*ranks, following)))
            replaced = total - rising[ranks[-1]] + rising[following]
            heapq.heappush(waiting, (replaced, (*ranks[:-1], following)))


def _corrected(scores: NDArray[np.floating], constant: Decisions, usual: Decisions) -> Iterator[Decisions]:
    """A flip costs the size of its score. For log-likelihood ratios, that is the order of probability."""
    read, costs = scores > 0, np.abs(scores).astype(float)
    costs[0] = 0  # The first call is misread most often, and with confidence: its operands are unusual.
    costs[constant] = np.inf
    for flips in cheapest_subsets(costs):
        decisions = np.where(constant, usual, read)
        decisions[flips] ^= True
        yield decisions
        if not flips:
            yield read  # A rare decision can pass for a constant one.


def candidates(
    readings: Sequence[NDArray[np.floating]], constant: Decisions, usual: Decisions
) -> Iterator[tuple[int, Decisions]]:
    """Yields a reading's index and decisions that may be the true ones. The `constant` ones are as `usual`.

    Every reading comes as it is before any is corrected. After that the nth gets 1/n of the first's tries.
    """

    def turns(index: int) -> Iterator[tuple[int, int, Decisions]]:
        for tried, decisions in zip(count(-1), _corrected(readings[index], constant, usual)):
            yield max(0, tried) * (index + 1), index, decisions

    merged = heapq.merge(*map(turns, range(len(readings))), key=lambda turn: turn[0])
    return ((index, decisions) for _, index, decisions in merged)
