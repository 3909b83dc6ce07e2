"""A run's report in headless Chromium, by mouse and by keyboard."""

import csv
import json
import re
import struct
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from reports.pages import (
    PLOT,
    assert_fits_a_phone,
    assert_tab_reaches_everything,
    of_plot,
    opened,
    point,
    saved,
)
from support import cli

import montleak

HOSTILE = "=</script><b id=x>&lt;</b><a href='x'>%{y}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser") / "run"
    return montleak.evaluate("hfips-conditional", bits=64, traces=600, seed=1, no_store=True, out=folder)


@pytest.fixture(scope="module")
def page(browser, run):
    with opened(browser, Path(run["folder"], "report.html")) as page:
        yield page


def test_the_first_screen_holds_every_verdict_and_the_next_steps(page, run):
    assert page.locator(".verdicts .chip").count() == len(run["checks"])
    for part in (".headline", ".verdicts", ".culprit", ".steps"):
        assert page.locator(part).evaluate("part => part.getBoundingClientRect().bottom + scrollY") < 800
    figures = json.loads(Path(run["folder"], "figures.json").read_text())["checks"]
    assert page.locator(".plot.js-plotly-plot").count() == sum(map(len, figures.values()))


def test_a_click_on_a_peak_shows_its_line_before_and_after_a_zoom(page, run):
    leaks = [leak for leak in run["checks"]["tvla"]["leaks"] if leak["kind"] == "power"]
    chosen = page.locator("#check-tvla .listing tr.chosen")

    def shows(leak):
        page.mouse.click(*point(page, "tvla", 1, leak["sample"]))
        cells = [" ".join(text.split()) for text in chosen.locator("td").all_inner_texts()]
        assert cells[1:3] == [leak["source"].split(":")[1], leak["code"]] and cells[4] == leak["instruction"]
        assert f"Sample {leak['sample']:,}," in page.inner_text("#check-tvla .picked")
        row, pane = chosen.bounding_box(), page.locator("#check-tvla .pane").last.bounding_box()
        assert pane["y"] < row["y"] < pane["y"] + pane["height"] and row["y"] < 800

    shows(leaks[0])
    weaker = next(leak for leak in leaks[20:] if 100 < leak["sample"] < 900)
    page.mouse.move(*point(page, "tvla", 0, weaker["sample"] - 30))
    page.mouse.down()
    page.mouse.move(*point(page, "tvla", 0, weaker["sample"] + 30), steps=3)
    page.mouse.up()
    page.wait_for_function(f"([check, index]) => {PLOT}.layout.xaxis.range[0] > 0", arg=["tvla", 1])
    zoomed = of_plot(page, "tvla", 1, "plot.layout.xaxis.range")
    assert zoomed == pytest.approx([weaker["sample"] - 30, weaker["sample"] + 30], abs=3)
    shows(weaker)
    page.locator("#check-tvla").get_by_text("Reset zoom").first.click()
    assert of_plot(page, "tvla", 1, "plot.layout.xaxis.range[0]") < 0


def test_a_click_after_the_paths_part_shows_the_branch(page, run):
    branch = run["checks"]["bit-tvla"]["first_divergence"]
    page.mouse.click(*point(page, "bit-tvla", 0, 1))
    assert branch["instruction"] not in page.inner_text("#check-bit-tvla .listing tr.chosen")
    page.mouse.click(*point(page, "bit-tvla", 1, branch["sample"] + 12))
    assert "Their paths part at" in page.inner_text("#check-bit-tvla .picked")
    assert branch["instruction"] in page.inner_text("#check-bit-tvla .listing tr.chosen")


def test_a_click_on_the_tip_of_a_peak_beside_a_taller_one_shows_its_own_line(page, run):
    leaks = [leak for leak in run["checks"]["tvla"]["leaks"] if leak["kind"] == "power"]

    def overshadowed(leak):
        return any(
            abs(each["sample"] - leak["sample"]) < 4 and abs(each["t"]) > abs(leak["t"]) + 5 for each in leaks
        )

    for leak in list(filter(overshadowed, leaks))[:3] or pytest.fail("No peak has a taller neighbour."):
        page.mouse.click(*point(page, "tvla", 1, leak["sample"], leak["t"]))
        assert f"{leak['address']:#06x}" in page.inner_text("#check-tvla .listing tr.chosen:not(.running)")
        assert page.get_attribute("#check-tvla .leaks .chosen", "data-sample") == str(leak["sample"])


