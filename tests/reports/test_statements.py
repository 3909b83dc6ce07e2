"""A sentence on a page says only what the result holds."""

import json
import re
from pathlib import Path

import numpy as np
from reports.pages import words
from support import cli

import montleak
from montleak.reports import advice, overview
from montleak.results.runs import RunResult
from montleak.results.serialise import from_plain

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = {"seed": 1, "no_store": True, "threads": 1}


def typed(results):
    return from_plain(results, RunResult)


def test_a_difference_in_length_is_called_a_difference_in_time():
    run = montleak.evaluate(
        target=EXAMPLES / "compare/early-exit.toml", check="tvla", traces=400, out="run", **QUICK
    )
    text = words(Path("run/report.html"))
    assert run["checks"]["tvla"]["leaks"][0]["kind"] == "timing"
    assert "tvla (a difference in time)" in text and "time differs |t| = ∞ for the traces' lengths" in text
    assert "∞ time breq" in text and "A difference in time, with |t| ∞ in tvla" in text


def test_the_advice_names_the_branch_of_each_function():
    options = {"bits": 64, "exponent_bits": 8, "check": "timing,taint", "traces": 100}
    steps = advice.next_steps(typed(montleak.evaluate("exp-conditional", out="run", **options, **QUICK)))
    assert sorted(re.findall(r"` in (\w+)", steps[0])) == ["final_subtraction", "power"]


def test_a_window_on_a_call_has_a_place_in_the_trace_only_if_the_call_stays_put():
    options = {"bits": 64, "check": "tvla", "traces": 200, **QUICK}
    montleak.evaluate("hfips-conditional", window="final_subtraction", out="fixed", **options)
    whole = montleak.record(variant="hfips-conditional", bits=64, traces=1, seed=1)
    origins = json.loads(Path("fixed/figures.json").read_text())["origins"]
    assert origins == {"tvla": {"first": whole.calls("final_subtraction")[0][0], "step": 1}}
    montleak.evaluate(
        "exp-conditional", exponent_bits=8, window="final_subtraction:6", out="moves", **options
    )
    pages = (Path(name, "report.html").read_text(encoding="utf-8") for name in ("fixed", "moves"))
    assert ["sample of the window" in page for page in pages] == [False, True]


def test_a_pass_states_its_extent():
    run = montleak.evaluate(
        target=EXAMPLES / "masked/masked.toml", check="tvla", window="0:100", out="run", **QUICK
    )
    section = words(Path("run/report.html")).split("What the passes cover")[1].split("Evidence for a pass")[0]
    assert run["checks"]["tvla"]["covers"] in section
    assert "The other cycles that handle a secret were not tested. Orders above 1 were not tested." in section
    assert "Confirmed independently" not in words(Path("run/report.html"))


def test_the_pass_of_one_order_states_its_window():
    options = {"check": "tvla", "order": 2, "window": "20:120", **QUICK}
    montleak.evaluate(target=EXAMPLES / "masked/masked.toml", out="run", **options)
    text = words(Path("run/report.html"))
    assert (
        "Only order 1, in 2,000 traces." in text and "Nothing outside the window 20:120 was tested." in text
    )


def test_a_page_says_when_its_samples_are_not_the_windows():
    options = {"bits": 64, "check": "tvla", "traces": 120, "samples_per_cycle": 4, **QUICK}
    montleak.evaluate("hfips-masked", window="400:800", preprocess="clock", out="run", **options)
    assert json.loads(Path("run/figures.json").read_text())["origins"]["tvla"]["first"] == 400 / 4
    assert "a sample is a cycle. --window counts 4 samples a cycle" in words(Path("run/report.html"))


def test_an_snr_that_could_not_be_tested_is_not_a_headline():
    random = np.random.default_rng(1)
    np.save("t.npy", random.normal(size=(40, 50)).astype(np.float32))
    np.save("p.npy", random.integers(256, size=(40, 2), dtype=np.uint8))
    cli("import", "t.npy", "--field", "plaintext=p.npy", "--out", "t.h5")
    cli("snr", "t.h5", "--out", "run")
    result = typed(json.loads(Path("run/results.json").read_text())).checks["snr"]
    assert result.max_snr > 10 and overview.measure(result) == ("no peak", "above chance")


def test_an_attack_that_won_by_what_may_be_luck_is_not_called_a_failure():
    options = ["--bits=64", "--exponent-bits=8", "--check=cpa", "--traces=50", "--trials=1", "--seed=3"]
    printed = cli("compare", "exp-masked", "exp-conditional", *options, "--no-store", "--out=both").output
    for text in (" ".join(printed.split()), words(Path("both/comparison.html"))):
        assert "no sure break" in text and "not broken" not in text


def test_a_comparisons_reports_link_back_even_when_rebuilt():
    cli(
        "compare",
        "hfips-masked",
        "hfips-conditional",
        "--bits=64",
        "--check=timing",
        "--traces=64",
        "--out=both",
    )
    report, link = Path("both/hfips-masked/report.html"), 'href="../comparison.html">← Back to the comparison'
    before = report.read_text(encoding="utf-8")
    cli("report", report.parent)
    assert link in before and report.read_text(encoding="utf-8") == before
    cli("report", report.parent, "--out", "copy.html")
    assert link not in Path("copy.html").read_text(encoding="utf-8")


def test_fields_are_kept_changed_and_taken_away():
    montleak.evaluate("hfips-masked", bits=64, check="timing", traces=64, out="run", **QUICK)
    report, results = Path("run/report.html"), Path("run/results.json").read_bytes()
    cli(
        "report", "run", "--field", "evaluator=Zoë <i>", "--field", "date = 3 May", "--field", "Order no.=a=1"
    )
    cli("report", "run", "--field", "Evaluator=Else", "--out", "copy.html")
    cli("report", "run", "--field", "device=CW303")
    assert "Evaluator Zoë <i> Device CW303 Date 3 May Order no. a=1 Signature" in words(report)
    assert "Evaluator Else Device Date 3 May" in words(Path("copy.html"))
    cli("report", "run", "--field", "order no.=")
    assert "Date 3 May Signature" in words(report) and Path("run/results.json").read_bytes() == results
    for wrong in ("evaluator", "=Zoë", "a=" + "b" * 500):
        assert "--field" in cli("report", "run", "--field", wrong, status=2).output
