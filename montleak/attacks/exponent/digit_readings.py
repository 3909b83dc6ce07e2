"""From scores of each digit's values to the exponents that they may spell."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat, zip_longest

import numpy as np
from numpy.typing import NDArray

from montleak.analysis.keys.enumeration import likeliest_keys
from montleak.results.figures import Figure, Series

Scores = NDArray[np.floating]
"""Digits × values. The highest in a row is read as that digit's value."""
_DOUBTFUL, _EFFORT = 48, 1 << 38


def most_corrections(modulus_bits: int, exponent_bits: int) -> int:
    """As many as can be tried in a few seconds, since each takes a modular power."""
    return min(1 << 12, _EFFORT // (modulus_bits**2 * exponent_bits) + 16)


def _leads(scores: Scores) -> NDArray[np.floating]:
    return np.diff(np.sort(scores)[:, -2:])[:, 0]


def corrected(scores: Scores, most: int) -> Iterator[list[int]]:
    """The digits as they were read, and then `most` with the least sure ones changed, the likeliest first."""
    digits, doubtful = scores.argmax(axis=1), np.argsort(_leads(scores), kind="stable")[:_DOUBTFUL]
    yield digits.tolist()
    for values in chain.from_iterable(likeliest_keys(scores[doubtful].astype(float), most)):
        digits[doubtful] = values
        yield digits.tolist()


def candidates(readings: Sequence[Scores], corrigible: int, most: int) -> Iterator[tuple[int, list[int]]]:
    """A reading's index, and digits. Each comes as it is, and then corrections to the first few, in turn."""
    searches = [zip(repeat(index), corrected(each, most)) for index, each in enumerate(readings)]
    yield from map(next, searches)
    yield from filter(None, chain.from_iterable(zip_longest(*searches[:corrigible])))


def leads_figure(scores: Scores) -> Figure:
    series = Series("digit as read", list(range(len(scores))), _leads(scores).astype(float).round(2).tolist())
    return Figure(
        "digits",
        "Each digit's lead over its runner-up",
        "digit, from the first that the device takes",
        "score",
        [series],
        "Digits that one trace shows clearly stand well above zero. Those near it are tried both ways.",
        style="points",
        levels={"no lead": 0},
    )
