"""`--baseline`: accepts the findings that an earlier run had too.

It builds on the target file's `[[accept]]` entries and keeps their rules. What may hide behind a known leak
must be known as well, and a check clears the gate only with the evidence that a pass needs.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import UNSET

from montleak.checks.base import Job, Setup
from montleak.errors import InputError
from montleak.evaluation import folder as folders
from montleak.evaluation.ci.members import possible_names
from montleak.evaluation.gate.accepting import Acceptance, as_timing_leaks
from montleak.evaluation.gate.review import Gate
from montleak.results.checks import LocatedResult, Result, TTestResult, Verdict
from montleak.results.leaks import KNOWN, Leak, by_line
from montleak.results.runs import Changes, RunResult, SuiteResult
from montleak.results.serialise import read_results
from montleak.results.text import counted, place_text
from montleak.targets.target import Target

_MOST_NAMED = 3


def read_baseline(path: Path) -> RunResult | SuiteResult:
    """`path` is a results.json, or the folder that holds it."""
    file = path / folders.RESULTS if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"--baseline takes the results.json of an earlier run, and there is no file {file}.")
    return read_results(file)


def earlier_run(baseline: RunResult | SuiteResult, target: Target, name: str | None) -> RunResult | None:
    """What the baseline has on a target. `name` is the target's in its suite, if it is in one."""
    if isinstance(baseline, RunResult):
        return baseline if name in (None, baseline.target.name) else None
    names = [name] if name else possible_names(target.origin.file) if target.origin else []
    return next((baseline.targets[each] for each in names if each in baseline.targets), None)


def _instructions(line: Sequence[Leak]) -> int:
    """Only taint tracking knows them exactly. In a t-test, noise moves the blame about within a line."""
    exact = (leak.addresses or [leak.address or 0] for leak in line if leak.times)
    return len({address for addresses in exact for address in addresses}) or 1


@dataclass(frozen=True)
class Match:
    new: list[Leak]
    gone: list[Leak]


def match_leaks(now: Sequence[Leak], before: Sequence[Leak], fingerprints: Sequence[str] = ()) -> Match:
    """Pairs lines that have one fingerprint. An earlier line vouches for one line, with as many instructions.

    `fingerprints` are those of all earlier lines, if `before` is only the start of their list.
    """
    earlier, current = by_line(before), by_line(now)
    spare = defaultdict[str, list[list[Leak]]](list)
    for line in earlier.values():
        spare[line[0].fingerprint].append(line)
    unlisted = Counter(fingerprints) - Counter(line[0].fingerprint for line in earlier.values())
    new: list[Leak] = []

    def turn(key: object) -> tuple[bool, bool, int]:
        """Of identical lines, one that is accepted is taken for the old one, or else an unmoved one."""
        return not current[key][0].accepted, key not in earlier, -_instructions(current[key])

    for key in sorted(current, key=turn):
        line = current[key]
        fingerprint = line[0].fingerprint
        fitting = [each for each in spare[fingerprint] if _instructions(each) >= _instructions(line)]
        if line[0].address is None:
            new += line  # Nothing says that a sample is the same one as before.
        elif fitting:
            unmoved = earlier.get(key)
            spare[fingerprint].remove(unmoved if unmoved in fitting else min(fitting, key=_instructions))
        elif unlisted[fingerprint]:
            unlisted[fingerprint] -= 1
        else:
            new += line
    grown = {leak.fingerprint for leak in new}
    gone = [line[0] for fingerprint, lines in spare.items() if fingerprint not in grown for line in lines]
    return Match(new, gone)


def _lowest_order(result: Result) -> int:
    return result.lowest_order if isinstance(result, TTestResult) else 1


def _found(result: Result | None) -> Sequence[Leak]:
    return result.found if result and result.verdict == Verdict.LEAK else ()


def _named(leaks: Sequence[Leak]) -> str:
    names = [place_text(each) if each.address or each.sample else each.kind for each in leaks[:_MOST_NAMED]]
    return ", ".join(names) + f" and {len(leaks) - _MOST_NAMED:,} more" * (len(leaks) > _MOST_NAMED)


