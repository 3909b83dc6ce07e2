"""What the pages say, and `montleak report`."""

import html
import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from reports.pages import words
from support import cli, cli_json

import montleak
from montleak.evaluation.figures import run_figures
from montleak.reports import overview
from montleak.reports.comparison import traces_to_break
from montleak.reports.page import render_report
from montleak.results.checks import AttackResult, Result, Verdict
from montleak.results.figures import Figure, Finding, RunFigures, Series
from montleak.results.runs import RunResult, Subject
from montleak.results.serialise import from_plain


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for name in ("masked", "conditional"):
        options = {"bits": 64, "check": "control,timing,bit-tvla", "traces": 300, "seed": 1, "no_store": True}
        montleak.evaluate(f"hfips-{name}", **options, out=folder / name)
    return folder


@pytest.fixture
def runs(finished, tmp_path):
    return [Path(shutil.copytree(finished / name, name)) for name in ("masked", "conditional")]


def results_of(run):
    return json.loads((run / "results.json").read_text())


def typed(results):
    return from_plain(results, RunResult)


def run_of(checks):
    return RunResult(simulated=True, settings={}, target=Subject(name="f"), checks=checks, folder=None)


def test_the_first_screen_says_what_leaks_and_what_to_do(runs):
    masked, conditional = (words(run / "report.html") for run in runs)
    leak = results_of(runs[0])["checks"]["bit-tvla"]["leaks"][0]
    assert "Leakage found by 1 of 2 checks: bit-tvla" in masked and "Simulated traces" in masked
    assert f"Where to look first {leak['code']} {leak['source']}" in masked
    assert "Remove the data-dependent branch" in conditional and "Remove the" not in masked
    assert all(text in masked for text in results_of(runs[0])["profile"].values())


@pytest.mark.parametrize(
    ("verdicts", "tone", "opening"),
    [
        ({"timing": "no-leak-detected", "spa": "not-applicable"}, "clear", "No leak detected by timing"),
        ({"timing": "no-leak-detected", "spa": "not-exercised"}, "open", "No verdict from spa"),
        ({"timing": "no-leak-detected", "cpa": "inconclusive"}, "open", "No verdict from cpa"),
        ({"control": "no-leak-detected", "tvla": "not-applicable"}, "open", "Nothing was tested"),
        ({"control": "leak", "tvla": "inconclusive"}, "open", "The control failed"),
        ({"timing": "leak", "spa": "not-exercised"}, "leak", "Leakage found by 1 of 2"),
    ],
)
def test_the_headline_is_green_only_if_every_check_passed(verdicts, tone, opening):
    found = overview.headline(
        run_of({name: Result(verdict=Verdict(each), traces=1, summary="") for name, each in verdicts.items()})
    )
    assert found[0] == tone and found[1].startswith(opening)


def test_accepted_leaks_are_shown_but_not_to_be_repaired(runs):
    results = results_of(runs[0])
    entry = results["checks"]["bit-tvla"]
    entry |= {"accepted": True, "leaks": [leak | {"accepted": "shielded"} for leak in entry["leaks"]]}
    text = words(render_report(typed(results), RunFigures(checks={})))
    assert "Only accepted leakage found" in text and "leak, accepted" in text and "accepted: shielded" in text
    assert "Where to look first" not in text and "Rework" not in text


def test_a_default_window_is_a_warning_on_the_first_screen(runs):
    results = results_of(runs[0])
    assert len(overview.cautions(typed(results))) == 1
    control = results["checks"]["control"]
    control["window"] = "0:50000"
    assert len(overview.cautions(typed(results))) == 1, "No trace fills that window."
    control["window"] = f"0:{control['samples']}"
    assert f"control saw only the window {control['window']}" in overview.cautions(typed(results))[1]


def test_the_command_on_the_page_gives_the_same_results(runs):
    page = (runs[1] / "report.html").read_text(encoding="utf-8")
    shown = re.search(r'<pre class="command">(.*?)</pre>', page)[1]
    again = cli_json(*shlex.split(html.unescape(re.sub(r"<[^>]*>", "", shown))))
    assert again["checks"] == results_of(runs[1])["checks"]


def test_cycles_stand_beside_the_papers_counted_alike():
    target = ["--variant=mul-rps", "--bits=160", "--device=atmega128"]
    cli("capture", "run", *target, "--check=timing", "--traces=64", "--no-store", "--out=run")
    body, text = cli_json("cycles", *target)["body_cycles"], words(Path("run/report.html"))
    assert f" {body:,} mul-rps , published by Liu, Seo, Großschädl and Kim ATmega128 918 2,690" in text
    assert f"This code takes {abs(body / 2690 - 1):.1%}" in text


