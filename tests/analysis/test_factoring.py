import random

import pytest

from montleak.analysis.keys.bisection import Bisection
from montleak.analysis.lattices.coppersmith import factor_near, reach
from montleak.targets.catalogue.moduli import is_probable_prime


def prime(draw, bits):
    while not is_probable_prime(candidate := draw.getrandbits(bits) | 1 << bits - 1 | 1):
        pass
    return candidate


@pytest.mark.parametrize("bits", [64, 256, pytest.param(1024, marks=pytest.mark.slow)])
def test_either_factor_is_found_from_anywhere_within_reach(bits):
    draw = random.Random(bits)
    for _ in range(2):
        p, q = prime(draw, bits), prime(draw, bits)
        bound = reach(n := p * q)
        assert 0.47 * bits - 4 < bound.bit_length() < bits / 2
        assert [factor_near(n, each) for each in (p - bound, q + bound)] == [p, q]
        assert factor_near(n, p + (1 << 6 * bits // 10)) is None


@pytest.mark.parametrize(("wrong", "most"), [(0.001, 215), (0.1, 480)])
def test_bisection_outweighs_wrong_answers(wrong, most):
    """A channel that is wrong a tenth of the time carries 0.53 bits, so 200 bits take some 380 answers."""
    draw, odds = random.Random(1), {0.001: 6.9, 0.1: 2.2}[wrong]
    threshold, search = draw.getrandbits(300), Bisection(0, 1 << 300)
    for _ in range(most):
        value = search.quantile(0.5)
        search.tell(value, odds if (value >= threshold) ^ (draw.random() < wrong) else -odds)
    assert abs(search.quantile(0.5) - threshold) < 1 << 100
