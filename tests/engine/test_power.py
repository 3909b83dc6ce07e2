"""The power model: each source against Python's own bit counts, the noise, and reproducibility."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from avr import assemble, power, random_program, random_state, zero_state
from scipy import stats

from montleak import _engine
from montleak.capture.backends import simulator as simulator_module
from montleak.capture.backends.simulator import Noise, Simulator
from montleak.capture.time_base import Sampling
from montleak.errors import FirmwareFault, InputError
from montleak.leakage_models.profile import STREAM_SOURCES, load_profile, parse_profile

REST = 2048


def profile(sources="load_weight = 1", noise=0, slope=1, scope="", top=""):
    text = f"{top}\n[scope]\nslope = {slope}\nrest = {REST}\nadc_bits = 12\nnoise = {noise}\n{scope}"
    return parse_profile(f"{text}\n[sources]\n{sources}", "test")


def weight(values):
    return np.unpackbits(np.asarray(values, np.uint8)[:, None], axis=1).sum(axis=1).astype(int)


def activity(body, chosen, state, device="atmega128", sampling=None):
    return power(Simulator(*assemble(f"{body}\nret", device), profile=chosen), state, sampling) - REST


@pytest.mark.parametrize(
    ("source", "body", "cycle", "expected"),
    [
        ("register_weight", "add r2, r3", 0, lambda r, m: weight(r[2] + r[3])),
        ("register_distance", "mov r2, r3", 0, lambda r, m: weight(r[2] ^ r[3])),
        (
            "register_weight",
            "mul r2, r3",
            1,
            lambda r, m: weight(r[2] * r[3]) + weight(r[2] * (r[3] + 0.0) // 256),
        ),
        ("alu_weight", "cp r2, r3", 0, lambda r, m: weight(r[2]) + weight(r[3])),
        ("alu_distance", "cp r2, r3\ncp r4, r5", 1, lambda r, m: weight(r[2] ^ r[4]) + weight(r[3] ^ r[5])),
        ("multiplier_weight", "mul r2, r3", 0, lambda r, m: weight(r[2]) + weight(r[3])),
        ("multiplier_distance", "mul r2, r3\nmul r4, r3", 2, lambda r, m: weight(r[2] ^ r[4])),
        ("flags_distance", "out 0x3f, r2\nout 0x3f, r3", 1, lambda r, m: weight(r[2] ^ r[3])),
        ("load_weight", "lds r2, page", 1, lambda r, m: weight(m[0])),
        ("load_distance", "lds r2, page", 1, lambda r, m: weight(m[0] ^ r[2])),
        ("store_weight", "sts page, r2", 1, lambda r, m: weight(r[2])),
        ("store_distance", "sts page, r2", 1, lambda r, m: weight(m[0] ^ r[2])),
        (
            "store_distance",
            "ldi r31, hi8(page)\nst Z, r2",
            2,
            lambda r, m: weight(m[r[30], range(200)] ^ r[2]),
        ),
        ("data_bus_distance", "lds r2, page\nnop\nsts page, r3", 4, lambda r, m: weight(m[0] ^ r[3])),
        ("data_bus_distance", "push r2\nout 0x1b, r3\npop r2", 2, lambda r, m: weight(r[2] ^ r[3])),
        (
            "result_distance",
            "mov r2, r3\nlds r9, page\ncp r4, r5",
            3,
            lambda r, m: weight(r[3] ^ (r[4] - r[5])),
        ),
        (
            "result_distance",
            "movw r2, r4\nmovw r6, r8",
            1,
            lambda r, m: weight(r[4] ^ r[8]) + weight(r[5] ^ r[9]),
        ),
        ("read_port_distance", "push r2\nsbrc r3, 0\nnop\npop r2", 2, lambda r, m: weight(r[2] ^ r[3])),
        ("read_port_distance", "add r2, r3\nmov r4, r5", 1, lambda r, m: weight(r[3] ^ r[5])),
        ("flash_weight", "ldi r30, 1\nldi r31, 0\nlpm", 4, lambda r, m: weight([0x94] * 200)),
    ],
)
def test_each_source_counts_its_bits_in_its_cycle(source, body, cycle, expected):
    state = random_state(200)
    traces = activity(body, profile(f"{source} = 1"), state)
    assert np.array_equal(traces[:, cycle], expected(state["registers"].T, state["page"].T))
    if source != "data_bus_distance":  # `ret` uses the bus too.
        assert not traces[:, cycle + 1 :].any()


def test_the_buses_carry_each_lanes_own_address_and_byte():
    state = random_state(200)
    r, m = state["registers"].T, state["page"].T
    body = "ldi r27, hi8(page)\nldi r31, hi8(page)\nld r2, X\nst X, r3\nld r4, Z\nlpm r5, Z"
    first, second = m[r[26], range(200)], np.where(r[26] == r[30], r[3], m[r[30], range(200)])
    address, data, latch = (
        activity(body, profile(f"{source}_distance = 1"), state)
        for source in ("address_bus", "data_bus", "memory_latch")
    )
    assert not address[:, 3:6].any() and np.array_equal(address[:, 6], weight(r[26] ^ r[30]))
    assert np.array_equal(data[:, 7], weight(r[3] ^ second))
    assert np.array_equal(latch[:, 7], weight(first ^ second))
    assert data[:, 10].any() and not address[:, 7:11].any()


def test_a_profile_names_what_it_leaves_out():
    strict = load_profile("strict")
    assert set(strict.sources) == set(_engine.SOURCES) and strict.left_out == ()
    assert load_profile("cw303").left_out[:2] == ("the data bus", "the address bus")
    for name in set(_engine.SOURCES) - set(STREAM_SOURCES):
        assert len(profile(f"{name} = 1").left_out) == len(replace(strict, sources={}).left_out) - 1
    assert replace(strict, sources={**strict.sources, "data_bus_distance": (0, 0)}).left_out == (
        "the data bus",
    )


def test_pattern_and_fetch_follow_each_lanes_own_path():
    chosen = profile("load_weight = 1\nfetch_distance = 1\n[pattern]\nbrbs = [40, 50]\nmul = [20, 30]")
    state = zero_state(2)
    state["sreg"][1] = 2
    # The opcodes are 0xf009, 0x0000, 0x9c00, and 0x9508 for `ret`.
    traces = activity("breq 1f\nnop\n1: mul r0, r0", chosen, state)
    assert traces[:, :4].tolist() == [[40 + 6, 0 + 4, 20 + 3, 30], [40 + 6, 50, 20 + 3, 30]]


def test_time_never_disappears():
    assert activity("nop\neor r0, r1", profile(), zero_state()).shape == (1, 2 + 4)


def test_bit_weights_spread_and_pulse():
    chosen = profile(
        "store_weight = [1, 0.5]",
        slope=-64,
        scope="pulse = [1, 0.75, 0.5, 0.5, 0.25]",
        top="bit_weights = [0, 1, 1, 1, 1, 1, 1, 2]",
    )
    state = zero_state(2)
    state["registers"][:, 2] = [0x01, 0x80]
    traces = activity("sts page, r2", chosen, state, sampling=Sampling(samples_per_cycle=4))
    assert not traces[0].any()
    expected = np.convolve([0, 0, 0, 0, 1, 0, 0, 0, 0.5], [1, 0.75, 0.5, 0.5, 0.25]) * 2 * -64
    assert traces[1].tolist() == [*expected, *[0] * 11]


def test_the_adc_clips():
    state = zero_state()
    state["page"][:] = 0xFF
    assert [activity("lds r2, page", profile(slope=slope), state)[0, 1] + REST for slope in (999, -999)] == [
        4095,
        0,
    ]


@pytest.fixture(scope="module")
def noise():
    """33 million values, in standard deviations."""
    body = "ldi r24, 0\nldi r25, 16\n1: sbiw r24, 1\nbrne 1b"
    return activity(body, profile(noise=1, slope=256), zero_state(2048))[:, :16384].astype(np.float32) / 256


def test_noise_is_gaussian_far_into_its_tails(noise):
    steps = np.bincount((noise * 256).astype(np.int16).ravel() + REST, minlength=4096)
    starts = np.array([-8, -4.5, *np.arange(-4, 4.1, 0.25), 4.5]) * 256
    edges = np.array([-np.inf, *(starts[1:] - 0.5) / 256, np.inf])
    expected = np.diff(stats.norm.cdf(edges)) * noise.size
    found = np.add.reduceat(steps, starts.astype(int) + REST)
    assert np.abs((found - expected) / np.sqrt(expected)).max() < 4.5
    assert stats.poisson(2 * stats.norm.sf(5) * noise.size).cdf((np.abs(noise) > 5).sum()) == pytest.approx(
        0.5, abs=0.499
    )


@pytest.mark.parametrize("transform", [lambda x: x, lambda x: (x * x - 1) / np.float32(2**0.5)])
def test_noise_is_independent_between_traces_and_cycles(noise, transform):
    values = transform(noise)
    for table in (values[:512], values[:, :512].T):
        z = (table @ table.T)[np.triu_indices(512, 1)] / np.sqrt(table.shape[1])
        assert np.abs(z).max() < 6.5
        assert z.std() == pytest.approx(1, abs=0.02)
    corners = values[::2, ::4] * values[1::2, ::4] * values[::2, 2::4] * values[1::2, 2::4]
    assert abs(corners.mean()) * np.sqrt(corners.size) < 5


def test_noise_is_added_once_a_cycle_before_the_pulse():
    pulse = np.array([1, 0.9, 0.7, 0.55, 0.4, 0.3, 0.2, 0.15])
    chosen = profile(noise=2, slope=50, scope=f"pulse = {pulse.tolist()}")
    traces = activity("ldi r24, 200\n1: dec r24\nbrne 1b", chosen, zero_state(512), sampling=Sampling(4))
    for apart in (0, 1, 4, 8):
        expected = 100**2 * pulse[apart:] @ pulse[: 8 - apart] / 4
        found = np.mean(traces[:, apart:].astype(float) * traces[:, : traces.shape[1] - apart])
        assert found == pytest.approx(expected, abs=100)


def everything():
    sources = "\n".join(
        f"{name} = {0.6 if name in STREAM_SOURCES else [0.7, 0.2, 0, 0.3]}" for name in _engine.SOURCES
    )
    return profile(
        f"{sources}\n[pattern]\nbrbs = [3, 9]\ncpse = [1, 5, 7]", 1, 9, "pulse = [1, 0.9, 0.7, 0.5, 0.4, 0.2]"
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_trace_depends_on_neither_batch_window_threads_nor_simd_path(seed, simd_path, monkeypatch):
    firmware, call = assemble(random_program(seed), "atxmega128d4")
    state, sampling = random_state(150), Sampling(4)
    simulator = Simulator(firmware, call, threads=2, profile=everything())
    ours = power(simulator, state, sampling)
    _engine.choose_simd("portable")
    assert np.array_equal(ours, power(Simulator(firmware, call, profile=everything()), state, sampling))
    _engine.choose_simd(simd_path)
    for row in (0, 77, 149):
        alone = power(simulator, {name: rows[row : row + 1] for name, rows in state.items()}, sampling, row)[
            0
        ]
        assert np.array_equal(np.pad(alone, (0, ours.shape[1] - len(alone))), ours[row])
    for offset, step, limit in [(1, 1, 5), (163, 1, 70), (41, 7, 9), (2, 50, 1000)]:
        part = power(simulator, state, Sampling(4, offset, step, limit))
        assert np.array_equal(part, ours[:, offset::step][:, :limit])
    monkeypatch.setattr(simulator_module, "PIECE_SAMPLES", 150 * 237)
    assert np.array_equal(power(simulator, state, sampling), ours)


def with_repeats(seed):
    """Group 0 has one input 300 times and another 20 times, among a random group 1."""
    state, groups = random_state(470, seed), np.random.default_rng(seed).permutation(np.arange(470) >= 320)
    for rows in state.values():
        rows[~groups] = np.repeat(rows[:2], [300, 20], axis=0)
    return state, groups.astype(np.uint8)


@pytest.mark.parametrize(
    ("order", "threads", "coupling", "sampling"),
    [
        (1, 1, None, Sampling()),
        (3, 2, None, Sampling(4, 163, 1, 700)),
        (2, 1, None, Sampling(2, 41, 7, 9)),
        (1, 2, (200.0, 1.0, 5.0), Sampling(4, 2, 50)),
        (1, 1, None, Sampling(1, 1 << 20)),
    ],
)
def test_summing_traces_as_they_are_made_equals_summing_stored_ones(
    order, threads, coupling, sampling, simd_path
):
    chosen = replace(everything(), coupling=coupling)
    simulator = Simulator(*assemble(random_program(order)), threads=threads, profile=chosen)
    (state, groups), noise = with_repeats(order), Noise((1, 2), 77)
    expected, (traces,) = simulator.record(state, sampling, noise)
    direct, stored = _engine.PowerSums(order), _engine.PowerSums(order)
    found = simulator.accumulate(state, sampling, noise, groups, direct)
    lengths = sampling.lengths(expected.cycles).astype(np.uint64)
    stored.add(np.ascontiguousarray(traces), lengths, groups, 1)
    assert direct.__getnewargs__() == stored.__getnewargs__()
    assert np.array_equal(found.cycles, expected.cycles)
    assert all(np.array_equal(found.outputs[name], rows) for name, rows in expected.outputs.items())


@pytest.mark.parametrize("group", [0, 1])
def test_a_runaway_loop_names_its_own_input_while_traces_are_summed(group):
    simulator = Simulator(*assemble("1: sbrc r0, 0\nrjmp 1b\nret"), max_cycles=500, profile=profile())
    state, groups = with_repeats(0)
    first = state["registers"][groups == group][0]
    state["registers"][:, 0] = (state["registers"] == first).all(axis=1)
    named = state["registers"][groups == group][0].tobytes().hex()
    with pytest.raises(FirmwareFault, match=f"registers = {named[:16]}"):
        simulator.accumulate(state, Sampling(), Noise((1, 2), 0), groups, _engine.PowerSums(1))


def test_lanes_that_drift_far_apart_stay_right():
    body = "mov r25, r2\n1: add r3, r4\nsbiw r24, 1\nbrcc 1b\n"
    body += "ldi r25, 40\n2: adc r5, r3\nsbiw r24, 1\nbrne 2b\nret"
    simulator, state = Simulator(*assemble(body), profile=everything()), random_state(6)
    state["registers"][:, 2] = [0, 255, 3, 100, 101, 200]
    together = power(simulator, state)
    for row in range(6):
        alone = power(simulator, {name: rows[row : row + 1] for name, rows in state.items()}, None, row)[0]
        assert np.array_equal(alone, together[row, : len(alone)])


def test_what_a_seed_gives_changes_only_with_the_revision():
    """Runs resume only under the same revision. If this digest must change, raise `REVISION` too."""
    body = "add r2, r3\nsbrc r2, 0\nmul r2, r4\nsts page, r0\nlds r5, page + 1\nret"
    state = {
        name: _engine.draw((3, 4), 5, 40, b"\xf0" * rows.shape[1]) for name, rows in zero_state().items()
    }
    chosen = replace(
        profile("register_distance = 0.4\nstore_weight = [0.6, 0.75]\nalu_weight = 0.1", 1, 9),
        pulse=(1, 0.5, 0, 0, 0.3),
    )
    traces = power(Simulator(*assemble(body, "atxmega128d4"), profile=chosen), state, Sampling(4))
    assert (_engine.SIMULATOR_REVISION, hashlib.sha256(traces.tobytes()).hexdigest()[:16]) == (
        1,
        "e1e7bdd074b639a5",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[scope]\nslope = 1\nnoise = 1\n[sources]\nload_wieght = 1",
            "load_wieght.*Did you mean sources.load_weight",
        ),
        ("[scope]\nnoise = 1\n[sources]\nload_weight = 1", "scope.slope is missing"),
        ("[scope]\nslope = 1\nnoise = nan\n[sources]\nload_weight = 1", "scope.noise must be a number"),
        ("[scope]\nslope = 0\nnoise = 1\n[sources]\nload_weight = 1", "scope.slope must not be 0"),
        ("[scope]\nslope = 1\nnoise = 1\n[sources]\nfetch_distance = 1", "depends on data"),
        ("bit_weights = [1, 2]\n[scope]\nslope = 1\nnoise = 1", "bit_weights must be a list of 8"),
        ("slope = = 1", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_profile_names_the_key(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml.*{message}"):
        load_profile("mine.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_profile_as_windows_saves_it(encoding, tmp_path):
    text = "# 50 µs\n" + load_profile("hamming-weight").text
    (tmp_path / "mine.toml").write_text(text, encoding, newline="\r\n")
    assert load_profile("mine.toml").text == text
