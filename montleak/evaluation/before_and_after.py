"""Which leaks went between two runs of one target, and which are new.

Lines are matched as `--baseline` matches them. A leak has gone only if the later run looked there, at least
as hard and on the same bench, and earned its pass. By the same rule, a leak is new only if the earlier run
would have found it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from montleak.capture.window import CallWindow, parse_window
from montleak.evaluation.ci.baseline import match_leaks
from montleak.results.changes import BeforeAndAfter, ChangedLine, CheckChanges, Fate, bench_differences
from montleak.results.checks import (
    UNDECIDED,
    LocatedResult,
    ResidueResult,
    Result,
    TaintResult,
    TimingResult,
    TTestResult,
    Verdict,
    WelchResult,
)
from montleak.results.leaks import Leak, by_line
from montleak.results.runs import RunResult, Scalar
from montleak.results.text import counted, joined

_WithoutTraces = TimingResult | TaintResult | ResidueResult
"""The results of checks that take no power traces."""
_OPERANDS = ("bits", "modulus", "exponent_bits", "curve")
_OF_ANY_CHECK = {"origin", "device", "backend"}
"""What a check that takes no power traces needs of the bench."""
_MARGIN = 3
"""t has a standard deviation of 1, so a peak this far over the threshold is missed once in 700 runs."""
_TOO_FAINT = "A leak this near the threshold can stay under it by chance. Give the {} run more traces."


@dataclass(frozen=True)
class _Side:
    """One check in one of the two runs."""

    name: str
    run: RunResult
    result: Result | None

    @property
    def leaking(self) -> bool:
        return bool(self.result and self.result.verdict == Verdict.LEAK)

    @property
    def leaks(self) -> Sequence[Leak]:
        """Those with a place. Nothing says that a bare sample is the same one in another run."""
        found = self.result.found if self.result and self.leaking else ()
        return [leak for leak in found if leak.address is not None]

    @property
    def height(self) -> float:
        return self.result.height if isinstance(self.result, WelchResult) else 0.0

    @property
    def fingerprints(self) -> Sequence[str]:
        return self.result.fingerprints or () if isinstance(self.result, LocatedResult) else ()

    @property
    def cut_short(self) -> bool:
        return isinstance(self.result, LocatedResult) and self.result.total_leaks > len(self.result.leaks)


def _identity(run: RunResult, key: str) -> Scalar:
    return (run.identity or {}).get(key)


def _fixed_secrets(run: RunResult) -> int:
    return int(_identity(run, "fixed_secrets") or 1)


def _other_conditions(one: RunResult, other: RunResult, result: Result) -> list[str]:
    bench = bench_differences([one, other])
    if isinstance(result, _WithoutTraces):
        bench = [each for each in bench if each in _OF_ANY_CHECK]
    operands = [name for name in _OPERANDS if one.settings.get(name) != other.settings.get(name)]
    # A target file's summary names the function that it calls.
    call = ["the call"] * ("variant" not in one.settings and one.target.summary != other.target.summary)
    return bench + [name.replace("_", " ") for name in operands] + call


def _narrower(run: RunResult, result: Result, other: RunResult) -> bool:
    """Whether cycles that the `other` run tested may have gone untested.

    One window of samples in both is not enough, since a change to the code can move a leak out of it. A
    window on calls moves with the code.
    """
    if isinstance(result, _WithoutTraces):
        return False
    if isinstance(result, WelchResult) and result.samples_untested:
        return True
    window = result.window if isinstance(result, TTestResult) else run.settings.get("window")
    decimated = run.settings.get("decimate", 1) != 1
    # At several samples a cycle, it can reach every cycle and still skip the sample that leaked.
    if decimated and run.settings["decimate"] != other.settings.get("decimate"):
        return True
    on_calls = window and isinstance(parse_window(str(window)), CallWindow)
    if on_calls and window == other.settings.get("window"):
        return decimated
    if coverage := (result.evidence or {}).get("coverage"):
        return (coverage.value or 0) < 1
    return bool(window) or decimated


def _declassified(result: Result) -> set[str]:
    return {*(result.declassified or ())} if isinstance(result, TaintResult | ResidueResult) else set()


def _holds_for_every_input(result: Result | None) -> bool:
    if isinstance(result, ResidueResult):
        # It follows a single input only if all inputs take its path.
        return result.traces == 1
    return isinstance(result, TaintResult) and result.every_input


def _other_inputs(side: _Side, other: _Side) -> bool:
    """Whether the input that showed a leak may have been left out. These checks need only one such input."""
    if not isinstance(side.result, _WithoutTraces):
        return False
    taint = side.run.checks.get("taint")
    one_path = taint and taint.verdict == Verdict.NO_LEAK and _holds_for_every_input(taint)
    same_inputs = side.run.settings.get("seed") == other.run.settings.get("seed")
    return not (same_inputs or one_path or _holds_for_every_input(side.result))


def _too_faint(height: float, side: _Side, other: _Side) -> bool:
    """Whether chance alone could hide from `side` a leak of the `other` run. t grows as √traces."""
    if not (isinstance(side.result, WelchResult) and other.result):
        return False
    return height * math.sqrt(side.result.traces / other.result.traces) < side.result.threshold + _MARGIN


def _weaker(result: Result, other: Result) -> Iterator[str]:
    """How a check that lacks a leak looked less hard than the `other`, which has it."""
    if result.traces < other.traces and not _holds_for_every_input(result):
        yield f"took {counted(result.traces, 'trace')}, against {other.traces:,}"
    if isinstance(result, TTestResult) and any((leak.order or 1) > result.order for leak in other.found):
        yield f"tested only up to order {result.order}"
    if isinstance(result, WelchResult) and isinstance(other, WelchResult) and result.alpha < other.alpha:
        yield "had a stricter --alpha"
    if public := sorted(_declassified(result) - _declassified(other)):
        yield f"declares {joined(public)} public"


def _blind_spot(side: _Side, other: _Side) -> str | None:
    """Why `side` could have missed a leak that the `other` run has."""
    result = side.result
    assert other.result
    if result is None or result.verdict == Verdict.NOT_APPLICABLE:
        return f"The {side.name} run did not make this check."
    if result.verdict in UNDECIDED:
        return f"The {side.name} run reached no verdict."
    if unlike := _other_conditions(side.run, other.run, other.result):
        return f"The runs differ in {joined(unlike)}."
    if len({_identity(each.run, "target_file_and_hooks_sha256") for each in (side, other)}) > 1:
        return (
            "The target file or its hooks have changed, so the runs may have other secrets or inputs. "
            "Run both versions of the code with the same ones."
        )
    if result.verdict == Verdict.NO_LEAK and not result.evidence:
        return f"The {side.name} run kept no evidence for its pass."
    if _narrower(side.run, result, other.run):
        return f"The {side.name} run tested only a part of each trace."
    if weaker := list(_weaker(result, other.result)):
        return f"The {side.name} run {joined(weaker)}."
    if isinstance(result, WelchResult) and _fixed_secrets(side.run) < _fixed_secrets(other.run):
        return f"The {side.name} run tried fewer fixed secrets."
    if _identity(side.run, "firmware_sha256") == _identity(other.run, "firmware_sha256"):
        return "Both runs have the same firmware, so chance or other inputs made the difference."
    if _other_inputs(side, other):
        return (
            f"The {side.name} run tried other inputs, and may have missed a rare one. Give both one --seed."
        )
    return None


def _why_not_gone(before: _Side, after: _Side) -> str | None:
    still = "The later run still finds leakage here, so it earned no pass." if after.leaking else None
    return _blind_spot(after, before) or still


def _why_not_new(before: _Side, after: _Side) -> str | None:
    if doubt := _blind_spot(before, after):
        return doubt
    if before.leaking and (not before.leaks or (before.cut_short and not before.fingerprints)):
        return "The earlier run does not place all of its leaks."
    # `timing` names one branch of many, and after a branch no sample of a t-test has a place.
    if any(
        isinstance(before.result, TimingResult) or (leak.t and leak.kind != "power") for leak in before.leaks
    ):
        return "In the earlier run it may have been hidden behind another leak."
    return None


def _lines(before: _Side, after: _Side, lost: Fate, gained: Fate) -> Iterator[ChangedLine]:
    match = match_leaks(after.leaks, before.leaks, before.fingerprints)
    fresh, missing = {id(leak) for leak in match.new}, {id(leak) for leak in match.gone}
    kept = [line[0] for line in by_line(before.leaks).values() if id(line[0]) not in missing]
    unlisted = {*after.fingerprints} - {leak.fingerprint for leak in after.leaks}
    for first, *_ in by_line(after.leaks).values():
        if id(first) in fresh:
            yield ChangedLine(
                "first seen" if _too_faint(first.height, before, after) else gained, after=first
            )
            continue
        alike = [each for each in kept if each.fingerprint == first.fingerprint]
        earlier = min(alike, key=lambda each: each.source != first.source, default=None)
        kept = [each for each in kept if each is not earlier]
        yield ChangedLine("still there", earlier, first)
    for leak in match.gone:
        fate = "not found again" if _too_faint(leak.height, after, before) else lost
        yield ChangedLine("still there" if leak.fingerprint in unlisted else fate, before=leak)
    if before.leaking and not before.leaks:
        fate = "not found again" if _too_faint(before.height, after, before) else lost
        yield ChangedLine("still there" if after.leaking else fate)
    elif after.leaking and not after.leaks:
        fate = "first seen" if _too_faint(after.height, before, after) else gained
        yield ChangedLine("still there" if before.leaking else fate)


def _check_changes(check: str, earlier: RunResult, later: RunResult) -> CheckChanges:
    before = _Side("earlier", earlier, earlier.checks.get(check))
    after = _Side("later", later, later.checks.get(check))
    not_gone = _why_not_gone(before, after) if before.leaking else None
    not_new = _why_not_new(before, after) if after.leaking else None
    lines = list(
        _lines(before, after, "not found again" if not_gone else "gone", "first seen" if not_new else "new")
    )
    fates = {line.fate for line in lines}
    return CheckChanges(
        check,
        lines,
        why_not_gone=(not_gone or _TOO_FAINT.format(after.name)) if "not found again" in fates else None,
        why_not_new=(not_new or _TOO_FAINT.format(before.name)) if "first seen" in fates else None,
        cut_short=before.cut_short or after.cut_short,
    )


def _cautions(earlier: RunResult, later: RunResult) -> Iterator[str]:
    if earlier.time > later.time:
        yield "The run that is shown as before was made last. Name the earlier folder first."


def _target(run: RunResult) -> tuple[str, bool]:
    return run.target.name, "variant" in run.settings


def before_and_after(earlier: RunResult, later: RunResult) -> BeforeAndAfter | None:
    """None unless both are runs of one target. Results of stored traces do not say what their target was."""
    if not (earlier.identity and later.identity) or _target(earlier) != _target(later):
        return None
    leaking = dict.fromkeys([*earlier.with_verdict(Verdict.LEAK), *later.with_verdict(Verdict.LEAK)])
    checks = [_check_changes(check, earlier, later) for check in leaking]
    return BeforeAndAfter(checks, list(_cautions(earlier, later)))
