"""Welch's t-test at orders 1 to 3: the statistic of TVLA (Goodwill et al., 2011)."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montleak import _engine
from montleak.analysis.accumulators.base import Accumulator
from montleak.analysis.accumulators.batch import (
    Batch,
    Floats,
    extremes,
    indices,
    plain,
    quotient,
    reserve,
    spans,
    whole_number,
    widened,
)
from montleak.analysis.accumulators.relabelling import pooled_z
from montleak.errors import InputError

# A "table" is (2·order + 2) × 2 groups × samples. It holds a centre c near the mean, the count,
# and Σ(x − c), Σ(x − c)², ...

_BLOCK = 1 << 16
_ROUNDING = 1e-12
_FLOAT_ROWS = 1 << 13
"""The most traces summed about one centre, which the engine takes from the first few."""


class TTest(Accumulator):
    """Welch's t-test between two groups of traces, at each sample and at orders 1 to `order`.

        t = (m₀ − m₁) / √(s₀²/n₀ + s₁²/n₁)

    m and s² are a group's mean and unbiased variance of y, where y is x at order 1, (x − μ)² at order 2
    and ((x − μ)/σ)³ at order 3, with that group's own μ and σ (Schneider and Moradi, 2015).
    Where neither group varies, t is ±inf if they differ and 0 if not. It is 0 at a sample that fewer than
    2 traces of a group reach.

    Integers are summed exactly, in 128 bits, so the result does not depend on batches, merging or threads.
    That holds for 2³¹ traces of values below 2⁴⁸, 2²⁴ and 2¹⁶ in size at orders 1, 2 and 3. Larger integers
    and floats are summed in float64, about their mean.

    >>> test = TTest(order=1)
    >>> test.update([[1, 5], [3, 5], [6, 5], [8, 5]], groups=[0, 0, 1, 1])
    >>> test.result().round(2).tolist()
    [[-3.54, 0.0]]
    """

    def __init__(self, order: int = 1, *, threads: int | None = None) -> None:
        super().__init__(threads)
        self._order = whole_number(order, "order", 1, 3)
        self._integers = _engine.PowerSums(self._order)
        self._floats = self._table(0)

    @property
    def order(self) -> int:
        return self._order

    @property
    def counts(self) -> NDArray[np.int64]:
        """The number of traces of each group that reach each sample: 2 × samples."""
        counts = self._integers.counts().reshape(2, self._integers.samples)
        counts[:, : self._floats.shape[-1]] += self._floats[1].astype(np.int64)
        return counts

    def update(self, traces: ArrayLike, groups: ArrayLike, lengths: ArrayLike | None = None) -> None:
        """Adds traces × samples, each in group 0 or 1. Samples beyond a trace's length are ignored."""
        batch = Batch.of(traces, lengths, scan_singles=False)
        sides = plain(indices(groups, "group", batch.rows, 2), np.uint8)
        dtype = batch.dtype(self._integers.limit)
        if dtype is np.float64:
            self._add_floats(batch, sides)
            return
        self._grow(batch.samples, 0)
        offset = self._offset(batch)
        with self._changing():
            dtype = np.int16 if offset else dtype
            sums = _engine.PowerSums(self._order) if offset else self._integers
            for rows, piece in batch.pieces(dtype, 1 << (28 if self._order == 1 else 26), offset):
                sums.add(piece, batch.lengths[rows], sides[rows], self._threads)
            if offset:
                sums.shift(offset)
                self._integers.merge(sums)

    def merge(self, other: "TTest") -> None:
        """Adds the traces that `other` has seen."""
        if not isinstance(other, TTest) or other.order != self._order:
            raise InputError(f"A TTest of order {self._order} merges only with another of that order.")
        other._require_complete()
        if other is self:
            other = copy.deepcopy(self)
        self._grow(other._integers.samples, other._floats.shape[-1])
        with self._changing():
            self._integers.merge(other._integers)
            _absorb(self._floats, other._floats)

    def result(self) -> Floats:
        """t, group 0 minus group 1: orders × samples."""
        self._require_complete()
        for group, count in enumerate(self.counts.max(axis=1, initial=0)):
            if count < 2:
                raise InputError(
                    f"Group {group} has {count} trace{'' if count == 1 else 's'}; "
                    "a t-test needs at least 2 in each group."
                )
        return self._by_block(self._order, Moments.t)

    def means(self) -> Floats:
        """Each group's mean trace: 2 × samples, and 0 where no trace reaches."""
        return self._by_block(2, Moments.means)

    def variances(self, ddof: int = 1) -> Floats:
        """Each group's Σ(x − μ)² / (n − ddof): 2 × samples, and 0 where n ≤ ddof."""
        ddof = whole_number(ddof, "ddof", 0, 1)
        return self._by_block(2, lambda moments: moments.variances(ddof))

    def _pooled(self, threshold: float) -> Floats:
        return self._by_block(self._order, lambda moments: moments.pooled(threshold))

    def _by_block(self, rows: int, statistic: Callable[["Moments"], Floats]) -> Floats:
        found = np.empty((rows, self._integers.samples))
        for block, table in self._tables():
            found[:, block] = statistic(Moments(table))
        return found

    def _moments(self) -> "Moments":
        """Of all samples at once."""
        return Moments(np.concatenate([self._table(0), *(table for _, table in self._tables())], axis=-1))

    @classmethod
    def _of_sums(cls, order: int, sums: _engine.PowerSums) -> "TTest":
        test = cls(order)
        test._integers = sums
        return test

    def _integer_sums(self) -> _engine.PowerSums:
        """The engine's own sums, not a copy, so that the simulator can add to them directly."""
        return self._integers

    def _bytes_per_sample(self, *, floats: bool = False) -> int:
        """Memory for each sample, the result included."""
        exact = 16 + 64 * self._order + 8 * (self._order + 4)
        return exact + (96 * (self._order + 1) if floats else 0)

    def _offset(self, batch: Batch) -> int:
        """What to subtract from unsigned ADC codes, such as 0 to 4095, so that they fit a faster path."""
        low, high = batch.low, batch.high
        if self._order > 1 and batch.traces.dtype.itemsize == 2 and batch.traces[:8].max(initial=0) >= 2048:
            low, high = extremes(batch.traces, batch.lengths, "traces")
        offset = 0
        if low >= 0 and 1 << 15 <= high < 1 << 16:
            offset = 1 << 15
        elif low >= 0 and 2048 <= high < 4096 and self._order > 1:
            offset = 2048
        if offset:
            self._reserve(batch.samples, floats=False)
        return offset

    def _add_floats(self, batch: Batch, sides: NDArray[np.uint8]) -> None:
        """The batch is summed apart first. Its sums show a value that is not finite, which saves a pass."""
        if batch.samples > self._floats.shape[-1]:
            self._reserve(batch.samples, floats=True)
        dtype = np.float32 if batch.traces.dtype == np.float32 else np.float64
        total = self._table(0)
        for rows, piece in batch.pieces(dtype, min(1 << 26, _FLOAT_ROWS * batch.samples)):
            table = self._table(batch.samples)
            _engine.central_sums(piece, batch.lengths[rows], sides[rows], self._order, self._threads, table)
            if not np.isfinite(table[-1]).all():
                extremes(batch.traces, batch.lengths, "traces")  # It raises, and names the value.
            _absorb(table, total)
            total = table
        self._grow(batch.samples, batch.samples)
        with self._changing():
            _absorb(self._floats, total)

    def _table(self, samples: int) -> Floats:
        return np.zeros((2 * self._order + 2, 2, samples))

    def _reserve(self, samples: int, *, floats: bool) -> None:
        reserve(samples * self._bytes_per_sample(floats=floats), f"A t-test of {samples:,} samples")

    def _grow(self, samples: int, float_samples: int) -> None:
        floats = float_samples > self._floats.shape[-1]
        if floats or samples > self._integers.samples:
            self._reserve(samples, floats=floats)
            self._integers.grow(samples)
            self._floats = widened(self._floats, float_samples)

    def _tables(self) -> Iterator[tuple[slice, Floats]]:
        """Yields (samples, their table) a block at a time, with the integer and the float sums combined."""
        self._require_complete()
        samples = self._integers.samples
        for block in spans(samples, max(_BLOCK, samples // 64)):
            table = self._table(block.stop - block.start)
            self._integers.central_sums(block.start, table)
            _absorb(table, self._floats[..., block])
            yield block, table


class Moments:
    """The statistics of a table's samples, as `TTest` describes them."""

    def __init__(self, table: Floats) -> None:
        self.table, self.order = table, len(table) // 2 - 1

    @staticmethod
    def of_integers(counts: NDArray[np.int64], sums: Floats, squares: Floats) -> "Moments":
        """At order 1, from Σx and Σx² of integers that are not negative. Each is 2 × samples, and exact."""
        centre = np.floor(quotient(sums, counts) + 0.5)
        about = sums - counts * centre
        return Moments(np.array([centre, counts, about, squares - centre * (sums + about)]))

    @cached_property
    def central(self) -> Floats:
        return _central_moments(self.table)

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.array(self.table[1], np.int64)

    def t(self) -> Floats:
        return np.array([_welch(self.table, self.central, order) for order in range(1, self.order + 1)])

    def means(self) -> Floats:
        return np.asarray(self.table[0] + quotient(self.table[2], self.table[1]))

    def variances(self, ddof: int = 1) -> Floats:
        return quotient(self.central[2] * self.table[1], self.table[1] - ddof)

    def pooled(self, threshold: float) -> Floats:
        """|`pooled_z`| of the same differences as `t`: orders × samples.

        Above order 1, y depends on the group's own mean, which hides some of what chance can do. So z is at
        most `_mixed_z`, unless a lower order passes `threshold`: the groups then differ anyway, and mixing
        them would blur this order.
        """
        table, z = self.table, np.zeros((self.order, self.table.shape[-1]))
        for order in range(1, self.order + 1):
            own = np.abs(pooled_z(*_contrast(table, self.central, order), table[1]))
            if order > 1:
                alike = (z <= threshold).all(axis=0)
                own = np.where(alike, np.minimum(own, _mixed_z(table, self.central, order)), own)
            z[order - 1] = own
        return z


def _translated(sums: Floats, by: Floats) -> Floats:
    """From n, Σy, Σy², ... to n, Σ(y + by), Σ(y + by)², ..."""
    sums = sums.copy()
    for lowest in range(1, len(sums)):
        sums[lowest:] += sums[lowest - 1 : -1] * by
    return sums


def _absorb(table: Floats, other: Floats) -> None:
    """Adds `other`, which is no wider, to `table` in place, and moves the centres to the joint mean."""
    for block in spans(other.shape[-1], _BLOCK // 16):
        ours, theirs = table[..., block], other[..., block]
        start = np.where(ours[1] > 0, ours[0], theirs[0])
        centre = start + quotient((theirs[0] - start) * theirs[1], ours[1] + theirs[1])
        ours[1:] = _translated(ours[1:], ours[0] - centre) + _translated(theirs[1:], theirs[0] - centre)
        ours[0] = centre


def _central_moments(table: Floats) -> Floats:
    """The mean of (x − μ)ᵏ at index k."""
    about_centre = quotient(table[1:], table[1])
    moments = _translated(about_centre, -about_centre[1])
    moments[2] = np.maximum(moments[2], 0)
    return moments


def _contrast(table: Floats, moments: Floats, order: int) -> tuple[Floats, Floats]:
    """At one order, for each sample of a table: the groups' difference in y, and its variance in each."""
    counts = table[1]
    if order == 1:
        offsets = quotient(table[2], counts)
        gap = (table[0, 0] - table[0, 1]) + (offsets[0] - offsets[1])
        spread = moments[2]
    else:
        mean, square = moments[order], moments[2 * order]
        if order == 3:
            mean, square = quotient(mean, moments[2] ** 1.5), quotient(square, moments[2] ** 3)
        # Two equally likely values have constant centred squares: rounding must not make them vary or differ.
        spread = square - mean**2
        spread[spread <= _ROUNDING * square] = 0
        gap = mean[0] - mean[1]
        gap[~spread.any(axis=0) & (np.abs(gap) <= _ROUNDING * np.abs(mean[0]))] = 0
    return gap, spread


def _welch(table: Floats, moments: Floats, order: int) -> Floats:
    """t at one order, for each sample of a table."""
    counts, (gap, spread) = table[1], _contrast(table, moments, order)
    error = np.sqrt(quotient(spread, counts - 1).sum(axis=0))
    t = np.zeros(len(gap))
    with np.errstate(divide="ignore", over="ignore"):
        np.divide(gap, error, out=t, where=(gap != 0) & (counts.min(axis=0) >= 2))
    return t


def _mixed_z(table: Floats, moments: Floats, order: int) -> Floats:
    """|z| at order 2 or 3, measured by the mean and the moments of both groups together."""
    mixed = table[:, :1].copy()
    _absorb(mixed, table[:, 1:])
    together = _central_moments(mixed)[:, 0]
    standard = [quotient(moment, together[2] ** (k / 2)) for k, moment in enumerate(together)]
    if order == 2:
        offsets = table[0] - mixed[0] + quotient(table[2], table[1]) - quotient(mixed[2], mixed[1])
        means, variance = moments[2] + offsets**2, standard[4] - 1
    else:
        m3, m4, m5, m6 = standard[3:]
        # The variance of a sample's skewness, by the delta method.
        means, variance = moments[3], m6 - 6 * m4 + 9 - 3 * m3 * m5 + m3**2 * (9 * m4 + 35) / 4
    error = np.sqrt(
        np.maximum(variance, 0) * together[2] ** order * (1 / np.maximum(table[1], 1)).sum(axis=0)
    )
    return quotient(np.abs(means[0] - means[1]), error)