class _Baseline(Acceptance):
    def __init__(self, setup: Setup, earlier: Mapping[str, Result]) -> None:
        super().__init__(setup)
        self._earlier = earlier
        self.gone: dict[str, list[Leak]] = {}

    def _known_branches(self) -> list[Leak]:
        """The secret branches of the baseline. Its `taint` has them all, and its `timing` only one."""
        taint, timing = (_found(self._earlier.get(check)) for check in ("taint", "timing"))
        branches = as_timing_leaks(taint)
        listed = {each.fingerprint for each in branches}
        return branches + [each for each in timing if each.fingerprint not in listed]

    def _doubt(self, check: str, result: Result, before: Result) -> str | None:
        """Why more may be new, although all that was found is known."""
        if _lowest_order(result) < _lowest_order(before):
            return f"it now leaks at order {_lowest_order(result)}, and did not before"
        entries = [each for each in self._entries if each.check == check]
        hidden = [
            replace(leak, accepted=next((each.reason for each in entries if each.covers(leak)), None))
            for leak in self._hidden(check, result.found)
        ]
        if check != "timing":
            covered = all(leak.accepted for leak in hidden)
            return None if covered else "more may hide behind it. Use --window, or gate on taint"
        if unknown := [leak for leak in match_leaks(hidden, self._known_branches()).new if not leak.accepted]:
            remedy = "" if "taint" in self._earlier else ". Only a baseline with taint knows every branch"
            return f"a secret also decides at {_named(unknown)}{remedy}"
        return None

    def _compared(self, check: str, result: Result, before: Result) -> Result:
        """Both results are leaks."""
        listed, fingerprints = before.found, before.fingerprints if isinstance(before, LocatedResult) else ()
        if check == "timing":
            # Which of several secret branches it names depends on the inputs.
            listed = self._known_branches()
        match = match_leaks(result.found, listed, fingerprints or ())
        if match.gone and check != "timing":
            self.gone[check] = match.gone
        if result.accepted:
            return result
        unknown = {id(leak) for leak in match.new}
        leaks = [
            each if each.accepted or id(each) in unknown else replace(each, accepted=KNOWN)
            for each in result.found
        ]
        if isinstance(result, LocatedResult):
            result = replace(result, leaks=sorted(leaks, key=lambda leak: bool(leak.accepted)))
        result = replace(result, accepted=False)
        if new := [leak for leak in leaks if not leak.accepted]:
            note = f"Not in the baseline: {_named(new)}."
            if isinstance(before, LocatedResult) and before.total_leaks > len(listed) and not fingerprints:
                note += f" It lists only {len(listed)} of its {before.total_leaks:,} leaks, so make it anew."
            return result.saying(note)
        if before.found and not leaks:
            return result.saying("It has no place now, so it cannot be matched with the baseline.")
        if doubt := self._doubt(check, result, before):
            return result.saying(f"What was found is in the baseline, but {doubt}.")
        return replace(result, accepted=True).saying("Nothing is new since the baseline.")

    def apply(self, check: str, result: Result) -> Result:
        result, before = super().apply(check, result), self._earlier.get(check)
        if check == "control" or result.verdict != Verdict.LEAK:
            return result
        if before and before.verdict == Verdict.LEAK:
            return self._compared(check, result, before)
        return result if result.accepted else result.saying("The baseline has no such leak.")


class BaselineGate(Gate):
    """The gate of a run that has a baseline."""

    def __init__(self, setup: Setup, fail_on: list[str], earlier: RunResult | None) -> None:
        super().__init__(setup, fail_on)
        self._earlier = earlier
        self._acceptance = self._baseline = _Baseline(setup, earlier.checks if earlier else {})
        self._gone: dict[str, list[Leak]] = {}
        self.warnings = lambda: self._baseline.warnings() + list(self._notes())

    def review(self, check: str, job: Job, result: Result) -> Result:
        result = super().review(check, job, result)
        before = self._earlier.checks.get(check) if self._earlier and check != "control" else None
        # A check without a verdict does not show that anything went.
        if before and before.verdict == Verdict.LEAK and result.verdict == Verdict.NO_LEAK:
            self._gone[check] = match_leaks((), before.found).gone
        elif result.verdict == Verdict.LEAK and check in self._baseline.gone:
            self._gone[check] = self._baseline.gone[check]
        return result

    def changes(self, results: Mapping[str, Result]) -> Changes:
        leaking = {name: each for name, each in results.items() if each.verdict == Verdict.LEAK}
        new = [name for name, each in leaking.items() if name != "control" and not each.accepted]
        return Changes(new=new, gone=self._gone)

    def _notes(self) -> list[str]:
        name, earlier = self._setup.target.name, self._earlier
        if earlier is None:
            return ["The baseline has no results for this target, so every finding is new."]
        notes = [f"The baseline is a run of {earlier.target.name}."] * (earlier.target.name != name)
        for check, gone in self._gone.items():
            what = f"{counted(len(gone), 'leak')} of the baseline: {_named(gone)}" if gone else ""
            notes.append(f"{check} no longer finds {what or 'the leak of the baseline'}.")
        return notes


def with_fingerprints(result: Result, whole: Result) -> Result:
    """If `result` lists only some of the leaks of `whole`, adds what a later run needs to know the rest."""
    if not isinstance(result, LocatedResult) or len(whole.found) <= len(result.leaks):
        return result
    lines = by_line([leak for leak in whole.found if leak.address is not None])
    return replace(result, fingerprints=[line[0].fingerprint for line in lines.values()] or UNSET)
