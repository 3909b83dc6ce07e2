"""Words that the terminal and the HTML report share."""

from montleak.results.checks import Result, TimingResult, TTestResult, Verdict
from montleak.results.runs import Provenance, RunResult
from montleak.results.text import span_text, t_text

_CONTROL_VERDICTS = {Verdict.LEAK: "failed", Verdict.NO_LEAK: "passed"}


def verdict_text(check: str, verdict: Verdict) -> str:
    words = verdict.replace("-", " ")
    if check == "snr" and verdict == Verdict.INCONCLUSIVE:
        return "not a test"
    return _CONTROL_VERDICTS.get(verdict, words) if check == "control" else words


def short_t(t: float) -> str:
    """For a table's cell."""
    return t_text(t).replace("infinity", "∞")


def time_text(time: str) -> str:
    """A result's `time`, to the minute."""
    return f"{time[:10]} {time[11:16]} UTC"


def subject_text(run: RunResult) -> str:
    """What was tested, without its name."""
    target, bits = run.target, run.settings.get("bits")
    parts = [f"{bits} bits"] if bits else []
    parts += [f"modulus {target.modulus_name}"] if target.modulus_name else []
    parts += [target.device] if target.device else []
    parts += [f"{span_text(run.cycles)} cycles"] if run.cycles else []
    return ", ".join(parts)


_FAULTS = {
    "jitter": "jitter ±{:g} cycles",
    "clock_error": "clock error ±{:g} ppm",
    "gain_drift": "gain drift ±{:g}%",
    "offset_drift": "offset drift ±{:g} steps",
}


def origin_text(run: Provenance) -> str:
    """Where the traces come from. Every output says so when they are simulated."""
    settings = run.settings
    if run.simulated is None:
        return "The file does not say where its traces come from."
    if not run.simulated:
        return "Measured traces."
    if run.profile:
        faults = "".join(
            f"{text.format(settings[name])}, " for name, text in _FAULTS.items() if name in settings
        )
        return (
            f"Simulated traces, not measured on a board: profile {settings['profile']}, "
            f"noise {settings['noise']:g}, {faults}seed {settings['seed']}."
        )
    if settings.get("backend") == "simavr":
        return f"Simulated in simavr, which gives cycle counts and no power. Seed {settings['seed']}."
    return "Simulated traces, not measured on a board."


def coverage_text(run: Provenance) -> str | None:
    """A warning that the power checks saw only a part of each trace."""
    window, decimate = run.settings.get("window"), run.settings.get("decimate", 1)
    parts = [f"the window {window}"] if window else []
    parts += [f"one sample in {decimate}"] if decimate != 1 else []
    return f"Only {' and '.join(parts)} was tested for power. Leaks elsewhere go unseen." if parts else None


def _edge_cases(result: Result) -> list[str]:
    """A sentence on them, if they lie outside the cycles of the random inputs."""
    if not (isinstance(result, TimingResult) and result.edge_cases and result.extremes != result.cycles):
        return []
    span = span_text(result.edge_cases)
    return [] if span in result.summary else [f"Edge cases took {span} cycles."]


def finding_text(check: str, result: Result) -> str:
    """The summary, and what it leaves out: edge cases, each order's verdict, and what a pass covers."""
    orders = result.verdict_by_order or () if isinstance(result, TTestResult) else ()
    each = [f"Order {order}: {verdict_text(check, own)}." for order, own in enumerate(orders, 1)]
    covers = [result.covers] if result.covers and check != "control" else []
    return " ".join([result.summary, *_edge_cases(result), *(each if len(set(orders)) > 1 else ()), *covers])
