"""The papers' figures, and ours beside them."""

import csv
import re
from pathlib import Path

import pytest
from support import cli, cli_json, shared

from montleak.capture.backends.simavr import Simavr
from montleak.errors import InputError
from montleak.reports.cycle_table import avr_text
from montleak.results.cycles import CycleTable
from montleak.results.serialise import from_plain
from montleak.targets.catalogue.build import build_target
from montleak.targets.catalogue.published import FIGURES, HUTTER_SCHWABE, RADIX_OVERHEADS, published_figure
from montleak.targets.catalogue.variants import AVR_VARIANTS
from montleak.targets.firmware.call import place
from montleak.targets.routine import to_rows

MANUAL = (Path(__file__).resolve().parents[2] / "docs" / "variants.md").read_text(encoding="utf-8")


def test_the_figures_are_the_papers():
    with shared("papers/cycles.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == sum(figure.paper != HUTTER_SCHWABE for figure in FIGURES)
    papers = set()
    for row in rows:
        options = {"cache": int(row["options"].removeprefix("--cache="))} if row["options"] else {}
        figure = published_figure(row["variant"], int(row["bits"]), options)
        assert (figure.cycles, figure.counted) == (int(row["cycles"]), row["counted"]), row
        papers.add((row["paper"], figure.paper))
    assert len(papers) == len(dict(papers)) == len({name for _, name in papers})


def test_the_overheads_follow_from_the_papers_cost_model():
    for variant, extra in ("hfips-hachez", 1), ("hfips-walter", 2):
        for bits, overhead in RADIX_OVERHEADS[variant].items():
            p = bits // 32
            cost = (4 * (p + extra) + 3) * (p + extra) / ((4 * p + 4) * p)
            assert abs(100 * (cost - 1) - overhead) < 0.1


def test_a_target_finds_its_figure():
    def cycles(variant, **options):
        parameters = build_target(variant, **options).parameters
        figure = published_figure(variant, parameters.bits, parameters.options)
        return figure and figure.cycles

    assert cycles("mul-operand-caching", bits=160) == 2395
    assert cycles("mul-operand-caching", bits=160, cache=4) == 2965
    assert cycles("mul-operand-caching", bits=160, cache=3) is None
    assert cycles("mul-rps", bits=64) is None
    assert published_figure("a user's own target", 256) is None


@pytest.fixture(scope="module")
def table():
    return cli_json("cycles", "--table")


def test_the_manual_holds_the_exact_counts(table):
    """After a change to a generator, paste the output of `montleak cycles --table` into the manual."""
    text = avr_text(from_plain(table, CycleTable))
    assert MANUAL[MANUAL.index(text.splitlines()[0]) :][: len(text)] == text


def test_every_published_figure_is_met(table):
    for row, figure in zip(table["published"], FIGURES, strict=True):
        assert (row["variant"], row["bits"], row["options"]) == (figure.variant, figure.bits, figure.options)
        assert row["atmega128_cycles"] <= figure.cycles, row
        assert figure.code_bytes is None or row["code_bytes"] <= figure.code_bytes, row


def test_fast_beats_every_other_product_for_any_modulus(table):
    fast = {row["bits"]: row["atmega128_cycles"] for row in table["fast"]}
    assert fast[256] <= 12_500 and fast[1024] <= 170_000
    others = [row for row in table["published"] if row["variant"].startswith("h")]
    assert others and all(fast[row["bits"]] < row["atmega128_cycles"] for row in others)


def test_simavr_gives_the_same_counts(table):
    for row in [*table["fast"], *table["published"], *table["overheads"]]:
        target = build_target(row["variant"], bits=row["bits"], device="atmega128", **row.get("options", {}))
        routine = target.blueprint.operation
        inputs = {each.name: to_rows([each.bound // 3], each.size) for each in routine.inputs}
        (cycles,) = Simavr(target.firmware, place(routine, target.firmware)).run(inputs).cycles
        if row.get("counted") == "body":
            (source,) = target.blueprint.sources.values()
            saved = re.search(rf"^{routine.function}:\n((?: +push .*\n)*)", source, re.M)[1].count("push")
            cycles -= 4 * saved + 4
        assert cycles == row["atmega128_cycles"], row


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("variant", "bits", "ours"), re.findall(r"^\| `(\w+-fast)` \| (\d+) \| ([\d,]+) \|", MANUAL, re.M)
)
def test_the_manual_holds_the_counts_of_the_fast_product_and_square(variant, bits, ours):
    counted = cli_json("cycles", "--variant", variant, "--bits", bits, "--device", "atmega128")
    assert f"{counted['body_cycles']:,}" == ours


def test_the_table_takes_no_target():
    assert "Leave out --bits" in cli("cycles", "--table", "--bits", 160, status=2).stderr


def test_the_manual_names_every_variant():
    for name in AVR_VARIANTS:
        method, ending = name.rsplit("-", 1)
        assert f"`{name}`" in MANUAL or (f"`{method}`" in MANUAL and f"`{ending}`" in MANUAL)


@pytest.mark.slow
def test_the_manuals_size_limits_for_the_smallest_device():
    limits = re.findall(r"^\| (`.*`) \| (\d+) \| \d+ \| \d+ \|$", MANUAL, re.M)
    assert len(limits) == 4
    for names, bits in limits:
        for name in re.findall("`(.*?)`", names):
            build_target(name, bits=int(bits), device="atmega328p")
            with pytest.raises(InputError, match="atmega328p"):
                build_target(name, bits=int(bits) + 32, device="atmega328p")
