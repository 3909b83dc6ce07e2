"""What each pass covers, and what it leaves open, from its evidence."""

from collections.abc import Iterator
from typing import NamedTuple

from montleak.results.checks import Result, TaintResult, TimingResult, TTestResult, Verdict, WelchResult
from montleak.results.runs import RunResult
from montleak.results.text import counted, joined

_NO_EVIDENCE = "The version of montleak that made this run kept no evidence, so its extent is not known."


class Pass(NamedTuple):
    check: str
    covers: str
    limits: list[str]


def _covers(result: Result) -> str:
    if not (result.covers and result.evidence):
        return _NO_EVIDENCE
    if isinstance(result, TimingResult):
        return f"{result.covers} {result.evidence['data'].statement}"
    return result.covers + " It holds for every input." * (
        isinstance(result, TaintResult) and result.every_input
    )


def _unreached(result: Result) -> Iterator[str]:
    if isinstance(result, WelchResult) and result.samples_untested:
        yield f"Too few traces reach the last {counted(result.samples_untested, 'sample')}."


def _limits(result: Result) -> Iterator[str]:
    evidence = result.evidence or {}
    yield from dict.fromkeys(fact.statement for fact in evidence.values() if fact.status == "unknown")
    if "coverage" in evidence and (evidence["coverage"].value or 1) < 1:
        yield "The other cycles that handle a secret were not tested."
    if isinstance(result, TTestResult):
        yield f"Orders above {result.order} were not tested."
    yield from _unreached(result)
    if "sensitivity" in evidence:
        yield f"A weaker leak may show with more than {counted(result.traces, 'trace')}."
    elif not (isinstance(result, TaintResult) and result.every_input):
        yield "Inputs that were not tried may take other paths."
    if isinstance(result, TaintResult):
        yield "It says nothing of power."


def _limits_of_an_order(result: Result) -> Iterator[str]:
    """A check that leaks keeps no evidence, so these come from its other figures."""
    yield "The check as a whole found a leak."
    if isinstance(result, TTestResult) and result.window:
        yield f"Nothing outside the window {result.window} was tested."
    yield from _unreached(result)
    yield f"A weaker leak may show with more than {counted(result.traces, 'trace')}."


def passes(run: RunResult) -> list[Pass]:
    """The checks that passed, and the t-tests that leak at one order and passed another."""
    found = []
    for name in run.with_verdict(Verdict.NO_LEAK, Verdict.LEAK):
        result = run.checks[name]
        by_order = result.verdict_by_order or () if isinstance(result, TTestResult) else ()
        if result.verdict == Verdict.NO_LEAK:
            found.append(Pass(name, _covers(result), list(_limits(result))))
        elif orders := [str(order) for order, own in enumerate(by_order, 1) if own == Verdict.NO_LEAK]:
            covers = f"Only order {joined(orders)}, in {counted(result.traces, 'trace')}."
            found.append(Pass(name, covers, list(_limits_of_an_order(result))))
    return found
