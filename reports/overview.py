"""The words of a report's first screen: what was tested, what leaks, and how badly.

They follow from the type of each result, so a new check needs nothing here.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from montleak.reports import wording
from montleak.results.changes import BeforeAndAfter, Fate
from montleak.results.checks import (
    UNDECIDED,
    AttackResult,
    ClassifierResult,
    LocatedResult,
    ResidueResult,
    Result,
    Span,
    TaintResult,
    TimingResult,
    TTestResult,
    Verdict,
    WelchResult,
)
from montleak.results.figures import RunFigures
from montleak.results.leaks import Leak
from montleak.results.runs import RunResult
from montleak.results.stored import KeyResult, SnrResult
from montleak.results.text import counted, joined, rank_text, snr_text, span_text

_TONES = {Verdict.LEAK: "leak", Verdict.NO_LEAK: "clear", Verdict.NOT_APPLICABLE: "idle"}


def tone(result: Result) -> str:
    """The style of a verdict. One that decides nothing never looks like a pass."""
    return _TONES.get(result.verdict, "open")


def in_reading_order(run: RunResult, figures: RunFigures) -> RunResult:
    """Checks that show traces come first, and the control last unless it failed."""

    def place(name: str) -> tuple[int, bool]:
        if name == "control":
            return (-1 if run.control_failed else 2), False
        traced = any(figure.kind == "mean" for figure in figures.checks.get(name, ()))
        return run.checks[name].verdict == Verdict.NOT_APPLICABLE, not traced

    return replace(run, checks={name: run.checks[name] for name in sorted(run.checks, key=place)})


def questions(runs: Iterable[RunResult]) -> dict[str, str]:
    """Each check of some runs and its question, with the control last."""
    asked = {name: each.question for run in runs for name, each in run.checks.items()}
    return dict(sorted(asked.items(), key=lambda each: each[0] == "control"))


def _worst(result: Result) -> Leak | None:
    return max(result.found, key=lambda leak: leak.height, default=None)


def _worst_is_in_time(result: Result) -> bool:
    worst = _worst(result)
    return bool(worst and worst.in_time)


def headline(run: RunResult) -> tuple[str, str]:
    """Its tone and its words."""
    leaking, clear = run.with_verdict(Verdict.LEAK), run.with_verdict(Verdict.NO_LEAK)
    undecided = run.with_verdict(*UNDECIDED)
    if run.control_failed:
        return "open", "The control failed: no verdict can be trusted"
    total = len(leaking + clear + undecided)
    if leaking and not run.unaccepted:
        but = f"; no verdict from {joined(undecided, 'or')}" if undecided else ""
        return "open", f"Only accepted leakage found, by {joined(leaking)}{but}"
    if leaking:
        share = f"{len(leaking)} of {total} checks" if total > 1 else "the one check made"
        names = [name + " (a difference in time)" * _worst_is_in_time(run.checks[name]) for name in leaking]
        return "leak", f"Leakage found by {share}: {joined(names)}"
    if isinstance(snr := run.checks.get("snr"), SnrResult):
        window = snr.nonlinear_window or snr.window
        return "open", f"The samples to look at are {window}" if window else "No window was found"
    if undecided:
        return "open", f"No verdict from {joined(undecided, 'or')}"
    if clear:
        return "clear", f"No leak detected by {joined(clear, 'or')}"
    return "open", "Nothing was tested for leaks"


def changes_headline(changes: BeforeAndAfter) -> tuple[str, str]:
    """Its tone and its words. It is green only if every leak has gone, with no caution."""
    counts = {fate: changes.count(fate) for fate in get_args(Fate)}
    if not any(counts.values()):
        return "open", "Neither run found a leak"
    parts = [f"{count:,} {fate}" for fate, count in counts.items() if count or fate in ("gone", "new")]
    left = counts["new"] + counts["first seen"] + counts["still there"]
    tone = "leak" if left else "open" if counts["not found again"] or changes.cautions else "clear"
    return tone, f"Leaks: {', '.join(parts)}"


def tested(run: RunResult) -> dict[str, object]:
    # Taint tracking counts the inputs that it followed, and takes no traces.
    traced = [each for each in run.checks.values() if not isinstance(each, TaintResult | ResidueResult)]
    counts = [each.traces for each in traced if each.traces]
    origin = {True: ", simulated", False: ", measured", None: ""}[run.simulated]
    facts = {
        "Operands": run.settings.get("bits") and f"{run.settings['bits']} bits",
        "Modulus": run.target.modulus_name,
        "Processor": run.target.device,
        "Cycles": run.cycles and span_text(run.cycles),
        "Traces per check" if len(counts) > 1 else "Traces": counts
        and span_text(Span(min(counts), max(counts))) + origin,
    }
    return {name: fact for name, fact in facts.items() if fact}


def is_unconfirmed(result: Result) -> bool:
    """A key from stored traces that hold neither the key nor an output to try it on."""
    return isinstance(result, KeyResult) and not result.confirmed and not result.key_rank


def worst_news(run: RunResult) -> str:
    """A sentence on the best attack, if one worked."""
    if not run.best_attack:
        return ""
    count, name = run.best_attack
    if is_unconfirmed(run.checks[name]):
        return f"A whole key stands out from {counted(count, 'trace')}, and nothing in the file confirms it."
    rarely = "" if run.attacks[name].traces_needed else ", in under half of its trials"
    return f"An attack got the whole secret from {counted(count, 'trace')}{rarely}."


def unbroken(attacks: Iterable[AttackResult]) -> str:
    """For attacks that count as no break. One may still have won, where guessing could do as well."""
    return "no sure break" if any(each.ever_won for each in attacks) else "not broken"


def _t_measure(result: WelchResult) -> tuple[str, str]:
    worst, height = _worst(result), f"|t| = {wording.short_t(result.height)}"
    if worst and worst.in_time:
        return "time differs", f"{height} for the traces' {'delays' if worst.kind == 'delay' else 'lengths'}"
    if result.verdict == Verdict.LEAK and not worst:
        return "single samples", "differ, though no pair does"
    if worst and worst.traces_to_detect:
        return height, f"shows in about {counted(worst.traces_to_detect, 'trace')}"
    return height, f"threshold {result.threshold:.2f}"


def _timing_measure(result: TimingResult) -> tuple[str, str]:
    spread = result.extremes.max - result.extremes.min
    if not spread:
        return "constant", "in every run"
    edges = ", with edge cases" * (result.extremes != result.cycles)
    public = ", never by the secret alone" * bool(result.follows_public)
    return counted(spread, "cycle"), f"fastest to slowest{edges}{public}"


def measure(result: Result) -> tuple[str, str]:
    """The one figure that says how bad it is, and what to hold it against."""
    match result:
        case Result(verdict=Verdict.NOT_APPLICABLE | Verdict.NOT_EXERCISED):
            pass
        case KeyResult(traces_to_break=int(count)) if is_unconfirmed(result):
            return counted(count, "trace"), "for a whole key, unconfirmed"
        case AttackResult(traces_to_break=int(count)):
            return counted(count, "trace"), "for the whole secret" + ", at times" * (not result.traces_needed)
        case KeyResult(key_rank=int(rank)):
            return f"rank {rank_text(rank)}", "of the true key"
        case KeyResult(verdict=Verdict.LEAK, bytes=[*by_byte]):
            return counted(sum(each.clear for each in by_byte), "byte"), f"clear, of {len(by_byte)}"
        case SnrResult():
            if showing := [each.snr for each in result.bytes if each.shows]:
                return f"SNR {snr_text(max(showing))}", "at the highest peak"
            return "no peak", "above chance"
        case AttackResult():
            words = "not the whole secret" if result.verdict == Verdict.LEAK else unbroken([result])
            return words, f"with {counted(result.traces, 'trace')}"
        case ClassifierResult(accuracy=float(accuracy)):
            return f"{accuracy:.1%} right", "chance is 50%"
        case WelchResult():
            return _t_measure(result)
        case TimingResult():
            return _timing_measure(result)
        case LocatedResult(total_leaks=count) if count:
            return counted(count, "place"), "in the code"
    return "", ""


def _cut_short(result: TTestResult, run: RunResult) -> bool:
    """Whether the window may have left samples out. One from 0 that no trace fills has not."""
    start, _, stop = str(result.window).partition(":")
    longest = result.lengths.max * int(str(run.settings.get("decimate", 1)))
    return not (start == "0" and stop.isdigit() and longest < int(stop) and not result.preprocessing)


def coverage(run: RunResult) -> list[str]:
    """Warnings that checks saw only a part of each trace, by the user's choice or by default."""
    chosen, defaults = wording.coverage_text(run), dict[str, list[str]]()
    for name, result in run.checks.items():
        by_default = not run.settings.get("window")
        if isinstance(result, TTestResult) and result.window and by_default and _cut_short(result, run):
            defaults.setdefault(result.window, []).append(name)
    return [
        *([chosen] if chosen else []),
        *(
            f"{joined(names)} saw only the window {window}. Leaks elsewhere go unseen."
            for window, names in defaults.items()
        ),
    ]


def cautions(run: RunResult) -> list[str]:
    """What narrows every verdict on the page."""
    origin = [] if run.simulated is False else [wording.origin_text(run)]
    return [*origin, *(run.warnings or ()), *coverage(run)]
