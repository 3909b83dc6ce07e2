"""The hidden number problem, on hints made from a known number."""

import random
import sys

import pytest

from montleak.analysis.lattices.hidden_number import Hint, hidden_number
from montleak.analysis.lattices.reduction import require_flint
from montleak.errors import SetupError

N = 0xFF9BFFFFFFFFFFFFFFFEA033A00D599ED04B6E65
X = 0x1F3A5C7E9B0D2F4A6C8E0B1D3F5A7C9E2B4D6F80


def hints_of(known_bits, seed=1):
    """For each number of bits, a hint that gives so many leading bits of a random value."""
    rng, hints = random.Random(seed), []
    for bits in known_bits:
        factor, value, width = rng.randrange(1, N), rng.randrange(N), 1 << (160 - bits)
        hints.append(Hint(factor, (value - factor * X) % N, value - value % width, width))
    return hints


def solved(hints, **options):
    return hidden_number(hints, N, lambda x: x == X, **options)


@pytest.mark.parametrize(
    "known_bits", [[8] * 23, [6] * 32, [4] * 52, [160], [100, 70], [20, 12, 9] + [7] * 8 + [5] * 20]
)
def test_enough_leading_bits_give_the_number(known_bits):
    assert solved(hints_of(known_bits)) == X


def test_too_few_bits_give_nothing():
    assert solved(hints_of([8] * 19)) is None
    assert solved([]) is None


def test_false_hints_are_left_out_by_search():
    hints = hints_of([8] * 60)
    for wrong in (3, 11):
        hints[wrong] = Hint(hints[wrong].factor, hints[wrong].offset + N // 3, hints[wrong].low, 1 << 152)
    assert solved(hints, lattices=1) is None
    assert solved(hints, lattices=40) == X


def test_an_interval_may_wrap_around_the_modulus():
    hints = [
        Hint(h.factor, h.offset - h.low - h.width // 2, N - h.width // 2, h.width) for h in hints_of([8] * 24)
    ]
    assert solved(hints) == X


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "flint", None)
    with pytest.raises(SetupError, match=r"pip install 'montleak\[lattices\]'"):
        require_flint("The attack")
