"""Each kind of page in headless Chromium, held to its results.json."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from reports.pages import (
    PRINT_AT_ONCE,
    assert_fits_a_phone,
    assert_tab_reaches_everything,
    of_plot,
    opened,
    point,
)
from support import cli, cli_json

import montleak

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = {"seed": 1, "no_store": True, "threads": 1}


def assert_shows(page, results):
    """Every finding, a drawn plot for every figure when printed at once, and no trap for the keyboard."""
    shown = page.inner_text(".verdicts")
    assert all(each["summary"].replace("`", "") in shown for each in results["checks"].values())
    assert page.locator(".plot").count() and page.evaluate("blank") == 0
    assert_tab_reaches_everything(page)
    assert_fits_a_phone(page)


def test_measured_traces(browser):
    noise = np.random.default_rng(1).normal(size=(2, 200, 300)).astype(np.float32)
    noise[1, :, 217] += 2
    for name, traces in zip("ab", noise, strict=True):
        np.save(f"{name}.npy", traces)
        cli("import", f"{name}.npy", "--out", f"{name}.h5")
    cli("tvla", "a.h5", "b.h5", "--window", "200:", "--out", "run")
    with opened(browser, Path("run/report.html"), PRINT_AT_ONCE) as page:
        assert of_plot(page, "tvla", 1, "plot.layout.xaxis.range") == [199.5, 299.5]
        page.locator('[data-figure="1"]').press("Enter")
        assert page.locator(".readout").nth(1).inner_text().startswith("sample 217: order 1 -")
        assert "simulated" not in page.inner_text("main").lower() and "ADC" not in page.inner_text("main")
        assert_shows(page, json.loads(Path("run/results.json").read_text()))


def test_an_arm_run_in_a_window_counts_the_whole_traces_samples(browser):
    options = {"bits": 64, "device": "arm7tdmi", "traces": 300, **QUICK}
    whole = montleak.evaluate("hfips-conditional", check="tvla", out="whole", **options)
    run = montleak.evaluate("hfips-conditional", check="timing,tvla", window="60:130", out="run", **options)
    leak = run["checks"]["tvla"]["leaks"][0]
    same = next(each for each in whole["checks"]["tvla"]["leaks"] if each["address"] == leak["address"])
    with opened(browser, Path("run/report.html"), PRINT_AT_ONCE) as page:
        assert of_plot(page, "tvla", 1, "plot.layout.xaxis.range") == [59.5, 129.5]
        page.mouse.click(*point(page, "tvla", 1, same["sample"], leak["t"]))
        assert f"{leak['address']:#x}" in page.inner_text("#check-tvla .listing .chosen")
        assert page.inner_text("#check-tvla .leaks .chosen").split()[1] == str(same["sample"])
        timing = run["checks"]["timing"]
        assert timing["edge_cases"]["min"] < timing["cycles"]["min"]
        spread = max(timing[key]["max"] for key in ("cycles", "edge_cases")) - timing["edge_cases"]["min"]
        assert f"{spread} cycles\nfastest to slowest, with edge cases" in page.inner_text(".verdicts")
        edges = timing["edge_cases"]
        assert f"Edge cases took {edges['min']} to {edges['max']} cycles." in page.inner_text(".verdicts")
        assert_shows(page, run)


def test_a_suite_links_to_its_reports_and_they_link_back(browser):
    shutil.copytree(EXAMPLES / "compare", "targets")
    suite = cli_json("capture", "run", "--target=targets", "--check=taint", "--no-store", "--out=suite")
    with opened(browser, Path("suite/report.html")) as page:
        assert_tab_reaches_everything(page)
        assert_fits_a_phone(page)
        assert suite["targets"]["constant-time"]["checks"]["taint"]["covers"] in page.inner_text("#passes")
        page.get_by_role("link", name="leak", exact=True).press("Enter")
        page.wait_for_selector("h1:text('early-exit')")
        page.get_by_role("link", name="Back to the suite").press("Enter")
        page.wait_for_selector("h1:text('A suite of 2 targets')")


def test_a_run_keeps_its_colour_in_a_comparison_and_its_report_leads_back(browser):
    run = montleak.evaluate("hfips-masked", bits=64, check="timing", traces=64, out="b", **QUICK)
    curve = {"kind": "success", "title": "", "x_label": "traces", "y_label": "", "log_x": True}
    curve["series"] = [{"name": "", "x": [1, 2], "y": [0, 1]}]
    for name, attacks in {"a": ["cpa"], "b": ["cpa", "template"]}.items():
        Path(name).mkdir(exist_ok=True)
        Path(name, "results.json").write_text(json.dumps(run | {"target": {"name": name}}))
        drawn = {"format_version": 1, "checks": {check: [curve] for check in attacks}}
        Path(name, "figures.json").write_text(json.dumps(drawn))
    cli("report", "a", "b", "--out", "far away/#1.html")
    with opened(browser, Path("far away/#1.html")) as page:
        styles = "plot.data.map(each => [each.name, each.line.color, each.marker.symbol, each.showlegend])"
        (a, b), (alone,) = (of_plot(page, "attacks", index, styles) for index in (0, 1))
        assert alone == b and a[1] != b[1]
        assert_tab_reaches_everything(page)
        page.get_by_role("link", name="b", exact=True).click()
        page.get_by_role("link", name="Back to the comparison").click()
        page.wait_for_selector("h1:text('2 runs compared')")


@pytest.mark.slow
def test_a_leak_of_another_test_than_the_drawn_one_says_so(browser):
    options = {"check": "tvla", "traces": 800, **QUICK}
    run = montleak.evaluate(target=EXAMPLES / "lookup/lookup.toml", out="run", **options)
    (curve,) = json.loads(Path("run/figures.json").read_text())["checks"]["tvla"][1]["series"]
    tvla = run["checks"]["tvla"]
    low = next(at for at, leak in enumerate(tvla["leaks"]) if abs(curve["y"][leak["sample"]]) < 4)
    with opened(browser, Path("run/report.html")) as page:
        for row, drawn in (low, False), (0, True):
            page.locator(".leaks tbody tr").nth(row).click()
            assert ("not in the curve" not in page.inner_text(".picked")) == drawn


def test_a_protocol(browser):
    run = montleak.evaluate("rsa-crt-conditional", bits=512, check="timing", traces=50, out="run", **QUICK)
    (leak,) = run["checks"]["timing"]["leaks"]
    with opened(browser, Path("run/report.html"), PRINT_AT_ONCE) as page:
        assert leak["source"] in page.inner_text(".steps") and "512 bits" in page.inner_text(".tested")
        assert f"{leak['address']:#06x}" in page.inner_text(".listing .chosen")
        assert_shows(page, run)