def test_of_two_leaks_of_one_instruction_the_clicked_one_is_marked(page, run):
    first, second = run["checks"]["bit-tvla"]["leaks"][:2]
    assert first["address"] == second["address"]
    page.locator("#check-bit-tvla .leaks tbody tr").nth(1).click()
    assert page.get_attribute("#check-bit-tvla .leaks .chosen", "data-words").startswith("Leak 2 ")


def test_tab_goes_through_the_whole_page(page):
    assert_tab_reaches_everything(page)


def test_the_arrows_go_through_the_leaks(page, run):
    page.locator("#check-tvla .leaks tbody tr").first.focus()
    for key, number in ("ArrowDown", 1), ("ArrowDown", 2), ("End", -1), ("Home", 0):
        page.keyboard.press(key)
        address = run["checks"]["tvla"]["leaks"][number]["address"]
        assert f"{address:#06x}" in page.inner_text("#check-tvla .listing tr.chosen")


def test_keys_pick_peaks_and_zoom_and_the_csv_follows(page, run):
    worst = next(leak for leak in run["checks"]["tvla"]["leaks"] if leak["kind"] != "timing")
    page.locator('#check-tvla [data-figure="1"]').focus()
    page.keyboard.press("Enter")
    assert f"Sample {worst['sample']:,}, |t| {abs(worst['t']):.1f}" in page.inner_text("#check-tvla .picked")
    assert f"{worst['address']:#06x}" in page.inner_text("#check-tvla .listing tr.chosen")
    page.keyboard.press("n")
    curve = json.loads(Path(run["folder"], "figures.json").read_text())["checks"]["tvla"][1]["series"][0]
    assert f"|t| {sorted(map(abs, curve['y']))[-2]:.1f}" in page.inner_text("#check-tvla .picked")
    page.keyboard.type("p+++")
    page.keyboard.press("ArrowRight")
    assert f"Sample {worst['sample'] + 1:,}" in page.inner_text("#check-tvla figure:has(:focus) .readout")
    start, stop = of_plot(page, "tvla", 0, "plot.layout.xaxis.range")
    assert start < worst["sample"] < stop == pytest.approx(start + run["checks"]["tvla"]["samples"] / 8)

    page.locator('#check-tvla [data-figure="0"]').focus()
    page.keyboard.press("1")
    name, content = saved(page, "tvla", 0, "CSV")
    rows = list(csv.DictReader(content.decode().splitlines()))
    assert {row["series"] for row in rows} == {"random"}
    assert [int(row["sample"]) for row in rows] == [x for x in curve["x"] if start <= x <= stop]
    assert re.fullmatch(r"hfips-conditional-tvla-mean-trace-\d+-to-\d+-simulated.csv", name)
    page.locator('#check-tvla [data-figure="0"]').focus()
    page.keyboard.type("10")
    assert of_plot(page, "tvla", 1, "plot.layout.xaxis.range[0]") < 0


def test_untested_samples_are_shaded_and_have_no_t(page, run):
    result = run["checks"]["tvla"]
    tested = result["samples"] - result["samples_untested"]
    assert tested < result["samples"] and of_plot(page, "tvla", 1, "plot.data[0].x") == list(range(tested))
    (veil,) = of_plot(page, "tvla", 1, "plot.layout.shapes.filter(each => each.name === 'not tested')")
    assert (veil["x0"], veil["x1"]) == (tested - 0.5, result["samples"] - 0.5)


def test_figures_export(page, run):
    name, content = saved(page, "tvla", 1, "SVG")
    svg = ElementTree.fromstring(content)
    assert {"sample", "low_product", "paths differ", "simulated", "not tested"} <= set(svg.itertext())
    assert name == "hfips-conditional-tvla-welchs-t-simulated.svg" and svg.get("width") == "7in"
    _, png = saved(page, "timing", 0, "PNG")
    assert png[1:4] == b"PNG" and struct.unpack(">I", png[16:20]) == (3.5 * 600,)
    resolution = b"pHYs" + struct.pack(">IIB", *[round(600 / 0.0254)] * 2, 1)
    assert png[33:54] == struct.pack(">I", 9) + resolution + struct.pack(">I", zlib.crc32(resolution))
    rows = list(csv.DictReader(saved(page, "timing", 0, "CSV")[1].decode().splitlines()))
    assert sum(int(row["traces"]) for row in rows) == run["checks"]["timing"]["traces"]
    names = page.evaluate("[...document.querySelectorAll('.plot')].map(fileName)")
    assert len(set(names)) == len(names) > 10


