"""SNR and CPA, which both follow from the sum of the traces in each class."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from montleak import _engine
from montleak.analysis.accumulators.batch import (
    Batch,
    Floats,
    indices,
    numbers,
    plain,
    reserve,
    spans,
    whole_number,
)
from montleak.analysis.accumulators.blocked_sums import PIVOT, BlockedSums, suffix_sums
from montleak.errors import InputError

_MOST_CLASSES = 1 << 24


class _ClassSums(BlockedSums):
    """Keeps a line for each variable and class, with the sum of its traces, and a tally that counts them."""

    def __init__(self, classes: int, noun: str, threads: int | None) -> None:
        super().__init__(threads)
        self._classes = classes
        self._noun = noun

    @property
    def _variables(self) -> int:
        return int(self._tallies.shape[1]) // self._classes

    def _add(self, traces: ArrayLike, labels: ArrayLike, lengths: ArrayLike | None) -> None:
        batch = Batch.of(traces, lengths)
        values = indices(labels, self._noun, batch.rows, self._classes, columns=True)
        if not batch.rows:
            return
        variables = values.shape[1]
        lines = variables * self._classes
        with self._adding(batch, lines, lines) as slots:
            dtype, work = self._fastest_type(batch), variables + 4
            for rows in self._runs(batch, dtype, work, min(1 << 15, (1 << 22) // variables)):
                classes = plain(values[rows], np.uint32)
                places = (
                    slots[rows, None].astype(np.int64) * lines + np.arange(0, lines, self._classes) + classes
                )
                np.add.at(self._tallies.reshape(-1), places.ravel(), 1.0)
                for tile, within, state in self._tiles(batch, rows, dtype, work):
                    _engine.add_classes(tile, within, classes, self._classes, state, self._threads)

    def _fastest_type(self, batch: Batch) -> type[np.generic]:
        if self._takes_codes(batch):
            return np.int16
        pivots = self._state[:, PIVOT]
        if batch.traces.dtype == np.float32 and np.array_equal(plain(pivots, np.float32), pivots):
            return np.float32
        return np.float64

    def _check_lines(self, lines: int) -> None:
        if self._variables not in (0, lines // self._classes):
            raise InputError(
                f"Earlier traces had {self._variables} variables, and these have {lines // self._classes}."
            )

    def _class_counts(self) -> Floats:
        """The traces in each class, as segments × (variables × classes).

        A variable that never varies gets a warning, and it is an error if none varies.
        """
        self._require_traces()
        counts = self._reaching()
        constant = np.flatnonzero(np.count_nonzero(counts[0].reshape(-1, self._classes), axis=1) < 2)
        if len(constant) == self._variables:
            raise InputError(f"The {self._noun} never varies: it is the same in every trace.")
        if len(constant):
            names = ", ".join(map(str, constant))
            warnings.warn(
                f"The {self._noun} never varies for variable {names}: the result there is 0.",
                stacklevel=3,
            )
        return counts


class SNR(_ClassSums):
    """The signal-to-noise ratio of each variable, whose labels are 0 to `classes` − 1, at each sample.

        SNR = Σ n_c (μ_c − μ)² / Σ Σ (x − μ_c)²

    That is the variance of the class means over the mean variance within a class, each class weighted by
    its n_c traces, so empty classes play no part. Pure noise gives about (classes − 1) / traces.
    It is inf where only the classes differ, and 0 where nothing does or no class has 2 traces.
    See Mangard, Oswald and Popp, Power Analysis Attacks (2007).

    Integers are summed exactly while Σx² < 2⁵³ (2³⁵ traces of signed 10-bit codes, 2²¹ of any 16-bit ones),
    so the result does not depend on batches, merging or threads. Beyond that, sums round as float64 does.
    Floats and integers of over 16 bits are summed about the first value seen.

    >>> snr = SNR(256)
    >>> snr.update([[0, 1], [2, 3], [4, 3], [6, 1]], labels=[[7], [7], [9], [9]])
    >>> snr.result().tolist()
    [[4.0, 0.0]]
    """

    def __init__(self, classes: int, *, threads: int | None = None) -> None:
        super().__init__(whole_number(classes, "number of classes", 2, _MOST_CLASSES), "label", threads)

    def update(self, traces: ArrayLike, labels: ArrayLike, lengths: ArrayLike | None = None) -> None:
        """Adds traces × samples, with labels as traces × variables. Samples beyond a length are ignored."""
        self._add(traces, labels, lengths)

    def result(self) -> Floats:
        """Variables × samples."""
        counts = self._class_counts()
        out = self._new_result(self._variables)
        for columns, blocks in self._windows(32 * counts.shape[1]):
            _engine.snr(blocks, counts, out[:, columns], self._threads)
        return out

    def _check_settings(self, other: Self) -> None:
        if other._classes != self._classes:
            raise InputError(f"An SNR of {self._classes} classes cannot merge with one of {other._classes}.")


class CPA(_ClassSums):
    """Correlation power analysis: `table[guess, value]` predicts the leakage for a known value.

        r = (n Σhx − Σh Σx) / √((n Σh² − (Σh)²) (n Σx² − (Σx)²)),   h = table[guess, known value]

    Traces are summed by known value, so adding them costs the same for any number of guesses.
    r is 0 where the sample or the prediction never varies. Its sign is kept: with an integer table, guesses
    whose predictions mirror each other tie exactly in |r|, and only the device's polarity tells them apart.
    See Mangard, Oswald and Popp, Power Analysis Attacks (2007).

    Integers are summed exactly while Σx² < 2⁵³ (2³⁵ traces of signed 10-bit codes, 2²¹ of any 16-bit ones),
    so the result does not depend on batches, merging or threads. Beyond that, sums round as float64 does.
    Floats and integers of over 16 bits are summed about the first value seen.

    >>> weights = [[(guess ^ value).bit_count() for value in range(4)] for guess in range(4)]
    >>> cpa = CPA(weights)
    >>> cpa.update([[10], [20], [0], [10]], values=[[0], [1], [2], [3]])
    >>> cpa.result()[0, :, 0].tolist()
    [0.0, -1.0, 1.0, 0.0]
    """

    def __init__(self, table: ArrayLike, *, threads: int | None = None) -> None:
        array = numbers(table, "table's entries")
        if array.ndim != 2 or not len(array) or not 2 <= array.shape[1] <= _MOST_CLASSES:
            raise InputError(
                f"The table must be guesses × values, with at least 2 values, not {array.shape}."
            )
        reserve(32 * array.size, "The table")
        Batch.of(array, None, "table's entries")
        super().__init__(array.shape[1], "known value", threads)
        # An offset does not change r, so subtract each guess's median prediction to keep the sums small.
        table = array.astype(np.float64)
        middle = np.partition(table, self._classes // 2, axis=1)[:, self._classes // 2]
        self._table = np.ascontiguousarray(table.T - middle)

    def update(self, traces: ArrayLike, values: ArrayLike, lengths: ArrayLike | None = None) -> None:
        """Adds traces × samples, with values as traces × variables. Samples beyond a length are ignored."""
        self._add(traces, values, lengths)

    def result(self) -> Floats:
        """r: variables × guesses × samples."""
        counts, guesses = self._class_counts(), self._table.shape[1]
        by_class = self._tallies.reshape(-1, self._classes)
        reserve(32 * len(by_class) * guesses, f"CPA on traces of {len(self._ends):,} lengths")
        tallies = np.zeros((len(by_class), 2 * guesses))
        for rows in spans(len(by_class), (1 << 28) // self._table.size):
            _engine.tally_table(self._table, by_class[rows], tallies[rows])
        guessed = suffix_sums(tallies.reshape(len(self._ends), -1))
        out = self._new_result(self._variables, guesses)
        for columns, blocks in self._windows(self._variables * guesses * (self._classes + 64)):
            _engine.table_correlations(blocks, self._table, counts, guessed, out[..., columns], self._threads)
        return out

    def _check_settings(self, other: Self) -> None:
        if not np.array_equal(other._table, self._table):
            raise InputError("A CPA merges only with another that has the same table.")
