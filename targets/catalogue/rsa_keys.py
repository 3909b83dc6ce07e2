"""RSA keys: valid ones drawn from a seed, and what key loading works out from the two primes."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.errors import InputError
from montleak.targets.catalogue.moduli import is_probable_prime
from montleak.targets.routine import Rows, to_rows

PUBLIC_EXPONENT = 65537
_POOL = 32
"""A prime costs as much as simulating a trace or more, so a campaign pairs so many up into 496 keys."""


@lru_cache(maxsize=1024)
def _is_usable(number: int) -> bool:
    return number % PUBLIC_EXPONENT != 1 and is_probable_prime(number)


@lru_cache(maxsize=1024)
def _prime(random_key: tuple[int, int], number: int, bits: int) -> int:
    """Its top two bits are set, so that the product of any two has its full length."""
    draws = (hashlib.shake_256(repr((random_key, number, each)).encode()) for each in count())
    candidates = (int.from_bytes(each.digest(bits // 8)) | 3 << bits - 2 | 1 for each in draws)
    return next(filter(_is_usable, candidates))


def draw_primes(size: int, random_key: tuple[int, int], traces: range, groups: NDArray[np.uint8]) -> Rows:
    """p > q of `size` bytes. Group 0 has one key of its own, and group 1 a random pair from the pool."""
    picks = _engine.draw(
        random_key, traces.start, len(traces), (_POOL * (_POOL - 1) - 1).to_bytes(2, "little")
    )
    keys = []
    for pick, group in zip(picks.view("<u2")[:, 0].tolist(), groups, strict=True):
        step, first = divmod(pick, _POOL)
        numbers = (first, (first + 1 + step) % _POOL) if group else (_POOL, _POOL + 1)
        keys.append(sorted(_prime(random_key, each, 8 * size) for each in numbers))
    return {"p": to_rows((p for _, p in keys), size), "q": to_rows((q for q, _ in keys), size)}


@dataclass(frozen=True)
class PrivateKey:
    p: int
    q: int

    @classmethod
    def checked(cls, p: int, q: int, bits: int) -> "PrivateKey":
        """Primes that a user may have given, each of `bits` bits."""
        for name, prime in ("p", p), ("q", q):
            if prime.bit_length() != bits or not _is_usable(prime):
                raise InputError(
                    f"{name} must be a prime of {bits} bits, with {name} − 1 no multiple of "
                    f"{PUBLIC_EXPONENT}. Its bytes are in memory order, least significant first."
                )
        if p <= q:
            raise InputError("p must be the larger prime. Give both p and q, and swap them if need be.")
        return cls(p, q)

    @property
    def n(self) -> int:
        return self.p * self.q

    @property
    def dp(self) -> int:
        return pow(PUBLIC_EXPONENT, -1, self.p - 1)

    @property
    def dq(self) -> int:
        return pow(PUBLIC_EXPONENT, -1, self.q - 1)

    def decrypt(self, ciphertext: int) -> int:
        """RSADP of RFC 8017, section 5.1.2."""
        m_p, m_q = pow(ciphertext, self.dp, self.p), pow(ciphertext, self.dq, self.q)
        return m_q + (m_p - m_q) * pow(self.q, -1, self.p) % self.p * self.q