def test_a_typed_field_is_printed(page):
    page.get_by_role("textbox", name="Evaluator").fill("<b>Your name</b>")
    page.emulate_media(media="print")
    assert re.search(
        r"Evaluator\s+<b>Your name</b>\s+Device\s+Date\s+20.*\s+Signature", page.inner_text(".cover")
    )
    page.emulate_media(media="screen")


def test_figures_fit_the_paper_and_then_the_screen_again(page):
    def widest():
        return max(
            page.locator(".plot .main-svg").evaluate_all("all => all.map(svg => svg.width.baseVal.value)")
        )

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert widest() <= (210 - 2 * 14) / 25.4 * 96
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert widest() > 1100


def test_the_source_is_readable_in_a_narrow_window(page):
    assert_fits_a_phone(page)


def poisoned(value, kept=("verdict", "verdict_by_order", "kind", "style", "x_label", "command", "time")):
    """Every text that a user or a check could choose."""
    if isinstance(value, dict):
        return {key: each if key in kept else poisoned(each) for key, each in value.items()}
    if isinstance(value, list):
        return [poisoned(each) for each in value]
    return HOSTILE if isinstance(value, str) else value


def test_an_unknown_check_draws_and_its_hostile_names_stay_text(browser, run):
    results, drawn = (
        json.loads(Path(run["folder"], f"{name}.json").read_text()) for name in ("results", "figures")
    )
    name, figure = "new<i id=x>", drawn["checks"]["bit-tvla"][1]
    figure["series"] = [{"name": "", "x": [0, 1, 2, 3], "y": [1, 1e308, -20, -1e308]}] * 2
    success = {
        **figure,
        "kind": "success",
        "x_label": HOSTILE,
        "series": [{"name": "", "x": [1, 2], "y": [0, 1]}],
    }
    results = poisoned({**results, "checks": {name: results["checks"]["bit-tvla"]}})
    drawn = poisoned(
        {**drawn, "checks": {name: [figure, success]}, "maps": {name: drawn["maps"]["bit-tvla"]}}
    )
    drawn["checks"][name][0]["levels"] = {HOSTILE: 5}
    for folder in (Path("one"), Path("two")):
        folder.mkdir()
        (folder / "results.json").write_text(json.dumps(results))
        (folder / "figures.json").write_text(json.dumps(drawn))
    cli("report", "one", f"--field=x{HOSTILE[1:].replace('=', '')}={HOSTILE}")
    cli("report", "one", "two")

    with opened(browser, Path("one/report.html")) as page:
        assert page.locator("#x, .plot a, .plot tspan[style]").count() == 0
        for part in (
            "h1",
            ".culprit code",
            ".leaks code",
            ".phases span",
            ".listing .title",
            ".legendtext",
            ".ytitle",
        ):
            assert page.locator(part).first.text_content() == HOSTILE
        assert page.get_by_role("textbox").last.inner_text() == HOSTILE
        assert HOSTILE in page.locator(".picked").inner_text()
        page.mouse.move(*point(page, name, 0, 0))
        page.wait_for_selector(".hovertext")
        assert (
            HOSTILE in page.locator(".hovertext .nums").text_content() and not page.locator(".plot a").count()
        )
        assert list(csv.reader(saved(page, name, 0, "CSV")[1].decode().splitlines()))[2] == [
            f"'{HOSTILE}",
            "1",
            "inf",
        ]

        low, high = of_plot(page, name, 0, "plot.layout.yaxis.range")
        assert -40 < low < -20 and 20 < high < 40
        assert {"∞", "−∞"} <= set(page.locator(".ytick").all_text_contents())

    with opened(browser, Path("comparison.html")) as page:
        assert page.locator("#x, .plot a").count() == 0
        assert page.locator(".matrix tbody th a").inner_text() == HOSTILE
        assert page.locator(".scatterlayer .trace").count() == 2
