"""Reruns the manual's tables of simulated figures, and says which figures no longer hold.

    python benchmarks/figures.py [--list] [NAME...]

The options of each run and the figures that it should give are read from the tables in docs/. A seeded run
repeats exactly, so the only tolerance is rounding: half a unit of the last digit that the manual prints.
The exit status is 1 if a figure does not hold.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py

DOCS = Path(__file__).resolve().parents[1] / "docs"
SEED = "1"
BIT_TVLA_TRACES = "100000"

Row = dict[str, str]
"""A row of a Markdown table: the text of each cell, by its column's heading."""


def section(docs: Path, page: str, heading: str) -> str:
    """The text between that heading and the next."""
    text = (docs / page).read_text(encoding="utf-8")
    found = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)
    if not found:
        raise SystemExit(f"{page} has no section {heading!r}.")
    return found[1]


def table_rows(text: str) -> list[Row]:
    """The rows of every table in the text."""
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", text + "\n", re.MULTILINE):
        lines = [re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines()]
        headings, _, *body = [[cell.strip().replace(r"\|", "|") for cell in line] for line in lines]
        rows += [dict(zip(headings, cells, strict=True)) for cells in body]
    return rows


def numbers(cell: str) -> list[str]:
    """The numbers in a cell, without thousands separators. They stay text, to keep their precision."""
    return [each.replace(",", "") for each in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", cell)]


def quoted(cell: str) -> list[str]:
    """The parts of a cell that are in backticks."""
    return re.findall("`(.*?)`", cell)


def montleak(*words: str | Path) -> str:
    done = subprocess.run([sys.executable, "-m", "montleak", *words], capture_output=True, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"montleak {' '.join(map(str, words))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def whole_run_into(folder: Path, *options: str | Path) -> Any:
    """The results of a seeded `capture run`."""
    return json.loads(montleak("capture", "run", *options, "--seed", SEED, "--out", folder, "--json"))


def run_into(folder: Path, *options: str | Path) -> Any:
    """Their `checks`."""
    return whole_run_into(folder, *options)["checks"]


@cache
def run(options: str) -> Any:
    """`run_into` a folder that is thrown away. Rows with the same options share one run."""
    with tempfile.TemporaryDirectory() as scratch:
        return run_into(Path(scratch, "run"), *options.split())


@cache
def cycle_tables() -> list[Row]:
    return table_rows(montleak("cycles", "--table"))


def measure_cycles(row: Row) -> list[float]:
    for ours in cycle_tables():
        if ours.keys() == row.keys() and (ours["Variant"], ours["Bits"]) == (row["Variant"], row["Bits"]):
            return [float(each) for each in TABLES["cycles"].claimed(ours)]
    return []


def measure_products(row: Row) -> list[float]:
    checks = run(f"{quoted(row['Options'])[0]} --check cpa --check template")
    return [checks[name][key] for name in ("cpa", "template") for key in ("traces_needed", "trials")]


def measure_successes(row: Row, options: str = "") -> list[float]:
    """The trials that succeed, and all the trials, at each of the row's numbers of traces."""
    checks = run(f"{quoted(row['Options'])[0]} {options}")
    (attack,) = (each for each in checks.values() if "success_rate" in each)
    rates, trials = {each["traces"]: each["rate"] for each in attack["success_rate"]}, attack["trials"]
    counts = [count for count in map(int, numbers(row["Traces"])) if count in rates]
    return [value for count in counts for value in (round(rates[count] * trials), trials)]


def measure_protocol(row: Row) -> list[float]:
    """The traces that half the trials needed, or else those tried; the successes; and the most cycles."""
    options = f"--variant {quoted(row['Variant'])[0]} --check {quoted(row['Check'])[0]} --no-store"
    with tempfile.TemporaryDirectory() as scratch:
        results = whole_run_into(Path(scratch, "run"), *options.split())
    (attack,) = results["checks"].values()
    successes = round(attack["success_rate"][-1]["rate"] * attack["trials"])
    interval = [100 * each for each in attack["success_interval"]]
    traces = attack["traces_needed"] or attack["traces"]
    return [traces, successes, attack["trials"], *interval, results["cycles"]["max"]]


def measure_call(row: Row) -> list[float]:
    return [json.loads(montleak("cycles", *quoted(row["Options"])[0].split(), "--json"))["cycles_max"]]


def measure_keys(row: Row) -> list[float]:
    """The values that the row names, by paths into the check's result such as `leaks[1].t`."""
    (check,) = run(quoted(row["Options"])[0]).values()
    values = []
    for path in quoted(row["Key"]):
        value = check
        for step in re.findall(r"\w+", path):
            value = value[int(step) if step.isdigit() else step]
        values.append(abs(value))
    return values


def profile_without(name: str, source: str, scratch: Path) -> Path:
    """A copy of a built-in profile that lacks one source. Every store holds its profile's text."""
    store, copy = scratch / "profile.h5", scratch / "profile.toml"
    montleak("capture", "record", "--variant=hfips-masked", "--traces=2", "--profile", name, "--out", store)
    with h5py.File(store) as file:
        text = bytes(file["profile"][()]).decode()
    copy.write_text(re.sub(rf"^{source} = .*\n", "", text, flags=re.MULTILINE), encoding="utf-8")
    return copy


def measure_bit_tvla(row: Row) -> list[float]:
    """Records the secret bit's step, and runs `montleak tvla` on it with the row's options, if it has any."""
    with tempfile.TemporaryDirectory() as scratch:
        name, *left_out = quoted(row["Profile"])
        profile = profile_without(name, left_out[0], Path(scratch)) if left_out else name
        options = ["--variant", *quoted(row["Variant"]), "--check", "bit-tvla", "--traces", BIT_TVLA_TRACES]
        check = run_into(Path(scratch, "run"), *options, "--profile", profile)["bit-tvla"]
        for words in quoted(row["Options of `montleak tvla`"]):
            check = json.loads(montleak("tvla", Path(scratch, "run/bit-tvla.h5"), *words.split(), "--json"))
    return [check["max_t"], check["threshold"], check["min_effect"]]


@dataclass(frozen=True)
class Table:
    page: str
    heading: str
    claims: tuple[str, ...]
    """The columns that hold figures. Where a section has several tables, each may have only some."""
    measure: Callable[[Row], list[float]]
    """Reruns a row, and gives its figures in the order in which those columns hold them."""

    def rows(self, docs: Path) -> list[Row]:
        rows = table_rows(section(docs, self.page, self.heading))
        if not rows:
            raise SystemExit(f"{self.page} has no table under {self.heading!r}.")
        return rows

    def claimed(self, row: Row) -> list[str]:
        return [number for column in self.claims for number in numbers(row.get(column, ""))]


TABLES = {
    "cycles": Table(
        "variants.md",
        "Cycles and code size",
        ("ATmega128", "Saved", "More", "XMEGA", "XMEGA more", "Bytes"),
        measure_cycles,
    ),
    "spa": Table("checks.md", "`spa` under noise", ("Value",), measure_keys),
    "products": Table("attacks.md", "Measured results", ("`cpa`", "`template`"), measure_products),
    "hardened": Table(
        "countermeasures.md", "What it stops", ("Largest |t|", "Threshold", "`min_effect`"), measure_bit_tvla
    ),
    "hardened-remains": Table("countermeasures.md", "What remains", ("Value",), measure_keys),
    "strict": Table("power-model.md", "Masked code and `strict`", ("Value",), measure_keys),
    "exponentiation": Table(
        "exponentiation.md",
        "Measured results",
        ("Successes",),
        partial(measure_successes, options="--exponent-bits 256 --trials 3 --no-store"),
    ),
    "exponentiation-1024": Table("exponentiation.md", "Long traces", ("Successes",), measure_successes),
    "protocols": Table(
        "protocols.md",
        "Attack against defence",
        ("Traces to the key", "Successes (95% interval)", "Cycles"),
        measure_protocol,
    ),
    "protocol-cycles": Table("protocols.md", "Cycles beside the records", ("Ours",), measure_call),
}
NOT_COVERED = [
    ("performance.md", "The simulator", "speeds depend on the machine: against_simavr.py, diverging.py"),
    ("performance.md", "Whole runs", "times and memory depend on the machine: footprint.py"),
    ("performance.md", "Statistics", "speeds depend on the machine: against_scalib.py"),
    ("performance.md", "The report", "times depend on the machine and the browser: report_size.py"),
    ("protocols.md", "What a run costs", "times and memory depend on the machine"),
    ("calibration.md", "`cw303` against real silicon", "needs real captures and their GPL firmware"),
    ("stored-traces.md", "`montleak cpa`", "needs real captures, and has its own script: clear_bytes.py"),
    ("attacks.md", "Every product", "has its own script: cpa_products.py"),
    ("countermeasures.md", "Why no better ending is offered", "has its own script: endings.py"),
    ("checks.md", "False positives", "has its own script: false_alarms.py"),
    ("variants.md", "Size limits", "nothing is simulated; the tests hold the smallest device's column"),
]


def tolerance(claim: str) -> float:
    """Half a unit of the claim's last digit."""
    return 0.5 / 10.0 ** len(claim.partition(".")[2])


def holds(claimed: Sequence[str], measured: Sequence[float | None]) -> bool:
    """None is what an attack that failed gives for `traces_needed`."""
    return len(claimed) == len(measured) and all(
        value is not None and abs(value - float(claim)) <= tolerance(claim)
        for claim, value in zip(claimed, measured, strict=True)
    )


def rerun(table: Table, docs: Path) -> int:
    """Prints each row's claimed figures beside the measured ones, and returns how many rows fail."""
    failures = 0
    for row in table.rows(docs):
        claimed, measured = table.claimed(row), table.measure(row)
        good = holds(claimed, measured)
        failures += not good
        title = " | ".join(cell for column, cell in row.items() if cell and column not in table.claims)
        print("  holds" if good else "  FAILS", title.replace("`", ""))
        print("        claimed ", ", ".join(f"{each} ±{tolerance(each):g}" for each in claimed))
        print("        measured", ", ".join(str(each and round(each, 4)) for each in measured), flush=True)
    return failures


def main(arguments: Sequence[str], docs: Path = DOCS) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(TABLES)}; default: all")
    parser.add_argument("--list", action="store_true", help="name the tables, and run nothing")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in TABLES]:
        parser.error(f"no table is called {unknown[0]}. Choose from {', '.join(TABLES)}.")
    failed = []
    for name in options.names or TABLES:
        table = TABLES[name]
        print(f"{name}: {table.page}, {table.heading}", flush=True)
        if not options.list and (failures := rerun(table, docs)):
            failed.append(f"{failures} in {name}")
    print("\nNot covered:")
    for page, heading, reason in NOT_COVERED:
        print(f"  {page}, {heading}: {reason}")
    if not options.list:
        print(f"\nRows that no longer hold: {', '.join(failed) or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
