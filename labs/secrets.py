"""Derives each student's secrets from the course secret.

Marking derives them again, so any change here would mark existing handouts wrongly.
"""

import hashlib
import hmac
import unicodedata
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from montleak.errors import InputError
from montleak.targets.routine import to_rows

SHORTEST_SECRET = 12


@dataclass(frozen=True, repr=False)
class Secrets:
    """A key in a tree: course, student, lab, part. A key reveals nothing of its parent or siblings."""

    key: bytes

    @classmethod
    def of_course(cls, secret: str) -> "Secrets":
        """The root key, from the instructor's phrase."""
        if len(secret.strip()) < SHORTEST_SECRET:
            raise InputError(
                f"The course secret needs {SHORTEST_SECRET} characters or more: "
                "a student who guesses it has everyone's answers."
            )
        # Slow on purpose, since a handout lets a student test guesses.
        text = unicodedata.normalize("NFC", secret.strip()).encode(errors="replace")
        return cls(hashlib.pbkdf2_hmac("sha256", text, b"montleak course", 600_000))

    def under(self, name: str) -> "Secrets":
        """The child key with this name."""
        return Secrets(hmac.digest(self.key, name.encode(), "sha256"))

    def numbers(self, purpose: str, count: int, bound: int) -> list[int]:
        """`count` pseudorandom numbers below `bound`, which are always the same for one `purpose`."""
        size = bound.bit_length() // 8 + 9
        data = hashlib.shake_256(self.under(purpose).key).digest(count * size)
        return [int.from_bytes(data[at : at + size], "little") % bound for at in range(0, len(data), size)]

    def number(self, purpose: str, bound: int) -> int:
        return self.numbers(purpose, 1, bound)[0]

    def rows(self, purpose: str, count: int, bound: int) -> NDArray[np.uint8]:
        """`numbers`, each as a row of bytes."""
        return to_rows(self.numbers(purpose, count, bound), -(-(bound - 1).bit_length() // 8))

    def shuffled(self, purpose: str, count: int) -> list[int]:
        """The numbers below `count`, in a pseudorandom order."""
        return [int(at) for at in np.argsort(self.numbers(purpose, count, 2**62))]

    def generator(self, purpose: str) -> np.random.Generator:
        """For disturbing traces. No right answer may come from it, since numpy's streams can change."""
        return np.random.default_rng(self.number(purpose, 2**128))

    @property
    def token(self) -> str:
        """A public name for this key. It cannot be guessed, and reveals no secret."""
        return self.under("token").key[:8].hex()
