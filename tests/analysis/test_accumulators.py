"""What all four accumulators promise, each against a two-pass float64 reference."""

import doctest
import os
import pickle
import signal
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from montleak import _engine, _resources
from montleak.analysis import CPA, SNR, Correlation, TTest
from montleak.analysis.accumulators import batch as _batch
from montleak.analysis.accumulators import blocked_sums as _sums
from montleak.errors import InputError, SetupError

TABLE = np.random.default_rng(0).integers(0, 9, (7, 5))


def preprocessed(x, order):
    centred = x - x.mean(axis=0)
    return (x, centred**2, (centred / x.std(axis=0)) ** 3)[order - 1]


def t_reference(x, groups):
    sides = [[preprocessed(x[groups == g], order) for g in (0, 1)] for order in (1, 2, 3)]
    return np.array([stats.ttest_ind(a, b, equal_var=False).statistic for a, b in sides])


def snr_reference(x, labels):
    def of(column):
        means = np.array([x[column == label].mean(axis=0) for label in np.unique(column)])
        signal = means[np.unique(column, return_inverse=True)[1]]
        return signal.var(axis=0) / (x - signal).var(axis=0)

    return np.array([of(column) for column in labels.T])


def r_reference(x, hypotheses):
    return stats.zscore(hypotheses.astype(np.float64)).T @ stats.zscore(x) / len(x)


def cpa_reference(x, values, table=TABLE):
    return np.array([r_reference(x, table[:, column].T) for column in values.T])


@dataclass
class Kind:
    make: Any
    shape: tuple
    end: int
    reference: Any

    def known(self, rng, rows):
        return rng.integers(0, self.end, (rows, *self.shape))

    def fed(self, traces, known, lengths=None, batch=None, **options):
        accumulator = self.make(**options)
        for rows in _batch.spans(len(traces), batch or len(traces)):
            accumulator.update(traces[rows], known[rows], None if lengths is None else lengths[rows])
        return accumulator

    def check(self, accumulator, traces, known, lengths=None):
        x = traces.astype(np.float64)
        x -= np.nan_to_num(x[0 if lengths is None else lengths.argmax()], posinf=0)
        lengths = np.full(len(x), x.shape[1]) if lengths is None else lengths
        ends = np.unique([0, *lengths])
        parts = [self.reference(x[lengths >= b, a:b], known[lengths >= b]) for a, b in pairwise(ends)]
        result = accumulator.result()
        assert result.shape[-1] == traces.shape[1]
        np.testing.assert_allclose(result[..., : ends[-1]], np.concatenate(parts, -1), rtol=1e-7, atol=1e-9)
        assert not result[..., ends[-1] :].any()
        reach = (np.arange(x.shape[1]) < lengths[:, None]).sum(axis=0)
        assert np.array_equal(np.atleast_2d(accumulator.counts).sum(axis=0), reach)


KINDS = {
    "ttest-1": Kind(TTest, (), 2, lambda x, groups: t_reference(x, groups)[:1]),
    "ttest-2": Kind(
        lambda **options: TTest(2, **options), (), 2, lambda x, groups: t_reference(x, groups)[:2]
    ),
    "ttest": Kind(lambda **options: TTest(3, **options), (), 2, t_reference),
    "snr": Kind(lambda **options: SNR(5, **options), (3,), 5, snr_reference),
    "cpa": Kind(lambda **options: CPA(TABLE, **options), (2,), 5, cpa_reference),
    "correlation": Kind(Correlation, (6,), 17, r_reference),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def codes(rng, rows=301, samples=70):
    return rng.integers(-512, 512, (rows, samples), np.int16)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("i1", -128, 127),
        ("u1", 0, 255),
        ("i2", -512, 511),
        ("i2", -2048, 2047),
        ("i2", -2049, 2048),
        ("i2", -32768, 32767),
        ("i2", -32768, -32766),
        ("i2", 0, 4095),
        ("u2", 0, 4095),
        ("u2", 0, 65535),
        ("u2", 65530, 65535),
        ("i4", -(2**31), 2**31 - 1),
        ("i8", 10**12, 10**12 + 9),
        ("u8", 0, 2**63 - 1),
        ("f2", -500, 500),
        ("f4", 10**6, 10**6 + 9),
        ("f8", 10**12, 10**12 + 9),
        ("g", -(10**9), 10**9),
    ],
)
def test_any_type_and_range(kind, rng, dtype, low, high):
    traces, known = rng.integers(low, high, (701, 75), endpoint=True).astype(dtype), kind.known(rng, 701)
    kind.check(kind.fed(traces, known, batch=400), traces, known)


