"""The t-test's verdicts: false alarms, power, planted leaks, and the faults that other tools have had."""

from dataclasses import replace

import numpy as np
import pytest
from arrays import ArraySource, write_bare_store
from avr import assemble
from scipy import stats
from support import cli, cli_json

from montleak.analysis.accumulators.significance import excess_margin, t_threshold
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import FixedVersusRandom, Random
from montleak.capture.sources.base import Groups
from montleak.capture.sources.simulated import Simulated
from montleak.checks.base import Criteria
from montleak.checks.ttest import sums
from montleak.checks.ttest.verdict import judge_groups
from montleak.evidence.rule import earn
from montleak.leakage_models.profile import parse_profile
from montleak.results.serialise import to_plain
from montleak.targets.catalogue.build import build_target
from montleak.targets.routine import Field, Routine


def judge(traces, groups, lengths=None, **criteria):
    result = judge_groups(ArraySource(traces, groups, lengths), Groups(), Criteria(**criteria)).result
    return to_plain(earn(result, ["data"], witness=None))


def noise(rng, count, samples, sigma=20):
    return np.rint(rng.normal(500, sigma, (count, samples))).astype(np.int16), rng.integers(0, 2, count)


@pytest.mark.parametrize(("samples", "threshold"), [(10**3, 5.731), (10**5, 6.467), (10**7, 7.131)])
def test_threshold_for_many_traces_is_that_of_ding_et_al(samples, threshold):
    assert t_threshold(1e-5, samples, 10**9) == pytest.approx(threshold, abs=1e-3)


def test_threshold_follows_students_t_over_samples_and_orders():
    traces, _ = noise(np.random.default_rng(0), 120, 50)
    found = judge(traces, np.arange(120) % 2, order=3, alpha=0.01)
    assert found["threshold"] == pytest.approx(stats.t.isf((1 - 0.99 ** (1 / 150)) / 2, 118), abs=0.002)
    assert found["max_t_by_order"][0] == pytest.approx(
        np.abs(stats.ttest_ind(traces[::2], traces[1::2], equal_var=False)[0]).max()
    )


@pytest.mark.parametrize(("order", "ragged"), [(1, False), (3, False), (1, True)])
def test_false_alarm_rate_is_alpha(order, ragged):
    rng, trials = np.random.default_rng(order), 300
    alarms = 0
    for _ in range(trials):
        lengths = rng.integers(20, 41, 300) if ragged else None
        alarms += judge(*noise(rng, 300, 40), lengths, order=order, alpha=0.1)["verdict"] == "leak"
    # Order 3 and the untested tail of ragged traces both err on the quiet side.
    assert (16 if (order, ragged) == (1, False) else 8) <= alarms <= 45


def test_false_alarm_rate_on_simulated_firmware():
    target, alarms = build_target("hfips-conditional", bits=64), 0
    for seed in range(60):
        campaign = Campaign(
            "control", target, target.blueprint.operation, Random(), 256, Bench(seed=seed, threads=1)
        )
        alarms += judge_groups(Simulated(campaign), Groups(), Criteria(alpha=0.1)).result.verdict == "leak"
    assert 1 <= alarms <= 13


def test_min_effect_is_found_95_times_in_100():
    rng, found = np.random.default_rng(1), 0
    effect = judge(*noise(rng, 600, 30))["min_effect"]
    for _ in range(200):
        traces, groups = noise(rng, 600, 30, sigma=100)
        traces[groups == 0, 7] += round(100 * effect)
        found += [leak["sample"] for leak in judge(traces, groups)["leaks"]] == [7]
    assert 180 <= found <= 198


def test_each_order_finds_its_own_leak():
    rng = np.random.default_rng(2)
    traces, groups = noise(rng, 20_000, 9)
    count = int((groups == 0).sum())
    traces[groups == 0, 1] += 5
    traces[groups == 0, 4] = rng.normal(500, 25, count).round()
    traces[groups == 0, 7] = (500 + (rng.gamma(4, 1, count) - 4) * 10).round()
    for order in (1, 2, 3):
        leaks = judge(traces, groups, order=order)["leaks"]
        assert {(leak["order"], leak["sample"]) for leak in leaks} == set([(1, 1), (2, 4), (3, 7)][:order])


def test_a_leak_in_one_half_only_is_a_leak_but_not_confirmed():
    traces, groups = noise(np.random.default_rng(3), 2000, 5)
    traces[:1000, 2] += (30 * groups[:1000]).astype(np.int16)
    found = judge(traces, groups)
    assert (found["verdict"], found["confirmed"]) == ("leak", False)


def test_a_long_leak_free_trace_passes_4_5_and_is_no_leak():
    found = judge(*noise(np.random.default_rng(40), 200, 200_000))
    assert found["verdict"] == "no-leak-detected" and found["samples_over_4_5"] > 0


def test_many_traces_with_a_large_mean_are_no_leak():
    rng = np.random.default_rng(5)
    found = judge(rng.normal(3000, 3, (200_000, 4)).astype(np.float32), rng.integers(0, 2, 200_000))
    assert found["verdict"] == "no-leak-detected" and found["max_t"] < 4


def test_blocks_of_samples_give_the_same_verdict(monkeypatch):
    traces, groups = noise(np.random.default_rng(6), 400, 1000)
    traces[groups == 1, 10::300] += 40
    whole = judge(traces, groups, order=2)
    monkeypatch.setattr(sums, "BLOCK_SAMPLES", 128)
    assert judge(traces, groups, order=2) == whole and len(whole["leaks"]) == 4


