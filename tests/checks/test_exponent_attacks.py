"""Each attack on an exponent, where it must succeed and where it must fail."""

import json
from pathlib import Path

import h5py
import pytest
from support import cli, cli_json

import montleak
from montleak.attacks.exponent import timing
from montleak.capture.backends import simulator
from montleak.capture.sources import base as source

PRIME = 2**64 - 59


def attack(check, ending, **options):
    options = {"modulus": PRIME, "exponent_bits": 32, "seed": 1, "threads": 1, "out": "run", **options}
    return montleak.evaluate(f"exp-{ending}", check=[check], **options)["checks"][check]


def assert_breaks(check, ending, **options):
    entry = attack(check, ending, **options)
    with h5py.File(f"run/{check}.h5") as store:
        secret = store["metadata/exponent"][0].tobytes().hex()
    assert (entry["verdict"], entry["recovered"]) == ("leak", secret)
    assert entry["success"] and entry["confirmed"] and entry["trials"] == 5
    assert entry["traces_needed"] <= entry["traces"] and entry["success_rate"][-1]["rate"] >= 0.8
    figures = json.loads(Path("run/figures.json").read_text())["checks"][check]
    assert len(figures) == 2 and figures[0]["kind"] == "success"
    return entry


def assert_fails(check, ending, **options):
    entry = attack(check, ending, **options)
    assert (entry["verdict"], entry["success"], entry["traces_needed"]) == ("inconclusive", False, None)
    assert not entry["confirmed"] and not any(each["rate"] for each in entry["success_rate"])
    return entry


def test_timing_gives_a_64_bit_exponent_at_the_default_size():
    assert assert_breaks("timing-attack", "conditional", modulus=None, exponent_bits=None)["traces"] == 4000


def test_timing_finds_exponents_with_leading_zeros_in_a_narrow_beam(monkeypatch):
    """A long exponent needs many traces, which leave room for few guesses."""
    monkeypatch.setattr(timing, "_WIDEST", 2)
    entry = attack("timing-attack", "conditional", exponent_bits=48, traces=1000, trials=8)
    assert entry["success_rate"][-1]["rate"] == 1


@pytest.mark.parametrize("schedule", ["always", "ladder", "window"])
def test_a_regular_schedule_does_not_stop_the_timing_attack(schedule):
    assert_breaks("timing-attack", "conditional", schedule=schedule, traces=1000)


@pytest.mark.parametrize(
    ("ending", "blind"),
    [
        *((ending, None) for ending in ("dummy", "masked", "walter", "hachez")),
        *(("conditional", blind) for blind in ("base", "exponent")),
    ],
)
def test_timing_fails(ending, blind):
    assert_fails("timing-attack", ending, blind=blind, traces=500)


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("conditional", {}),
        ("dummy", {"samples_per_cycle": 4}),
        ("masked", {"blind": "base,exponent"}),
        ("walter", {}),
        ("hachez", {"device": "atmega328p"}),
    ],
)
@pytest.mark.sweep
def test_one_trace_shows_square_and_multiply(ending, options):
    entry = assert_breaks("spa", ending, **options)
    assert (entry["method"], entry["traces"], entry["accuracy"]) == ("sequence", 1, 1)
    if "blind" not in options:
        assert entry["operations"] == 2 + 32 + int(entry["recovered"], 16).bit_count()
    assert entry["subtraction_accuracy"] == (None if ending in ("walter", "hachez") else 1)


@pytest.mark.parametrize(
    ("ending", "schedule", "blind", "method"),
    [
        ("dummy", "always", None, "subtractions"),
        ("conditional", "window", None, "subtractions"),
        ("masked", "ladder", "exponent", "subtractions"),
        ("conditional", "always", "base", "subtraction-statistics"),
        ("masked", "ladder", "base", "subtraction-statistics"),
    ],
)
@pytest.mark.sweep
def test_subtractions_give_a_regular_schedule_away(ending, schedule, blind, method):
    entry = assert_breaks("spa", ending, schedule=schedule, blind=blind)
    assert entry["method"] == method and entry["subtraction_accuracy"] > 0.99


@pytest.mark.parametrize(("ending", "schedule"), [("walter", "always"), ("hachez", "ladder")])
def test_spa_fails_on_a_regular_schedule_with_no_subtraction(ending, schedule):
    assert assert_fails("spa", ending, schedule=schedule)["operations"] == 2 + 2 * 32


