"""Factors n = p·q from a little over the top half of p (Coppersmith, Journal of Cryptology, 1997).

Let p = a + x₀ and f(x) = a + x. Each of the polynomials

    n^(m−i) · f^i  (i < m)      and      x^j · f^m  (j ≤ m)

is a multiple of p^m at x₀. Lattice reduction finds a combination of them that is smaller than p^m for every
|x| ≤ X, so x₀ is its root over the integers (Howgrave-Graham's form of the method).
"""

from math import comb, isqrt

from montleak.analysis.lattices.reduction import reduced

_M = 8
"""A larger m reaches nearer to the limit X = n^¼, and takes longer."""
_SPARE_BITS = 2
"""LLL finds a short row, not the shortest, and p may be somewhat below √n."""


def reach(n: int) -> int:
    """The X up to which `factor_near` works, for primes of equal length: about n^0.235.

    The lattice has 2m + 1 rows and the determinant n^(m(m+1)/2) · X^(m(2m+1)), which must stay below
    p^(m(2m+1)).
    """
    return isqrt(n) >> n.bit_length() * (_M + 1) // (4 * _M + 2) + _SPARE_BITS


def factor_near(n: int, estimate: int) -> int | None:
    """A factor of n within `reach(n)` of the estimate, or None.

    >>> p, q = 2**127 - 1, 3**80
    >>> factor_near(p * q, p - 2**55) == p
    True
    """
    bound, size = reach(n), 2 * _M + 1

    def row(power: int, shift: int) -> list[int]:
        """x^shift · f^power · n^(m − power), with x scaled by X."""
        terms = [comb(power, at) * estimate ** (power - at) * n ** (_M - power) for at in range(power + 1)]
        padded = [0] * shift + terms + [0] * (size - 1 - shift - power)
        return [term * bound**at for at, term in enumerate(padded)]

    shortest = reduced([*(row(i, 0) for i in range(_M)), *(row(_M, j) for j in range(_M + 1))])[0]
    from flint import fmpz_poly

    roots = fmpz_poly([term // bound**at for at, term in enumerate(shortest)]).roots()
    candidates = (estimate + int(root) for root, _ in roots)
    return next((each for each in candidates if 1 < each < n and n % each == 0), None)
