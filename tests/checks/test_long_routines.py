"""What is done differently for a long routine must give what the plain way gives."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import own
import pytest
from arrays import ArraySource
from scipy import stats

import montleak
from montleak import _engine
from montleak.capture import budget
from montleak.capture.backends import activity, long_runs
from montleak.capture.backends.simulator import NO_ADDRESS
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Chosen, FixedVersusRandom
from montleak.capture.sources.base import Groups
from montleak.capture.sources.simulated import Simulated
from montleak.capture.time_base import Sampling
from montleak.checks.base import Criteria
from montleak.checks.ttest import scan, sums
from montleak.errors import FirmwareFault
from montleak.leakage_models.profile import load_profile
from montleak.locating import write_back
from montleak.targets.user.load import load_target

AVR, ARM = 'device = "atmega328p"', 'device = "cortex-m3"'
ROUNDS = """
volatile uint8_t x = key[0];
for (uint16_t i = 0; i < {}; i++) x = x * key[1] + text[i & 3];
out[0] = x;
"""
RAGGED = ROUNDS.format("24 + (text[0] & 15)")


def campaign_of(statements, count=300, top=AVR, plan=None, **bench):
    target = load_target(own.body(statements, top=top))
    bench = Bench(seed=1, **{"threads": 1, **bench})
    if top == ARM:
        bench = replace(bench, profile=load_profile("arm", "arm"))
    return Campaign("test", target, target.blueprint.operation, plan or FixedVersusRandom(), count, bench)


def as_arrays(source):
    everything = range(source.count)
    block, metadata = source.read(everything), source.metadata(everything)
    arrays = ArraySource(block.traces, metadata["group"], block.lengths)
    arrays.columns["cycles"], arrays.profile, arrays.time_base = (
        metadata["cycles"],
        source.profile,
        source.time_base,
    )
    return arrays


def scans(source, parts, criteria):
    found = scan.scan_parts(source, parts, Groups(), criteria)
    return [replace(each, peaks=each.peaks.tolist()) for each in found]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sums, "BLOCK_SAMPLES", 100)


@pytest.fixture
def always_long(monkeypatch):
    monkeypatch.setattr(long_runs, "LONG_CYCLES", 0)


@pytest.mark.parametrize(
    ("order", "free", "top", "bench"),
    [
        (1, 1 << 40, AVR, {}),
        (1, 0, AVR, {"threads": 2, "samples_per_cycle": 4, "decimate": 3, "window": "50:2000"}),
        (1, 2 * sums._MACHINE_BYTES, ARM, {"threads": 2}),
        (2, 1 << 40, AVR, {"threads": 3}),
        (3, 0, AVR, {}),
    ],
)
def test_a_sweep_gives_the_scan_of_stored_traces(order, free, top, bench, small_blocks, monkeypatch):
    monkeypatch.setattr(sums, "free_memory", lambda: free)
    source = Simulated(campaign_of(RAGGED, 530, top, **bench))
    parts, criteria = [range(270), range(270, 530)], Criteria(order, threads=source.campaign.bench.threads)
    expected = scans(as_arrays(source), parts, criteria)
    monkeypatch.delattr(Simulated, "feed")
    monkeypatch.delattr(Simulated, "read")
    assert scans(source, parts, criteria) == expected
    assert all(each.peaks and 200 < each.tested <= each.samples for each in expected)


def test_swept_sums_give_scipys_statistics(small_blocks, simd_path):
    source = Simulated(campaign_of(RAGGED))
    arrays, found = as_arrays(source), []
    block_sums = sums.BlockSums(source, [range(7, 290)], slice(None), Groups(), Criteria())
    block_sums.each("", lambda block, number, summed: found.append(summed))
    values = np.where(np.arange(arrays.width()) < arrays.columns["length"][:, None], arrays.traces, np.nan)
    groups = [values[7:290][arrays.columns["group"][7:290] == side] for side in (0, 1)]
    counts = np.array([(~np.isnan(each)).sum(axis=0) for each in groups])
    enough = counts.min(axis=0) >= 2
    groups = [each[:, enough] for each in groups]
    counts, means = counts[:, enough], np.array([np.nanmean(each, axis=0) for each in groups])
    spreads = np.array([np.nanstd(each, axis=0, ddof=1) for each in groups])
    first, second = zip(means, spreads, counts, strict=True)
    t = stats.ttest_ind_from_stats(*first, *second, equal_var=False).statistic
    for name, expected in {"counts": counts, "means": means, "variances": spreads**2, "t": [t]}.items():
        ours = np.hstack([getattr(each, name) for each in found])
        np.testing.assert_allclose(ours[:, enough], expected, rtol=1e-9, atol=1e-9)
    assert len(np.unique(counts[1])) > 3


def test_the_worst_peaks_are_kept_whatever_block_they_are_in(small_blocks, monkeypatch):
    source = Simulated(campaign_of(ROUNDS.format(40)))
    (every,) = scans(source, [range(300)], Criteria())
    monkeypatch.setattr(scan, "MOST_PEAKS", 7)
    (few,) = scans(source, [range(300)], Criteria())
    assert len(every.peaks) > 30 and few.peaks == every.peaks[:7]


@pytest.mark.parametrize("top", [AVR, ARM])
def test_a_remembered_path_has_the_address_of_every_cycle(top, always_long):
    campaign = campaign_of(RAGGED + "for (x = 0; x < 9; x++) if (key[x & 3] >> x & 1) out[1] += x;", top=top)
    simulator, inputs = campaign.simulator, campaign.inputs(range(6))
    cycles = np.random.default_rng(0).permutation(simulator.run(inputs).cycles.max() + 9)
    for row in simulator.call.pack(inputs):
        expected = np.full(len(cycles), NO_ADDRESS)
        known = simulator.program.addresses(row.tobytes(), 0, len(cycles))
        expected[: len(known)] = known
        assert (simulator.addresses_at(row[None], cycles[None])[0] == expected[cycles]).all()


BALANCED = {
    AVR: 'asm volatile("cpi %0, 1\\n breq 1f\\n nop\\n rjmp 2f\\n 1: nop\\n nop\\n 2:" :: "d"(key[0]));',
    ARM: 'asm volatile("cmp %0, 1\\n beq 1f\\n nop\\n b 2f\\n 1: b 2f\\n nop\\n 2:" :: "l"(key[0]) : "cc");',
}


@pytest.mark.parametrize("top", [AVR, ARM])
@pytest.mark.parametrize("others", [0, 1, _engine.LANES])
def test_a_balanced_branch_is_found_though_each_machine_keeps_in_step(top, others, always_long):
    keys = np.zeros((2 * _engine.LANES, 4), np.uint8)
    keys[len(keys) - others :] = 1
    campaign = campaign_of(ROUNDS.format(3) + BALANCED[top], len(keys), top, Chosen({"key": keys}))
    assert np.ptp(campaign.simulator.run(campaign.inputs(range(len(keys)))).cycles) == 0
    assert (campaign.timeline().divergence is not None) == bool(others)


def test_a_runaway_names_its_input_among_remembered_ones(always_long):
    keys = np.array([[1] * 4, [2] * 4, [7] * 4], np.uint8)
    campaign = campaign_of(
        "while (*(volatile uint8_t *)key == 7);", 3, plan=Chosen({"key": keys}), max_cycles=999
    )
    campaign.simulator.run(campaign.inputs(range(2)))
    with pytest.raises(FirmwareFault, match="key = 07070707"):
        campaign.simulator.run(campaign.inputs(range(3)))


@pytest.mark.parametrize("top", [AVR, ARM])
@pytest.mark.parametrize("own_cycles", [False, True])
def test_glimpses_are_those_cycles_of_the_whole_recording(top, own_cycles):
    campaign = campaign_of(RAGGED + "{" + ROUNDS.format(400) + "}", top=top)
    simulator, profile = campaign.simulator, campaign.bench.profile
    rows, rng = simulator.call.pack(campaign.inputs(range(150))), np.random.default_rng(1)
    width = campaign.usual_cycles
    cycles = np.array([[width - 30, 5, width // 2, width // 2, width // 2 + 200, width // 5]])
    cycles = cycles + rng.integers(0, 20, (len(rows) if own_cycles else 1, 6))
    choices = [{name: (1.0,)} for name in ("register_distance", "load_weight", "flags_distance")]
    choices.append({"data_bus_distance": (1.0,)})
    found = activity.counted_at(simulator, rows, choices, profile.bit_weights, cycles)
    slope = 16 / simulator.firmware.device.architecture.word_bytes
    for sources, glimpsed in zip(choices, found, strict=True):
        bare = replace(
            activity._BARE, sources=sources, bit_weights=profile.bit_weights, slope=slope, rest=1024
        )
        whole = activity.noise_free(simulator, rows, bare, Sampling(limit=width))
        assert (glimpsed == np.take_along_axis(whole, cycles, axis=1)).all()
    assert len(np.unique(found)) > 4


def test_peaks_that_are_not_examined_follow_the_first_at_their_instructions(monkeypatch):
    monkeypatch.setattr(write_back, "_MOST_EXAMINED", 4)
    now, before = np.array([8, 8, 8, 6, 8, 6, 6, 8]), np.array([6, 6, 6, 4, 2, 4, 4, 6])
    late = np.full(8, long_runs.LONG_CYCLES + 1)
    assert write_back._stand_ins(late, [now, before], np.ones(8, int)).tolist() == [0, 1, 0, 3, 4, 3, 3, 0]
    assert write_back._stand_ins(late - 1, [now, before], np.ones(8, int)).tolist() == list(range(8))


def test_a_long_routine_gives_the_same_results_stored_or_not():
    file = own.body(ROUNDS.format(14_000), top=AVR)
    options = {"traces": 256, "window": "270000:271000"}
    unstored = own.check(file, "tvla", **options)
    assert unstored == own.check(file, "tvla", no_store=False, threads=1, **options)
    assert unstored["cycles"]["min"] > long_runs.LONG_CYCLES and unstored["leaks"][0]["cause"]


def test_a_run_stores_much_only_if_the_number_of_traces_is_given(monkeypatch):
    file = own.body(ROUNDS.format(3), top=AVR)
    monkeypatch.setattr(budget, "MUCH_DISK", 1000)
    unasked = montleak.evaluate(target=file, check=["tvla"], seed=1, out="unasked")
    asked = montleak.evaluate(target=file, check=["tvla"], seed=1, out="asked", traces=2000)
    assert unasked["checks"] == asked["checks"]
    assert Path("asked/tvla.h5").exists() and not list(Path("unasked").glob("*.h5"))
    (warning,) = set(unasked["warnings"]) - set(asked["warnings"])
    assert "--traces 2000" in warning and unasked["settings"]["no_store"]


@pytest.mark.parametrize("turns", [1000, 55_000])
def test_a_latch_is_blamed_however_long_it_has_been_idle(turns):
    """The store clears the data bus, so only the latch of the last byte read joins the two shares."""
    wait = f"ldi r26, lo8({turns}); ldi r27, hi8({turns}); 1: nop; sbiw r26, 1; brne 1b"
    file = own.masked(f"movw r30, r24; ld r18, Z; movw r26, r22; st X, r1; {wait}; ldd r20, Z+1; nop; nop")
    leak = own.check(file, "tvla", profile="strict", traces=600)["leaks"][0]
    assert leak["instruction"] == "ldd r20, Z+1" and "latch" in leak["cause"]
