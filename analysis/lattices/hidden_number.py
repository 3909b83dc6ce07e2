"""The hidden number problem (Boneh and Venkatesan, CRYPTO 1996).

Find x modulo a prime n, given several hints that each confine factor·x + offset mod n to a short interval.
In ECDSA x is the private key, and the value confined is a signature's nonce, (r/s)·x + h/s.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from montleak.analysis.lattices.reduction import reduced

WASTED_BITS = 0.7  # Of each hint, as measured: LLL does not find the very shortest vector.
_SPARE_BITS = 4
_MOST_HINTS = 72  # In one lattice. A larger one takes seconds, and LLL seldom solves it.
_SHUFFLES = 6


@dataclass(frozen=True)
class Hint:
    """low ≤ (factor·x + offset) mod n < low + width. The interval may wrap around n."""

    factor: int
    offset: int
    low: int
    width: int


def _candidates(hints: Sequence[Hint], n: int, rng: np.random.Generator) -> Iterator[int]:
    """Values of x from one lattice.

    Let e_i = t_i·x + u_i be the distance of hint i's value from the middle of its interval. Without x,
    e_i = a_i·e_0 + b_i mod n. So the lattice holds the short vector (e_0, …, e_(m−1), 1), once each column is
    scaled to make its entry about as large as the others.
    """
    hints = sorted(hints, key=lambda hint: hint.width)
    u = [hint.offset - hint.low - hint.width // 2 for hint in hints]
    inverse = pow(hints[0].factor, -1, n)
    a = [hint.factor * inverse % n for hint in hints]
    b = [(u_i - a_i * u[0]) % n for a_i, u_i in zip(a, u, strict=True)]
    size = 16 * hints[-1].width
    # An entry that is uniform over `size` has the deviation size/√12.
    scales = [size // hint.width for hint in hints] + [size * 2 // 7]
    rows = [[n * (i == j) for j in range(len(scales))] for i in range(1, len(hints))] + [[*a, 0], [*b, 1]]
    rows = [[entry * scale for entry, scale in zip(row, scales, strict=True)] for row in rows]
    # python-flint has no BKZ. Reducing the same rows in another order finds much of what one LLL misses.
    for _ in range(_SHUFFLES):
        rows = reduced(rows)
        for row in rows:
            if abs(row[-1]) == scales[-1]:
                e_0 = row[0] // scales[0] * (row[-1] // scales[-1])
                yield (e_0 - u[0]) * inverse % n
        rows = [rows[i] for i in rng.permutation(len(rows))]


def _enough(hints: Sequence[Hint], n: int) -> Sequence[Hint]:
    """The first hints, as many as a lattice needs; or none, if they tell too little."""
    known = 0.0
    for count, hint in enumerate(hints[:_MOST_HINTS], start=1):
        known += math.log2(n / hint.width) - WASTED_BITS
        if known >= math.log2(n) + _SPARE_BITS or hint.width == 1:
            return hints[:count]
    return []


def hidden_number(
    hints: Sequence[Hint], n: int, confirms: Callable[[int], bool], *, lattices: int = 20
) -> int | None:
    """The x that `confirms` accepts, or None. Give the hints that tell most, and are surest, first.

    One false hint spoils a lattice. So the first lattice takes the first hints, and each later one leaves
    a random share of them out and takes the next ones in their place.

    >>> n, x = 2**61 - 1, 123456789123456789
    >>> factors = [pow(3, 100 + 50 * i, n) for i in range(6)]
    >>> hints = [Hint(t, 0, t * x % n >> 45 << 45, 2**45) for t in factors]
    >>> hidden_number(hints, n, lambda guess: guess == x) == x
    True
    """
    rng = np.random.default_rng(0)
    hints = [hint for hint in hints if hint.factor % n and math.log2(n / hint.width) > WASTED_BITS]
    if not _enough(hints, n):
        return None
    for attempt in range(lattices):
        left_out = rng.random(len(hints)) < (rng.uniform(0.1, 0.6) if attempt else 0)
        # Those left out go last, and return if the others do not suffice.
        chosen = _enough([hints[i] for i in np.argsort(left_out, kind="stable")], n) or _enough(hints, n)
        for x in _candidates(chosen, n, rng):
            # Confirming is dear. A wrong x breaks many hints, and the right one only the false hints.
            if sum(not _holds(hint, x, n) for hint in chosen) <= len(chosen) // 10 and confirms(x):
                return x
    return None


def _holds(hint: Hint, x: int, n: int) -> bool:
    return (hint.factor * x + hint.offset - hint.low) % n < hint.width
