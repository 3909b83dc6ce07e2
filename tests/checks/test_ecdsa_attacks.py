"""The attacks on ECDSA: each wins where it should, and loses under noise and against its defence."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli

import montleak
from montleak.attacks.ecdsa.corrections import with_bits_flipped, with_bytes_replaced
from montleak.attacks.ecdsa.leading_bits import surest_interval
from montleak.attacks.ecdsa.timing import TimeModel
from montleak.targets.weierstrass import OPF160, SECP160R1

slow = pytest.mark.slow
KEY = 0x1F3A5C7E9B0D2F4A6C8E0B1D3F5A7C9E2B4D6F80


def attack(kind, check, curve="opf160", **options):
    options = {"seed": 1, "trials": 1, "no_store": True, **options}
    return montleak.evaluate(variant=f"ecdsa-{kind}", curve=curve, check=[check], **options)["checks"][check]


@pytest.mark.parametrize(
    ("kind", "check", "options"),
    [
        ("ladder", "spa", {}),
        pytest.param("ladder", "cpa", {"curve": "secp160r1", "traces": 20}, marks=slow),
        pytest.param("textbook", "cpa", {"traces": 20}, marks=slow),
        pytest.param("textbook", "timing-attack", {"curve": "secp160r1"}, marks=slow),
        pytest.param("textbook", "spa", {"curve": "secp160r1", "samples_per_cycle": 4}, marks=slow),
        pytest.param("ladder", "horizontal", {"curve": "secp160r1"}, marks=slow),
        pytest.param("hardened", "spa", {}, marks=slow),
    ],
)
def test_the_attack_ends_with_the_key(kind, check, options):
    result = attack(kind, check, **options)
    assert (result["verdict"], result["success"], result["confirmed"]) == ("leak", True, True)


@slow
@pytest.mark.parametrize(
    ("kind", "check", "options"),
    [
        ("ladder", "timing-attack", {}),
        ("hardened", "cpa", {"noise": 0}),
        ("textbook", "spa", {"noise": 1000}),
        ("ladder", "spa", {"noise": 1000, "traces": 50}),
        ("ladder", "horizontal", {"noise": 1000}),
        ("ladder", "cpa", {"noise": 1000}),
    ],
)
def test_the_attack_loses_against_its_defence_or_heavy_noise(kind, check, options):
    result = attack(kind, check, **options)
    assert (result["verdict"], result["success"]) == ("inconclusive", False)


@pytest.mark.parametrize("words", [["timing-attack"], ["spa", "--traces", 100]])
def test_a_missing_extra_is_named_before_anything_is_recorded(words, monkeypatch):
    monkeypatch.setitem(sys.modules, "flint", None)
    done = cli("capture", "run", "--variant=ecdsa-ladder", "--curve=opf160", "--check", *words, status=2)
    assert "montleak[lattices]" in done.output and not Path("runs").exists()


def test_a_search_mends_the_doubtful_bits_and_no_others():
    target, places = OPF160.times_generator(KEY), list(range(0, 160, 13))
    assert with_bits_flipped(OPF160, KEY ^ 1 ^ 1 << 13 ^ 1 << 39 ^ 1 << 156, target, places) == KEY
    assert with_bits_flipped(OPF160, (KEY + OPF160.n) ^ 1 << 26, target, places) == KEY
    assert with_bits_flipped(OPF160, KEY ^ 2, target, places) is None


def test_a_search_mends_any_two_bytes():
    target = SECP160R1.times_generator(KEY)
    assert with_bytes_replaced(SECP160R1, KEY ^ 0xA7 ^ 0x31 << 152, target) == KEY
    assert with_bytes_replaced(SECP160R1, KEY ^ 0x010101, target) is None


@pytest.mark.parametrize(("noise", "exact_share"), [(0, (1, 1)), (500, (0.3, 0.95)), (1e6, (0, 0))])
def test_lengths_are_inferred_as_surely_as_the_noise_allows(noise, exact_share):
    draw = random.Random(1)
    nonces = [draw.randrange(OPF160.n) for _ in range(400)]
    cycles = np.array(
        [47_000 * k.bit_length() + 62_000 * k.bit_count() + draw.gauss(0, noise) for k in nonces]
    )
    found = TimeModel.fit(OPF160.n, nonces[:200], cycles[:200]).lengths(cycles[200:])
    right = [least <= k.bit_length() <= most for k, (least, most) in zip(nonces[200:], found, strict=True)]
    assert np.mean(right) >= 0.98
    assert exact_share[0] <= np.mean([least == most for least, most in found]) <= exact_share[1]


def test_leading_bits_are_taken_up_to_the_first_doubtful_one():
    reading = np.array([1000, -9, 9, 9, -9, -9, 9, -9, 0.1, 9, 9, 9])
    risk, interval = surest_interval(reading, 161, OPF160.n)
    assert interval == range(0b10110010 << 153, 0b10110011 << 153)
    assert risk < surest_interval(reading / 4, 161, OPF160.n)[0]
