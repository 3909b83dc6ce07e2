"""Validates the arrays given to an accumulator, and cuts them into pieces for the engine."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montleak._resources import require_memory
from montleak.errors import InputError

Floats = NDArray[np.float64]

LARGEST = 1e40
"""The largest magnitude accepted, so that sums of sixth powers stay finite. It covers float32."""

PIECE_BYTES = 1 << 25
"""The most that is copied at once when a batch must be converted to another type."""

_WORTH_CHECKING = 1 << 24


def whole_number(value: int, name: str, low: int, high: int) -> int:
    """`value` as an int from `low` to `high`. The error calls it `name`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = low - 1
    if not low <= number <= high:
        raise InputError(f"The {name} must be a whole number from {low} to {high:,}, not {value!r}.")
    return number


def reserve(size: int, purpose: str) -> None:
    """Raises an error if `size` bytes would not fit in memory. Small sizes are not worth checking."""
    if size >= _WORTH_CHECKING:
        require_memory(size, purpose, "Work on a window of the samples at a time.")


def numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    """`values` as an array of integers or floats. The error calls it `name`."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {name} must be a rectangular array of numbers.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {name} must be integers or floats, not {array.dtype}.")
    return array


def indices(values: ArrayLike, name: str, rows: int, end: int, *, columns: bool = False) -> NDArray[Any]:
    """Validates labels or lengths: a whole number below `end` for each of `rows` traces.

    With `columns` each trace may have several, and the result has two axes.
    """
    array = numbers(values, f"{name}s")
    if array.ndim not in ((1, 2) if columns else (1,)) or len(array) != rows or 0 in array.shape[1:]:
        raise InputError(
            f"There are {rows:,} traces, so the {name}s need shape "
            f"({rows}, {'variables' if columns else ''}), not {array.shape}.".replace(", )", ",)")
        )
    exact = array.astype(np.float64) if array.dtype.kind == "f" else array
    if array.size and (array.dtype.kind == "f" or int(array.min()) < 0 or int(array.max()) >= end):
        wrong = np.argwhere(~((exact >= 0) & (exact < float(end)) & (exact == np.floor(exact))))
        if len(wrong):
            raise InputError(
                f"Trace {wrong[0, 0]} has {name} {array[tuple(wrong[0])]}; "
                f"a {name} is a whole number from 0 to {end - 1}."
            )
    return array[:, None] if columns and array.ndim == 1 else array


def plain(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    """The array as the engine reads it: row-major, aligned and in the machine's byte order."""
    with np.errstate(over="ignore", invalid="ignore"):  # Padding may hold anything.
        array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


@dataclass(frozen=True)
class Batch:
    """Validated traces × samples. `low` and `high` bound every sample that is not padding."""

    traces: NDArray[Any]
    lengths: NDArray[np.uint64]
    low: float
    high: float

    @classmethod
    def of(
        cls, traces: ArrayLike, lengths: ArrayLike | None, name: str = "traces", *, scan_singles: bool = True
    ) -> "Batch":
        """Without `scan_singles` float32 is not read, and the caller must notice what is not finite."""
        array = numbers(traces, name)
        if array.ndim != 2:
            raise InputError(
                f"The {name} must have two axes, with a row for each trace, not shape {array.shape}."
            )
        rows, samples = array.shape
        if lengths is None:
            ends = np.full(rows, samples, np.uint64)
        else:
            ends = plain(indices(lengths, "length", rows, samples + 1), np.uint64)
        if array.dtype.kind != "f" and np.can_cast(array.dtype, np.int16):
            return cls(array, ends, -(1 << 15), (1 << 15) - 1)
        if array.dtype == np.float32 and not scan_singles:
            return cls(array, ends, -LARGEST, LARGEST)
        return cls(array, ends, *extremes(array, ends, name))

    @property
    def rows(self) -> int:
        return len(self.traces)

    @property
    def samples(self) -> int:
        return int(self.traces.shape[1])

    def dtype(self, limit: int) -> type[np.generic]:
        """The type to hand to the engine: an integer type if all magnitudes are below `limit`."""
        if self.traces.dtype.kind == "f" or max(-self.low, self.high) >= limit:
            return np.float64
        return np.int16 if self.low >= -(1 << 15) and self.high < 1 << 15 else np.int64

    def pieces(
        self, dtype: type[np.generic], most: int, offset: int = 0
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Yields (rows, those traces − `offset` as `dtype`), about `most` values at a time."""
        flags = self.traces.flags
        if offset or not (self.traces.dtype == dtype and flags.c_contiguous and flags.aligned):
            most = min(most, PIECE_BYTES // np.dtype(dtype).itemsize)
        for rows in spans(self.rows, most // max(self.samples, 1)):
            piece = plain(self.traces[rows], dtype)
            # Both the conversion and the subtraction wrap round, so the difference is right if it fits.
            yield rows, piece - np.array(offset).astype(dtype) if offset else piece


def spans(total: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover range(total)."""
    step = max(step, 1)
    return (slice(start, min(start + step, total)) for start in range(0, total, step))


def extremes(array: NDArray[Any], lengths: NDArray[np.uint64], name: str) -> tuple[float, float]:
    """The lowest and the highest of 0 and the samples. A sample that is not finite is an error."""
    low = high = 0.0
    samples = array.shape[1]
    for rows in spans(len(array) if samples else 0, (1 << 18) // max(samples, 1)):
        piece = array[rows]
        if lengths[rows].min() < samples:
            piece = np.where(np.arange(samples) < lengths[rows, None].astype(np.int64), piece, 0)
        least, most = float(piece.min()), float(piece.max())
        if not -LARGEST <= least <= most <= LARGEST:
            with np.errstate(over="ignore"):
                row, column = np.argwhere(~(np.abs(piece.astype(np.float64)) <= LARGEST))[0]
            raise InputError(
                f"The {name} hold {piece[row, column]} in row {rows.start + row}, column {column}. "
                f"Values must be finite, and at most {LARGEST:g} in size."
            )
        low, high = min(low, least), max(high, most)
    return low, high


def widened(array: NDArray[Any], samples: int) -> NDArray[Any]:
    """The array with its last axis padded with zeros to `samples`."""
    if array.shape[-1] >= samples:
        return array
    wider = np.zeros((*array.shape[:-1], samples), array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider


def quotient(top: Floats, bottom: NDArray[Any]) -> Floats:
    """top / bottom, and 0 where the bottom is not positive."""
    out = np.zeros(np.broadcast_shapes(top.shape, bottom.shape))
    np.divide(top, bottom, out=out, where=bottom > 0)
    return out