@pytest.mark.parametrize("value", [2048, -2049, 32767, -32768])
@pytest.mark.parametrize("column", [0, 69])
def test_one_large_code_is_noticed(kind, rng, value, column):
    traces, known = codes(rng), kind.known(rng, 301)
    traces[150, column] = value
    kind.check(kind.fed(traces, known), traces, known)


def test_unsigned_codes_with_one_that_is_not(kind, rng):
    for value in (-32768, -1, 4096, 32767):
        traces, known = codes(rng) * np.int16(4) + np.int16(2048), kind.known(rng, 301)
        traces[300, 5] = value
        kind.check(kind.fed(traces, known), traces, known)


def test_volts_whose_first_traces_are_far_from_the_rest(kind, rng):
    """Float sums are centred on the first traces."""
    traces, known = rng.normal(0.4, 0.01, (9001, 5)).astype(np.float32), kind.known(rng, 9001)
    traces[:70] += np.float32(50)
    kind.check(kind.fed(traces, known), traces, known)


def test_float32_after_a_first_value_that_float32_cannot_hold(kind, rng):
    traces, known = codes(rng).astype(np.float64), kind.known(rng, 301)
    traces[0] += 0.1
    lengths, total = np.r_[70, rng.integers(60, 71, 300)], kind.make()
    total.update(traces[:1], known[:1])
    total.update(traces[1:].astype(np.float32), known[1:], lengths[1:])
    kind.check(total, traces, known, lengths)


def test_more_traces_than_narrow_sums_hold(kind, rng):
    traces = rng.integers(0, 4, (70_001, 3), np.int16) + np.array([2044, -32768, 32764], np.int16)
    known = kind.known(rng, len(traces))
    known[:60_000] = known[0]
    kind.check(kind.fed(traces, known), traces, known)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": unaligned,
    "lists": lambda a: a.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_any_layout(kind, rng, layout, dtype):
    arrays = (
        codes(rng).astype(dtype),
        kind.known(rng, 301).astype(dtype),
        rng.integers(60, 71, 301, np.uint64),
    )
    assert np.array_equal(kind.fed(*map(LAYOUTS[layout], arrays)).result(), kind.fed(*arrays).result())


@pytest.mark.parametrize(("dtype", "padding"), [("i2", 32767), ("i8", 2**62), ("f4", np.nan), ("f8", np.inf)])
def test_padding_enters_nothing(kind, rng, dtype, padding):
    traces, known = codes(rng, 900, 200).astype(dtype), kind.known(rng, 900)
    lengths = rng.choice([0, 4, 5, 63, 64, 65, 131, 190], 900)
    traces[np.arange(200) >= lengths[:, None]] = padding
    kind.check(kind.fed(traces, known, lengths, batch=250), traces, known, lengths)


@pytest.mark.parametrize("merging", [False, True])
@pytest.mark.parametrize("dtypes", [("i2", "i2", "i2"), ("i2", "f8", "i4"), ("f4", "i2", "f8"), ("f8",) * 3])
def test_batches_of_other_widths_and_types(kind, rng, dtypes, merging):
    traces, known, widths = codes(rng, 600, 150) + 3000, kind.known(rng, 600), (70, 150, 9)
    total = kind.make()
    for rows, width, dtype in zip(_batch.spans(600, 200), widths, dtypes, strict=True):
        part = kind.make() if merging else total
        part.update(traces[rows, :width].astype(dtype), known[rows].astype(dtype))
        if merging:
            before = pickle.dumps(part)
            total.merge(part)
            assert pickle.dumps(part) == before
    kind.check(total, traces, known, np.repeat(widths, 200))


@pytest.mark.parametrize("name", KINDS)
@given(
    cuts=st.lists(st.integers(0, 301), max_size=5),
    span=st.sampled_from([(-512, 512), (0, 4096), (-32768, 32768), (0, 65536)]),
    seed=st.integers(0, 2**32),
)
def test_integers_give_the_same_bits_however_they_are_split(name, cuts, span, seed):
    kind, rng = KINDS[name], np.random.default_rng(seed)
    traces, known, lengths = rng.integers(*span, (301, 70)), kind.known(rng, 301), rng.integers(0, 71, 301)
    total = kind.make()
    parts = np.split(rng.permutation(301), sorted(cuts))
    for rows in parts:
        part = kind.make()
        part.update(traces[rows], known[rows], lengths[rows])
        total.merge(pickle.loads(pickle.dumps(part)))
    assert np.array_equal(total.result(), kind.fed(traces, known, lengths).result())


