"""Most keys here have 128 or 256 bits, which takes the same code as real sizes and far less time."""

import numpy as np
import pytest

import montleak
from montleak.attacks.chosen import Oracle
from montleak.attacks.exponent.digit_readings import corrected
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import OneSecret
from montleak.capture.rig import Rig
from montleak.targets.catalogue import rsa
from montleak.targets.catalogue.build import build_target
from montleak.targets.routine import to_ints, to_rows

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_keys(monkeypatch, tmp_path):
    monkeypatch.setattr(rsa, "FEWEST_BITS", 128)
    monkeypatch.chdir(tmp_path)


def attack(check, ending, **options):
    options = {"bits": 128, "seed": 1, "threads": 1, "trials": 2, "out": "run", **options}
    return montleak.evaluate(variant=f"rsa-crt-{ending}", check=[check], **options)["checks"][check]


def assert_breaks(check, ending, **options):
    entry = attack(check, ending, **options)
    assert (entry["verdict"], entry["confirmed"], entry["success_rate"][-1]["rate"]) == ("leak", True, 1)
    with montleak.open_traces(f"run/{check}.h5") as victim:
        n, ciphertext, message = (to_ints(victim.fields[name])[0] for name in ("n", "ciphertext", "result"))
    assert pow(ciphertext, int(entry["private_exponent"], 16), n) == message
    return entry


def assert_holds(check, ending, **options):
    entry = attack(check, ending, **options)
    assert (entry["verdict"], entry["recovered"], entry["success_rate"][-1]["rate"]) == (
        "inconclusive",
        None,
        0,
    )
    return entry


def test_schindler_factors_the_textbook_variant():
    assert 50 < assert_breaks("timing-attack", "conditional", bits=256)["median_traces"] < 200


@slow
def test_schindler_gets_through_exponent_blinding_on_a_regular_schedule():
    assert_breaks("timing-attack", "conditional", bits=256, schedule="always", blind="exponent")


@pytest.mark.parametrize(
    ("ending", "options"),
    [("conditional", {"blind": "base"}), pytest.param("masked", {"schedule": "square-multiply"}, marks=slow)],
)
def test_schindler_loses_to_base_blinding_and_to_constant_time(ending, options):
    assert assert_holds("timing-attack", ending, **options)["separation"] < 0.4


def test_an_attack_that_runs_out_of_traces_guesses_nothing():
    assert "was not asked" not in assert_holds("timing-attack", "conditional", bits=256, traces=70)["summary"]


@pytest.mark.parametrize("ending", ["conditional", pytest.param("masked", marks=slow)])
def test_novak_needs_a_trace_for_each_bit_of_half_a_prime(ending):
    assert 30 < assert_breaks("spa", ending, schedule="window")["median_traces"] < 45


@pytest.mark.parametrize("options", [{"blind": "base"}, pytest.param({"noise": 300}, marks=slow)])
def test_novak_loses_to_base_blinding_and_to_noise(options):
    assert assert_holds("spa", "masked", **options)["separation"] < 0.6


@pytest.mark.parametrize(
    ("ending", "blind"), [("conditional", "base,exponent"), pytest.param("walter", "none", marks=slow)]
)
def test_one_trace_of_square_and_multiply_gives_the_key(ending, blind):
    assert assert_breaks("spa", ending, schedule="square-multiply", blind=blind)["traces"] == 1


@pytest.mark.parametrize(
    ("ending", "schedule"),
    [
        ("masked", "window"),
        pytest.param("conditional", "window", marks=slow),
        pytest.param("conditional", "always", marks=slow),
        pytest.param("hachez", "ladder", marks=slow),
    ],
)
def test_the_masks_in_one_trace_give_the_key_under_both_blindings(ending, schedule):
    assert_breaks("horizontal", ending, bits=256, schedule=schedule, blind="base,exponent")


@pytest.mark.parametrize(("check", "ending"), [("spa", "conditional"), ("horizontal", "masked")])
def test_reading_the_exponent_loses_under_heavy_noise(check, ending):
    assert_holds(check, ending, noise=300, trials=1)


def test_wrong_digits_are_corrected_by_their_scores():
    draw = np.random.default_rng(1)
    digits = draw.integers(16, size=128)
    scores = draw.normal(size=(128, 16)) + 4.2 * np.eye(16)[digits]
    assert (scores.argmax(axis=1) != digits).sum() >= 2
    assert digits.tolist() in corrected(scores, 4096)


def test_the_oracle_shows_no_secret_and_counts_what_is_asked():
    target, rig = build_target("rsa-crt-masked", bits=128), Rig()
    victim = Campaign("victim", target, target.blueprint.operation, OneSecret(), 1, Bench(seed=1, threads=1))
    oracle, seen = Oracle(rig, victim, rig.open(victim), 3, lambda _: None), []

    def low_byte(traces):
        seen.extend(traces.metadata(range(traces.count)))
        return traces.metadata(range(traces.count), ["result", "p"])["result"][:, 0]

    (n,) = to_ints(oracle.fields["n"])
    ask = oracle.offer({"ciphertext": to_rows((pow(m, 65537, n) for m in range(10)), 16)}, low_byte)
    assert (ask(7), oracle.left, ask(4), oracle.left) == (7, 1, 4, 0)
    assert {*seen, *oracle.fields} == {"ciphertext", "n", "result", "cycles", "length"}


@slow
def test_a_board_runs_only_the_inputs_that_are_asked_for(tmp_path):
    entry = assert_breaks("timing-attack", "conditional", bits=256, backend="dry-run", trials=1)
    assert len(list(tmp_path.glob("run/*-query-*.h5"))) == entry["median_traces"] - 1
