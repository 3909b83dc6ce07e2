"""The curves of the ECDSA variants, and their arithmetic in Python's integers.

It is the reference for the firmware and a tool of the attacks. It is not constant-time.
"""

from dataclasses import dataclass
from functools import cache, lru_cache

from montleak.errors import unknown

Point = tuple[int, int] | None
"""Affine coordinates. None is the point at infinity."""


@dataclass(frozen=True)
class Curve:
    """y² = x³ − 3x + b modulo the prime p. Its points form a group of prime order n."""

    name: str
    p: int
    b: int
    n: int
    generator: tuple[int, int]

    def add(self, first: Point, second: Point) -> Point:
        if first is None or second is None:
            return first or second
        (x1, y1), (x2, y2), p = first, second, self.p
        if x1 != x2:
            slope = (y2 - y1) * pow(x2 - x1, -1, p) % p
        elif y1 == y2:
            slope = 3 * (x1 * x1 - 1) * pow(2 * y1, -1, p) % p
        else:
            return None
        x3 = (slope * slope - x1 - x2) % p
        return x3, (slope * (x1 - x3) - y1) % p

    def times(self, scalar: int, point: Point) -> Point:
        total = None
        for bit in f"{scalar % self.n:b}":
            total = self.add(self.add(total, total), point if bit == "1" else None)
        return total

    def times_generator(self, scalar: int) -> Point:
        return _times_generator(self, scalar % self.n)

    def sign(self, digest: int, key: int, nonce: int) -> tuple[int, int]:
        """r and s, as in FIPS 186. A nonce of 0 gives (0, 0), which no verifier accepts."""
        if (point := self.times_generator(nonce)) is None:
            return 0, 0
        r = point[0] % self.n
        return r, (digest + r * key) * pow(nonce, -1, self.n) % self.n


@cache
def _byte_multiples(curve: Curve) -> list[list[Point]]:
    """Row i holds j·256^i·G for each byte j."""
    rows: list[list[Point]] = []
    unit: Point = curve.generator
    for _ in range(0, curve.n.bit_length(), 8):
        row: list[Point] = [None]
        for _ in range(256):
            row.append(curve.add(row[-1], unit))
        unit = row.pop()
        rows.append(row)
    return rows


@lru_cache(maxsize=1 << 14)  # A campaign's inputs are drawn again for every pass over it.
def _times_generator(curve: Curve, scalar: int) -> Point:
    total, rows = None, _byte_multiples(curve)
    for row, byte in zip(rows, scalar.to_bytes(len(rows), "little"), strict=True):
        total = curve.add(total, row[byte])
    return total


P256 = Curve(
    "p256",
    p=2**256 - 2**224 + 2**192 + 2**96 - 1,
    b=0x5AC635D8AA3A93E7B3EBBD55769886BC651D06B0CC53B0F63BCE3C3E27D2604B,
    n=0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551,
    generator=(
        0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
        0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
    ),
)
SECP160R1 = Curve(
    "secp160r1",
    p=2**160 - 2**31 - 1,
    b=0x1C97BEFC54BD7A8B65ACF89F81D4D4ADC565FA45,
    n=0x100000000000000000001F4C8F927AED3CA752257,
    generator=(0x4A96B5688EF573284664698968C38BB913CBFC82, 0x23A628553168947D59DCC912042351377AC5FB32),
)
OPF160 = Curve(
    "opf160",
    p=0xFF9C * 2**144 + 1,
    b=42,
    n=0xFF9BFFFFFFFFFFFFFFFEA033A00D599ED04B6E65,
    generator=(4, 0x18844F8DC837F6E5F26802B035D9EAA66B417C24),
)
"""For teaching only: the smallest b that gives a prime order over this optimal prime field."""
_CURVES = {curve.name: curve for curve in (SECP160R1, P256, OPF160)}


def find_curve(name: object) -> Curve:
    if (curve := _CURVES.get(str(name).strip().lower())) is None:
        raise unknown("curve", str(name), _CURVES)
    return curve