def test_huge_figures_stay_under_ten_megabytes_and_keep_their_peaks(runs):
    noise, samples = np.random.default_rng(1).normal(size=(2, 600_000)), list(range(600_000))
    noise[0, 123_457], noise[1, 599_999] = 50.0, -1e308
    figure = Figure("t", "t", "sample", "t", [Series("noise", samples, row.tolist()) for row in noise])
    page = render_report(
        typed(results_of(runs[0])),
        run_figures({"timing": Finding(Result(verdict=Verdict.LEAK, traces=1, summary=""), [figure])}),
    )
    data = re.search(r'<script id="data" type="application/json">([^<]*)', page)[1]
    first, second = json.loads(data)["timing"]["plots"][0]["series"]
    first["x"], second["x"] = (np.cumsum(each["x"]).tolist() for each in (first, second))
    assert len(page.encode()) < 10_000_000 and "thinned" in words(page)
    assert first["y"][first["x"].index(123_457)] == 50 and (second["x"][-1], second["y"][-1]) == (
        599_999,
        -1e308,
    )


def test_a_report_is_rebuilt_to_the_byte_without_traces_or_compiler(runs, monkeypatch):
    before = {path: path.read_bytes() for path in runs[0].iterdir()}
    (runs[0] / "report.html").write_text("old")
    monkeypatch.setenv("PATH", "")
    assert cli_json("report", runs[0]) == {"report": str(runs[0] / "report.html")}
    assert {path: path.read_bytes() for path in runs[0].iterdir()} == before


def test_nothing_else_is_overwritten(runs):
    Path("comparison.html").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert cli_json("report", *runs) == {"report": "comparison-2.html"}
    for out in ("comparison.html", runs[0] / "results.json", runs[1] / "report.html", runs[1]):
        assert "never overwritten" in cli("report", runs[0], "--out", out, status=2).output
        assert "never overwritten" in cli("report", *runs, "--out", out, status=2).output
    assert all(path.read_bytes() == content for path, content in before.items())


def test_the_comparison_is_a_matrix_with_links(runs):
    odd = runs[1].rename("a#b c")
    cli("report", runs[0], odd, "--out", "pages/both.html")
    page, cycles = Path("pages/both.html"), results_of(runs[0])["cycles"]["max"]
    assert "Target timing bit-tvla control Traces to break Cycles" in words(page)
    assert re.search(rf"hfips-masked no leak detected constant leak .*? passed .*? {cycles:,} ", words(page))
    assert re.search(r"hfips-conditional leak \d+ cycles leak", words(page)) and "Simulated" in words(page)
    assert 'href="../a%23b%20c/report.html"' in page.read_text(encoding="utf-8")


def test_traces_to_break_are_the_best_attacks():
    def attack(needed, verdict=Verdict.LEAK, success=False):
        told = {"summary": "", "recovered": None, "confirmed": None}
        return AttackResult(verdict=verdict, traces=2000, traces_needed=needed, success=success, **told)

    failed = attack(None, Verdict.INCONCLUSIVE)
    assert traces_to_break(run_of({"a": attack(500), "b": attack(20), "c": failed})) == ("20", "by b")
    both = run_of({"a": failed, "b": replace(failed, traces=20)})
    assert traces_to_break(both) == ("not broken", "by a with 2,000 traces, nor by b with 20 traces")
    assert traces_to_break(run_of({"a": attack(None, success=True)})) == ("2,000", "by a, at times")
    # It won, but guessing could have done as well.
    assert traces_to_break(run_of({"a": replace(failed, success=True), "b": failed}))[0] == "no sure break"
    # A check can find a leak, such as single bits of a trace, and still not get the secret.
    assert traces_to_break(run_of({"a": attack(None)}))[0] == "not broken"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("results.json", None, "has not finished"),
        ("results.json", "{", "damaged"),
        ("results.json", '{"format_version": 2}', "not in format 1"),
        ("results.json", '{"format_version": 1, "checks": [3]}', "damaged"),
        ("figures.json", None, "cannot read figures.json"),
        ("figures.json", '{"format_version": 1}', "damaged"),
    ],
)
def test_a_damaged_folder_gets_one_message_and_keeps_its_report(runs, name, content, message):
    before = (runs[0] / "report.html").read_bytes()
    (runs[0] / name).unlink()
    if content:
        (runs[0] / name).write_text(content)
    assert message in cli("report", runs[0], status=2).output
    assert (runs[0] / "report.html").read_bytes() == before
    if name == "results.json":
        assert message in cli("report", *runs, status=2).output and not Path("comparison.html").exists()


def test_a_path_that_is_no_folder_is_refused(runs):
    assert "not a run's folder" in cli("report", "nowhere", status=2).output
    assert "Give the folder that holds it" in cli("report", runs[0] / "results.json", status=2).output
