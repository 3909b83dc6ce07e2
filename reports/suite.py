"""The summary of a suite, as a page and for the terminal: target against check."""

from collections.abc import Mapping
from pathlib import PurePath

from rich.console import Console

from montleak.reports import overview, standing, wording
from montleak.reports.page import Cover, render_page
from montleak.reports.terminal import plain, table
from montleak.results.runs import RunResult, SuiteResult
from montleak.results.text import counted, joined

_STYLES = {"passed": "green", "leak": "bold red", "accepted": "yellow", "undecided": "yellow"}


def _headline(suite: SuiteResult) -> tuple[str, str]:
    """Its tone and its words."""
    targets = counted(len(suite.outcomes), "target")
    if failing := [name for name, each in suite.outcomes.items() if each.exit_status]:
        return "leak", f"The suite fails on {len(failing)} of {targets}: {joined(failing)}"
    leaking = sum(bool(run.unaccepted) for run in suite.targets.values())
    if gate := list(
        dict.fromkeys(name for run in suite.targets.values() for name in standing.gate_checks(run))
    ):
        passed = f"The gate on {joined(gate)} passes for {targets}"
        return ("open", f"{passed}. Other checks find leakage in {leaking}") if leaking else ("clear", passed)
    return "leak" if leaking else "open", f"Leakage found in {leaking} of {targets}. No gate was set"


def _reasons(run: RunResult) -> list[str]:
    """What the checks that fail its gate have found."""
    failing = [check for check in run.checks if run.exit_status and standing.fails(run, check)]
    return [f"{check}: {run.checks[check].summary}" for check in failing]


def _cautions(suite: SuiteResult) -> list[str]:
    """Each warning once, with the targets that drew it."""
    drawn: dict[str, list[str]] = {}
    for name, run in suite.targets.items():
        for warning in [*(run.warnings or ()), *overview.coverage(run)]:
            drawn.setdefault(warning, []).append(name)
    skipped = [PurePath(each).name for each in suite.skipped]
    return [
        *suite.warnings,
        *(f"{joined(names)}: {warning}" for warning, names in drawn.items()),
        *([f"Not target files, so left out: {joined(skipped)}."] if skipped else []),
    ]


def _origin(suite: SuiteResult) -> str:
    """Targets on different devices may have different profiles."""
    origins: dict[str, list[str]] = {}
    for name, run in suite.targets.items():
        origins.setdefault(wording.origin_text(run), []).append(name)
    if len(origins) > 1:
        return " ".join(f"{joined(names)}: {origin}" for origin, names in origins.items())
    return next(iter(origins), wording.origin_text(suite))


def render_suite(suite: SuiteResult, links: Mapping[str, str], cover: Cover) -> str:
    """`links` has the address of each target's report, from the page."""
    return render_page(
        "suite.html",
        {},
        cover,
        suite.time,
        suite=suite,
        links=links,
        standing=standing,
        any_simulated=suite.simulated,
        origin=_origin(suite),
        headline=_headline(suite),
        questions=overview.questions(suite.targets.values()),
        reasons={name: _reasons(run) for name, run in suite.targets.items()},
        cautions=_cautions(suite),
    )


def _cell(run: RunResult, check: str) -> tuple[str, str]:
    if check not in run.checks:
        return "not run", "dim"
    result, own = run.checks[check], standing.standing(run, check)
    word = "accepted" if result.accepted else wording.verdict_text(check, result.verdict)
    return word.upper() if own == "leak" else word, _STYLES[own]


def print_suite(console: Console, suite: SuiteResult) -> None:
    checks = overview.questions(suite.targets.values())
    matrix = table("Target", *checks, "Status")
    for name, failure in suite.failed.items():
        matrix.add_row(plain(name), *(plain("not run", "bold red") for _ in checks), str(failure.exit_status))
    for name, run in suite.targets.items():
        matrix.add_row(plain(name), *(plain(*_cell(run, check)) for check in checks), str(run.exit_status))
    console.print(plain(_origin(suite), "yellow" if suite.simulated else ""), "", matrix, "", sep="\n")
    for name, failure in suite.failed.items():
        console.print(plain(f"{name}: ", "bold") + plain(failure.error), soft_wrap=True)
    for name, run in suite.targets.items():
        for reason in _reasons(run):
            console.print(plain(f"{name}, ", "bold") + plain(reason))
    for caution in _cautions(suite):
        console.print(plain(caution, "yellow"))
    console.print(plain(f"\n{_headline(suite)[1]}.", "bold"))
    console.print(plain(f"Report: {suite.folder}/report.html"), soft_wrap=True)
