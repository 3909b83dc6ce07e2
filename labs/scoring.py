"""Scores one answer from 0 to 100. Guessing earns about nothing, and a remark never shows the answer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from montleak.errors import InputError


@dataclass(frozen=True)
class Mark:
    points: int
    remark: str


def _ramp(value: float, nothing: float, full: float) -> int:
    """Points that go linearly from 0 at `nothing` to 100 at `full`."""
    return int(100 * min(1, max(0, (value - nothing) / (full - nothing))))


def _listed(answer: object, count: int, most: int) -> NDArray[np.int64]:
    values = answer if isinstance(answer, list) else []
    if len(values) != count or not all(type(each) is int and 0 <= each <= most for each in values):
        raise InputError(f"The answer must be a list of {count} whole numbers from 0 to {most}.")
    return np.array(values)


def _number(answer: object, bits: int) -> int:
    if type(answer) is not int or not 0 <= answer < 1 << bits:
        raise InputError(f"The answer must be one whole number of at most {bits} bits.")
    return answer


def mark_weights(truth: list[int], answer: object, nothing: float = 0.75, full: float = 0.55) -> Mark:
    """Scores Hamming weights by their mean absolute error. Always guessing 4 is off by 1.1 bits."""
    error = float(np.abs(_listed(answer, len(truth), 8) - truth).mean())
    return Mark(
        _ramp(error, nothing, full), f"The weights are off by {error:.2f} bits on average; aim for {full}."
    )


def mark_labels(truth: list[int], answer: object) -> Mark:
    """Scores labels from 0 to 2 by how many are right. Points start at half of them."""
    right = int((_listed(answer, len(truth), 2) == truth).sum())
    return Mark(_ramp(right, len(truth) / 2, len(truth)), f"{right} of {len(truth)} are right.")


def mark_bits(truth: list[int], answer: object) -> Mark:
    """Scores bits by balanced accuracy, so that always guessing the commoner value earns nothing."""
    bits, guesses = np.array(truth), _listed(answer, len(truth), 1)
    accuracy = float(np.mean([(guesses[bits == bit] == bit).mean() for bit in np.unique(bits)]))
    return Mark(_ramp(accuracy, 0.6, 0.95), f"The balanced accuracy is {accuracy:.0%}; aim for 95%.")


def mark_exponent(truth: int, answer: object) -> Mark:
    """Scores an exponent by its leading right bits, since an attack recovers them from the top."""
    bits = truth.bit_length()
    right = bits - (_number(answer, bits) ^ truth).bit_length()
    return Mark(_ramp(right, 4, bits), f"The top {right} of {bits} bits are right.")


def mark_each_bit(truth: int, answer: object) -> Mark:
    """Scores an exponent whose bits are read one by one, so that an error spoils no other."""
    bits = truth.bit_length()
    right = bits - (_number(answer, bits) ^ truth).bit_count()
    return Mark(_ramp(right, 0.75 * bits, bits), f"{right} of {bits} bits are right.")


def mark_bytes(truth: int, answer: object) -> Mark:
    """Scores a 64-bit number by its right bytes."""
    right = (_number(answer, 64) ^ truth).to_bytes(8, "little").count(0)
    return Mark(_ramp(right, 0, 8), f"{right} of 8 bytes are right.")


def mark_key(truth: list[int], answer: object) -> Mark:
    """Scores a list of key bytes by how many are right."""
    right = int((_listed(answer, len(truth), 255) == truth).sum())
    return Mark(_ramp(right, 0, len(truth)), f"{right} of {len(truth)} bytes are right.")


def mark_sets(truth: list[list[int]], answer: object) -> Mark:
    """Scores sets of byte numbers, each in any order, by how many are wholly right."""
    if not isinstance(answer, list) or [type(row) for row in answer] != [list] * len(truth):
        raise InputError(f"The answer must be a list of {len(truth)} lists of {len(truth[0])} whole numbers.")
    right = sum(set(_listed(row, len(own), 31)) == set(own) for own, row in zip(truth, answer, strict=True))
    return Mark(_ramp(right, 0, len(truth)), f"{right} of {len(truth)} are right.")


def mark_whole_key(truth: int, answer: object) -> Mark:
    """All or nothing, for a key that the student can test."""
    return (
        Mark(100, "The key is right.") if _number(answer, 256) == truth else Mark(0, "That is not the key.")
    )
