"""Several variants in the terminal: variant against check, traces to break, and cycles."""

from msgspec import UNSET
from rich.console import Console
from rich.text import Text

from montleak.reports import wording
from montleak.reports.terminal import plain, table
from montleak.results.checks import Verdict
from montleak.results.runs import Brief, ComparedVariant, Comparison
from montleak.results.text import span_text

_CELLS = {
    Verdict.LEAK: ("LEAK", "bold red", ""),
    Verdict.NO_LEAK: ("none", "green", "none: no leak detected, which is no proof"),
    Verdict.INCONCLUSIVE: ("?", "yellow", "?: inconclusive"),
    Verdict.NOT_EXERCISED: ("idle", "yellow", "idle: not exercised"),
    Verdict.NOT_APPLICABLE: ("-", "dim", "-: not applicable"),
}


def _cell(entry: Brief) -> Text:
    return plain(*_CELLS[entry.verdict][:2])


def _broken(row: ComparedVariant) -> str:
    if row.traces_to_break:
        return f"{row.traces_to_break:,} ({row.broken_by})"
    if any(entry.success or entry.traces_needed for entry in row.checks.values()):
        return "no sure break"
    return "not broken" if any(entry.success is not UNSET for entry in row.checks.values()) else "-"


def print_matrix(console: Console, comparison: Comparison) -> None:
    rows = comparison.variants
    checks = [
        name
        for name in comparison.checks
        if name != "control" and any(row.checks[name].verdict != Verdict.NOT_APPLICABLE for row in rows)
    ]
    console.print(plain(wording.origin_text(comparison), "yellow" if comparison.simulated else ""))
    matrix = table("Variant", *checks, "Traces\nto break", "Cycles")
    matrix.collapse_padding, matrix.columns[0].no_wrap, matrix.columns[-1].justify = True, True, "right"
    for row in rows:
        cells = (_cell(row.checks[name]) for name in checks)
        matrix.add_row(plain(row.variant), *cells, plain(_broken(row)), plain(span_text(row.cycles)))
    console.print("", matrix, "")
    seen = {row.checks[name].verdict for row in rows for name in checks}
    if legend := [text for verdict, (_, _, text) in _CELLS.items() if text and verdict in seen]:
        console.print(plain("; ".join(legend) + ".", "dim"))
    warnings = [f"{row.variant}: {each}" for row in rows for each in row.warnings]
    if "control" in comparison.checks:
        failed = [row.variant for row in rows if row.checks["control"].verdict == Verdict.LEAK]
        warnings += [f"{name}: the control failed, so its verdicts cannot be trusted." for name in failed]
    if len({row.bits for row in rows if row.bits}) > 1:
        warnings.append("The variants differ in operand size. Give --bits to compare their cycles.")
    if "device" not in comparison.settings:
        warnings.append("The variants run on different devices. Give --device to compare them on one.")
    for warning in filter(None, [*warnings, wording.coverage_text(comparison)]):
        console.print(plain(warning, "yellow"))
    console.print(plain(f"Report: {comparison.report}"), soft_wrap=True)