def test_both_blindings_stop_spa_although_it_reads_the_subtractions():
    entry = assert_fails("spa", "dummy", schedule="ladder", blind="base,exponent", traces=50)
    assert entry["subtraction_accuracy"] > 0.99


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("conditional", {}),
        ("dummy", {"schedule": "always"}),
        ("masked", {"schedule": "ladder", "profile": "hamming-distance"}),
        ("walter", {"schedule": "window"}),
        ("hachez", {"noise": 4}),
    ],
)
@pytest.mark.sweep
def test_cpa_breaks_every_unblinded_ending(ending, options):
    assert_breaks("cpa", ending, **options)


@pytest.mark.parametrize("blind", ["base", "exponent"])
@pytest.mark.sweep
def test_either_blinding_stops_cpa(blind):
    assert_fails("cpa", "masked", blind=blind)


@pytest.mark.parametrize(
    ("ending", "schedule"), [("conditional", "square-multiply"), ("walter", "ladder"), ("hachez", "window")]
)
@pytest.mark.sweep
def test_exponent_blinding_does_not_stop_horizontal_correlation(ending, schedule):
    assert assert_breaks("horizontal", ending, schedule=schedule, blind="exponent")["traces"] == 1


@pytest.mark.parametrize(
    ("ending", "schedule", "method"),
    [
        ("conditional", "ladder", "operands"),
        ("hachez", "window", "masks"),
        pytest.param("masked", "always", "masks", marks=pytest.mark.slow),
    ],
)
def test_both_blindings_do_not_stop_one_trace_of_a_regular_schedule(ending, schedule, method):
    options = {"schedule": schedule, "blind": "base,exponent", "modulus": None}
    assert assert_breaks("horizontal", ending, **options)["method"] == method


@pytest.mark.parametrize("schedule", ["ladder", pytest.param("window", marks=pytest.mark.slow)])
def test_masks_and_operands_are_lost_in_heavy_noise(schedule):
    assert_fails("horizontal", "masked", schedule=schedule, blind="base", noise=100)


@pytest.mark.parametrize("options", [{"blind": "base"}, {"noise": 100}, {"decimate": 5000}])
def test_horizontal_correlation_fails(options):
    assert_fails("horizontal", "conditional", **options)


@pytest.mark.parametrize("check", ["spa", "horizontal"])
@pytest.mark.sweep
def test_small_pieces_and_no_store_change_nothing(check, monkeypatch):
    whole = attack(check, "conditional")
    for module in simulator, source:
        monkeypatch.setattr(module, "PIECE_SAMPLES", 20_000)
    assert attack(check, "conditional", out="stored") == whole
    assert attack(check, "conditional", out="live", no_store=True) == whole


def test_guessing_a_tiny_exponent_is_no_leak():
    entry = attack("cpa", "masked", blind="base", exponent_bits=4)
    assert entry["success_rate"][-1]["rate"] > 0 and entry["verdict"] == "inconclusive"


def test_a_window_leaves_the_attacks_unexercised():
    assert attack("spa", "masked", window="0:500")["verdict"] == "not-exercised"


def test_a_product_has_no_exponent_to_attack():
    results = cli_json("capture", "run", "--variant", "hfips-masked", "--check", "horizontal,timing-attack")
    assert [entry["verdict"] for entry in results["checks"].values()] == ["not-applicable"] * 2


@pytest.mark.slow
def test_a_default_run_names_its_window_and_its_command_repeats_it():
    first = cli_json("capture", "run", "--variant", "exp-masked", "--bits", 64, "--check", "timing,tvla,spa")
    checks = first["checks"]
    assert (checks["tvla"]["window"], checks["tvla"]["traces"]) == ("0:50000", 2000)
    assert "0:50000" in checks["tvla"]["summary"] and checks["timing"]["verdict"] == "leak"
    assert cli_json(*first["command"].split())["checks"] == checks


def test_a_derived_field_cannot_be_fixed():
    words = ["capture", "record", "--variant", "exp-masked", "--bits", 64, "--blind", "base", "--traces", 2]
    assert "unblinder" in cli(*words, "--fix", "unblinder=" + "01" * 8, "--out", "a.h5", status=2).output