@pytest.mark.parametrize(("second", "verdict", "t"), [(0, "leak", 1e308), (5, "not-exercised", 0)])
def test_constant_groups(second, verdict, t):
    found = cli_json(
        "tvla", write_bare_store("a.h5", np.int16([[5], [5], [second], [second]]), group=[0, 0, 1, 1])
    )
    assert (found["verdict"], found["max_t"]) == (verdict, t)


def test_few_traces_are_counted_and_are_no_pass():
    traces, _ = noise(np.random.default_rng(7), 20, 3)
    path = write_bare_store("a.h5", traces, group=[0] * 8 + [1] * 12)
    found = cli_json("tvla", path)
    assert (found["verdict"], found["traces"], found["group_counts"]) == ("not-exercised", 20, [8, 12])
    assert "20 traces, in groups of 8 and 12" in cli("tvla", path).stdout


def test_different_lengths_are_a_timing_leak_and_padding_is_no_sample():
    traces, groups = noise(np.random.default_rng(8), 300, 5)
    traces[groups == 0, 4] = 0
    found = cli_json("tvla", write_bare_store("a.h5", traces, group=groups, length=4 + groups))
    assert [leak["kind"] for leak in found["leaks"]] == ["timing"] and found["verdict"] == "leak"
    assert found["max_t"] < 4 and found["lengths"] == {"min": 4, "max": 5}


def test_two_files_are_one_group_each():
    traces, _ = noise(np.random.default_rng(9), 500, 20)
    traces[:130, 13] += 30
    files = write_bare_store("a.h5", traces[:130]), write_bare_store("b.h5", traces[130:].astype(np.float32))
    found, expected = (
        cli_json("tvla", *files, "--window=10:"),
        stats.ttest_ind(traces[:130, 13], traces[130:, 13], equal_var=False)[0],
    )
    assert (found["group_counts"], found["samples"], found["confirmed"]) == ([130, 370], 10, True)
    assert [(leak["sample"], leak["t"], leak["address"]) for leak in found["leaks"]] == [
        (13, pytest.approx(expected), None)
    ]


def test_a_field_whose_value_repeats_makes_the_groups():
    rng = np.random.default_rng(10)
    traces, groups = noise(rng, 300, 3)
    plaintext = rng.integers(0, 256, (300, 16), np.uint8) * groups[:, None].astype(np.uint8)
    found = cli_json("tvla", write_bare_store("a.h5", traces, plaintext=plaintext), "--groups=plaintext")
    assert found["group_counts"] == np.bincount(groups).tolist()
    assert found["verdict"] == "no-leak-detected" and "assumes that the traces line up" in found["summary"]


@pytest.mark.parametrize(
    ("metadata", "flags", "message"),
    [
        ({"group": [0, 1, 1, 1]}, [], "'group 0' has 1 of the traces"),
        ({"group": [0, 0, 1, 2]}, [], "group is 2 in trace 3"),
        ({"group": [0, 0, 1]}, [], "claims 4 traces"),
        ({"label": [0, 0, 1, 1]}, [], "Choose from: label"),
        ({}, [], "one file for each group"),
        ({"text": np.arange(8).reshape(4, 2)}, ["--groups=text"], "No value of text repeats"),
        ({"group": [0, 0, 1, 1]}, ["--window=9:12"], "outside the traces"),
        ({"group": [0, 0, 1, 1]}, ["--window=main"], "START:END"),
        ({"group": [0, 0, 1, 1]}, ["a.h5"], "cannot differ"),
    ],
)
def test_unusable_groups_are_an_error(metadata, flags, message):
    assert (
        message in cli("tvla", write_bare_store("a.h5", np.ones((4, 3)), **metadata), *flags, status=2).stderr
    )


def test_of_two_equal_classifiers_one_leads_by_the_margin_less_often_than_alpha():
    rng, counts, disagreements = np.random.default_rng(12), (750, 250), np.array([60, 25])
    lead = np.mean((2 * rng.binomial(disagreements, 0.5, (100_000, 2)) - disagreements) / counts, axis=1)
    assert 0.001 < np.mean(lead > excess_margin(0.05, counts, disagreements)) < 0.05
    # Being right on all of them is a lead, though it is under 10 points.
    assert np.mean(disagreements / counts) > excess_margin(1e-5, counts, disagreements)


SMEARED = """
[scope]
slope = -6
noise = 1
pulse = [1, 0.9, 0.7, 0.55, 0.41, 0.31, 0.23, 0.17, 0.13, 0.1, 0.07, 0.05]
[sources]
load_distance = 1.3
register_distance = 0.4
store_weight = [0.6, 0.75]
"""
PLANTED = """
    movw r30, r24
    .rept 8\nnop\n.endr
load: ld r20, Z
    .rept 8\nnop\n.endr
store: st Z, r20
    .rept 8\nnop\n.endr
again: ld r21, Z
after: mov r22, r21
    .rept 8\nnop\n.endr
    ret
"""


@pytest.mark.parametrize("device", ["atxmega128d4", "atmega328p"])
@pytest.mark.parametrize("per_cycle", [1, 4])
def test_planted_leaks_are_blamed_on_their_instructions_and_no_others(device, per_cycle):
    firmware, _ = assemble(PLANTED + ".comm montleak_x, 1", device)
    target = replace(build_target("hfips-masked", bits=64, device=device), firmware=firmware)
    routine = Routine("f", ("x",), (Field("x", 1, "secret"),), lambda inputs: {})
    bench = Bench(seed=1, samples_per_cycle=per_cycle, profile=parse_profile(SMEARED, "smeared"))
    campaign = Campaign("planted", target, routine, FixedVersusRandom({"x": b"\xff"}), 4000, bench)
    leaks = judge_groups(Simulated(campaign), Groups(), Criteria()).result.leaks
    assert {leak.address for leak in leaks} == {
        firmware.symbol(name).address for name in ("load", "store", "again", "after")
    }