@pytest.mark.parametrize("scale", [np.int16(1), np.int16(8), np.int16(64), np.float32(0.1), 0.1])
def test_the_same_bits_on_every_simd_path_and_thread_count(kind, rng, scale):
    traces, known = codes(rng, 2001, 1100) * scale, kind.known(rng, 2001)
    lengths = rng.choice([777, 1100], 2001)
    expected = kind.fed(traces, known, lengths, threads=1).result()
    try:
        for threads, path in enumerate(_engine.simd_paths(), 2):
            _engine.choose_simd(path)
            assert np.array_equal(kind.fed(traces, known, lengths, threads=threads).result(), expected), path
    finally:
        _engine.choose_simd(os.environ.get("MONTLEAK_SIMD") or _engine.simd_paths()[0])


@pytest.mark.parametrize("dtype", ["i2", "i4", "f4"])
def test_work_that_is_cut_into_many_calls(kind, rng, monkeypatch, dtype):
    monkeypatch.setattr(_sums, "_WORK", 1000)
    for module in (_batch, _sums):
        monkeypatch.setattr(module, "PIECE_BYTES", 100_000)
    traces, known = codes(rng, 2500, 200).astype(dtype), kind.known(rng, 2500)
    lengths = rng.choice([10, 128, 129, 200], 2500)
    kind.check(kind.fed(traces, known, lengths, threads=1), traces, known, lengths)


@pytest.mark.parametrize("value", [5, np.float32(0.1), 0.1, 1e-300, 1e39])
def test_a_sample_that_never_varies_gives_0(kind, rng, value):
    assert not kind.fed(np.full((301, 2), value), kind.known(rng, 301), batch=100).result().any()


@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e-80, 1e-53, 1e37])
def test_extreme_scales_give_no_nan(kind, rng, scale):
    assert not np.isnan(kind.fed(codes(rng) * scale, kind.known(rng, 301), batch=100).result()).any()


def test_a_sample_that_one_trace_reaches_gives_0(kind, rng):
    result = kind.fed(codes(rng, 301, 2), kind.known(rng, 301), np.array([2] + [1] * 300)).result()
    assert result[..., 0].all()
    assert not result[..., 1].any()


def test_no_samples_and_no_traces(kind, rng):
    accumulator = kind.make()
    accumulator.update(codes(rng, 0, 0), kind.known(rng, 0))
    assert accumulator.counts.size == 0
    with pytest.raises(InputError, match="at least 2"):
        accumulator.result()
    accumulator.update(np.zeros((50, 0)), kind.known(rng, 50))
    traces, known = codes(rng), kind.known(rng, 301)
    accumulator.update(traces, known)
    kind.check(accumulator, traces, known)


def test_merging_with_itself_doubles(kind, rng):
    traces, known = codes(rng), kind.known(rng, 301)
    accumulator = kind.fed(traces, known)
    accumulator.merge(accumulator)
    kind.check(accumulator, np.concatenate([traces] * 2), np.concatenate([known] * 2))


def test_bad_input_is_named_and_changes_nothing(kind, rng):
    traces, known = codes(rng), kind.known(rng, 301)
    accumulator = kind.fed(traces, known)
    before = pickle.dumps(accumulator)

    def spoilt(array, value, dtype=np.float64):
        array = array.astype(dtype)
        array[300] = value
        return array

    for message, arguments in [
        ("nan in row 300, column 0", (spoilt(traces, np.nan), known)),
        ("-inf in row 300", (spoilt(traces, -np.inf), known)),
        ("nan in row 300, column 0", (spoilt(traces, np.nan, np.float32), known)),
        ("-inf in row 300", (spoilt(traces, -np.inf, np.float32), known)),
        ("1e\\+200 in row 300", (spoilt(traces, 1e200), known)),
        ("300.* nan|nan in row 300", (traces, spoilt(known, np.nan))),
        ("two axes", (traces[0], known)),
        ("complex", (traces * 1j, known)),
        ("integers or floats", ("traces.npy", known)),
        ("rectangular", ([[1, 2], [3]], known)),
        ("There are 301 traces", (traces, known[1:])),
        ("There are 301 traces", (traces, known, [70])),
        ("Trace 0 has length 71", (traces, known, np.full(301, 71))),
        ("Trace 0 has length -1", (traces, known, np.full(301, -1))),
        ("Earlier traces had|need shape", (traces, np.zeros((301, 9), int))),
    ]:
        with pytest.raises(InputError, match=message):
            accumulator.update(*arguments)
    for other in (TTest(getattr(accumulator, "order", 0) % 3 + 1), SNR(6), CPA(TABLE[1:]), None):
        with pytest.raises(InputError, match="merge"):
            accumulator.merge(other)
    assert pickle.dumps(accumulator) == before


