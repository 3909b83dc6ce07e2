"""Corrects a nearly right guess of a scalar whose multiple of G is known, by meeting in the middle.

If (guess + a + b)·G is the target, then (guess + a)·G = target − b·G. So two lists of m changes each cover
m² corrections, at the cost of 2m additions of points.
"""

from collections.abc import Mapping, Sequence

from montleak.targets.weierstrass import Curve, Point

_Reached = Mapping[Point, int]
"""Points, each with the change of the scalar that leads to it."""


def _meeting(guess: int, forward: _Reached, backward: _Reached, n: int) -> int | None:
    """`forward` starts from guess·G, and `backward` from the target."""
    return next(((guess + forward[met] - backward[met]) % n for met in forward if met in backward), None)


def _subset_sums(curve: Curve, start: Point, changes: Sequence[int]) -> _Reached:
    reached = {start: 0}
    for change in changes:
        step = curve.times_generator(change)
        reached |= {curve.add(point, step): total + change for point, total in reached.items()}
    return reached


def with_bits_flipped(curve: Curve, guess: int, target: Point, places: Sequence[int]) -> int | None:
    """The scalar modulo n, if it differs from the guess only in some of those bits."""
    if (start := curve.times_generator(guess)) == target:
        return guess % curve.n
    changes = [(guess ^ 1 << place) - guess for place in places]
    forward = _subset_sums(curve, start, changes[::2])
    backward = _subset_sums(curve, target, [-each for each in changes[1::2]])
    return _meeting(guess, forward, backward, curve.n)


def _byte_changes(curve: Curve, start: Point, guess: int, sign: int) -> _Reached:
    """`start`, plus or minus the multiple of G by which each other value of each byte changes the guess."""
    reached = {}
    for shift in range(0, curve.n.bit_length(), 8):
        unit, byte = sign << shift, guess >> shift & 0xFF
        point, step = curve.add(start, curve.times_generator(-byte * unit)), curve.times_generator(unit)
        for value in range(256):
            reached[point] = (value - byte) * unit
            point = curve.add(point, step)
    return reached


def with_bytes_replaced(curve: Curve, guess: int, target: Point) -> int | None:
    """The scalar, if it differs from the guess in two bytes at most."""
    forward = _byte_changes(curve, curve.times_generator(guess), guess, 1)
    return _meeting(guess, forward, _byte_changes(curve, target, guess, -1), curve.n)
