"""X25519 on Python's integers, after RFC 7748, and the decisions of its ladder."""

from collections.abc import Sequence

P = 2**255 - 19
A24 = 121665
"""(A − 2) / 4, for the curve v² = u³ + A·u² + u."""
BASE_POINT = 9
SCALAR_BITS = 255

CURVE_ORDER = 8 * (2**252 + 27742317777372353535851937790883648493)
TWIST_ORDER = 2 * (P + 1) - CURVE_ORDER


def clamp(scalar: int) -> int:
    return scalar & (2**255 - 8) | 2**254


def _decode(u: int) -> int:
    """The top bit is ignored, and a number from P up is accepted."""
    return u % 2**255 % P


def x25519(scalar: int, u: int) -> int:
    x1 = _decode(u)
    x2, z2, x3, z3 = 1, 0, x1, 1
    for swap in swaps(clamp(scalar), SCALAR_BITS):
        if swap:
            x2, z2, x3, z3 = x3, z3, x2, z2
        a, b = x2 + z2, x2 - z2
        aa, bb, da, cb = a * a % P, b * b % P, (x3 - z3) * a % P, (x3 + z3) * b % P
        x3, z3 = (da + cb) ** 2 % P, x1 * (da - cb) ** 2 % P
        x2, z2 = aa * bb % P, (aa - bb) * (aa + A24 * (aa - bb)) % P
    return x2 * pow(z2, -1, P) % P if z2 else 0


def group_order(u: int) -> int:
    """Of the group that u lies in: the curve if u³ + A·u² + u is a square, and otherwise its twist."""
    x = _decode(u)
    return TWIST_ORDER if pow(x * ((x + 1) ** 2 + 4 * A24 * x), P // 2, P) == P - 1 else CURVE_ORDER


def swaps(multiplier: int, steps: int) -> list[int]:
    """The decision of each step, from the top bit down: step t swaps if bits t and t + 1 differ."""
    return [(multiplier ^ multiplier >> 1) >> at & 1 for at in reversed(range(steps))]


def multiplier_of(decisions: Sequence[int]) -> int:
    """Undoes `swaps`. One wrong decision inverts every lower bit."""
    multiplier = 0
    for swap in decisions:
        multiplier = multiplier << 1 | multiplier & 1 ^ swap
    return multiplier