@pytest.mark.parametrize("name", ["ttest", "snr", "cpa"])
@pytest.mark.parametrize("label", [5, 256, 2**32, -1, 0.5])
def test_a_label_out_of_range_is_named(name, label, rng):
    known = KINDS[name].known(rng, 301).astype(type(label))
    known[17] = label
    with pytest.raises(InputError, match=f"Trace 17 has .* {label};"):
        KINDS[name].fed(codes(rng), known)


@pytest.mark.parametrize(
    "make",
    [
        lambda: TTest(0),
        lambda: TTest(4),
        lambda: TTest(1.5),
        lambda: TTest(threads=0),
        lambda: SNR(1),
        lambda: SNR("256"),
        lambda: CPA([1, 2]),
        lambda: CPA([[1, np.nan]]),
        lambda: Correlation(threads=-1),
    ],
)
def test_bad_settings(make):
    with pytest.raises(InputError):
        make()


def test_what_would_not_fit_is_refused_before_it_is_allocated(kind, rng, monkeypatch):
    traces, known = codes(rng), kind.known(rng, 301)
    accumulator = kind.fed(traces, known)
    monkeypatch.setattr(_resources, "free_memory", lambda: 10**9)
    with pytest.raises(SetupError, match=r"10,000,000,000 samples needs about .* window"):
        accumulator.update(np.broadcast_to(np.int16(1), (301, 10**10)), known)
    kind.check(accumulator, traces, known)


def test_bytes_per_sample_covers_the_state_and_the_result(rng):
    accumulator = KINDS["ttest"].fed(codes(rng, 20, 6400), KINDS["ttest"].known(rng, 20))
    used = len(pickle.dumps(accumulator)) + accumulator.result().nbytes
    assert used <= 6400 * accumulator._bytes_per_sample() <= 1.5 * used


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_ctrl_c_stops_a_long_update_and_half_sums_are_never_read(kind, rng):
    traces = np.broadcast_to(codes(rng, 1, 100_000), (10**6, 100_000))  # Minutes of work.
    known = np.broadcast_to(kind.known(rng, 1), (10**6, *kind.shape))
    accumulator = kind.make(threads=1)

    def interrupt(*_):
        if accumulator._incomplete:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
        with pytest.raises(KeyboardInterrupt):
            accumulator.update(traces, known)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    with pytest.raises(InputError, match="interrupted"):
        accumulator.result()
    with pytest.raises(InputError, match="interrupted"):
        kind.make().merge(accumulator)


def test_the_docstring_example(kind):
    (example,) = [t for t in doctest.DocTestFinder().find(type(kind.make())) if t.examples]
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize(("scale", "offset"), [(0.1, 1e6), (4000, -16000), (10**6, 10**12)])
def test_predictions_that_are_not_small_integers(rng, scale, offset):
    traces, values, table = codes(rng), rng.integers(0, 5, (301, 1)), TABLE * scale + offset
    hypotheses = table[:, values[:, 0]].T
    cpa, correlation = CPA(table), KINDS["correlation"].fed(traces, hypotheses, batch=100)
    cpa.update(traces, values)
    for result in (cpa.result()[0], correlation.result()):
        np.testing.assert_allclose(result, cpa_reference(traces.astype(float), values)[0], atol=1e-8)


@pytest.mark.parametrize("lowest", [-32768, -32767])
def test_the_largest_products(rng, lowest):
    values = rng.choice(np.array([lowest, 32767], np.int16), (301, 9))
    values[:, 0] = np.where(values[:, 0] < 0, -32768, 32767)
    kind = KINDS["correlation"]
    kind.check(kind.fed(values, values[:, 1:]), values, values[:, 1:])
