"""A t-test for each part of a campaign, and one over them all.

A part has one public value and one fixed secret. Apart, the tests find what differs from one part to the
next, such as secret ⊕ public, and would cancel in a sum. Together, they find weaker leaks of the secret.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import UNSET

from montleak.capture.sources.base import ALL, Groups, Source
from montleak.capture.sources.overlap import side_by_side
from montleak.capture.sources.part import Part
from montleak.checks.base import Criteria
from montleak.checks.ttest.scan import scan_parts
from montleak.checks.ttest.verdict import judge_groups, judge_scan
from montleak.evidence.rule import earn
from montleak.locating.listing import listing
from montleak.results.checks import PublicValueTest, TTestResult, Verdict
from montleak.results.evidence import Evidence
from montleak.results.figures import Finding
from montleak.results.leaks import Leak


def shared_criteria(criteria: Criteria, parts: Sequence[range]) -> Criteria:
    """The tests share the probability of a false positive."""
    return replace(criteria, alpha=criteria.alpha / (len(parts) + 1)) if len(parts) > 1 else criteria


def _leaks(result: TTestResult, public_value: int | None) -> list[Leak]:
    found = result.leaks if result.verdict == Verdict.LEAK else ()
    return [replace(leak, public_value=public_value) for leak in found]


def _merged_leaks(apart: list[TTestResult], together: TTestResult) -> list[Leak]:
    """One leak for each instruction, from the test in which it is worst."""
    leaks = [leak for number, result in enumerate(apart) for leak in _leaks(result, number)]
    overall = _leaks(together, None)
    if any(leak.kind != "power" for leak in overall):
        # A public value may move the instructions, so its own test describes a leak best.
        known = {(leak.kind, leak.address) for leak in leaks}
        overall = [leak for leak in overall if (leak.kind, leak.address) not in known]
    worst: dict[object, Leak] = {}
    for leak in sorted(leaks + overall, key=lambda leak: -leak.height):
        worst.setdefault((leak.kind, leak.address, leak.address is None and leak.sample), leak)
    return list(worst.values())


def _brief(result: TTestResult) -> PublicValueTest:
    """A part needs only sound data. It loses its pass again if the whole earns none."""
    return PublicValueTest(
        traces=result.traces,
        verdict=earn(result, ["data"], lambda row, _: (result.evidence or {})[row]).verdict,
        max_t=result.max_t,
        threshold=result.threshold,
        min_effect=result.min_effect,
    )


def _pooled_data(apart: list[TTestResult], together: TTestResult) -> Evidence:
    """Every part must have sound data of its own."""
    faulty = next((each for each in (together, *apart) if each.lacks_evidence), together)
    fact = (faulty.evidence or {})["data"]
    if faulty is together:
        return {"data": fact}
    return {"data": replace(fact, statement=f"Each public value is tested by itself. {fact.statement}")}


def judge_parts(
    source: Source,
    parts: Sequence[range],
    groups: Groups,
    criteria: Criteria,
    samples: slice = ALL,
    extremes: tuple[float, ...] = (),
) -> Finding[TTestResult]:
    """Its figures are those of the test with the worst leak."""
    if len(parts) < 2:
        return judge_groups(source, groups, criteria, samples, extremes)
    shared, sources = shared_criteria(criteria, parts), [*(Part(source, each) for each in parts), source]
    scans = scan_parts(source, parts, groups, shared, samples, extremes)
    jobs = [
        partial(judge_scan, scan, each, groups, shared) for scan, each in zip(scans, sources, strict=True)
    ]
    tests = side_by_side(jobs, criteria.threads if source.sweeps else 1)
    *apart, together = results = [each.result for each in tests]
    leaks = _merged_leaks(apart, together)
    # A test's summary speaks of its own worst leak, so that must be one which was kept.
    heads = [each.leaks[0].t for each in results if each.leaks]
    number = next((leak.public_value for leak in leaks if leak.t in heads), None)
    worst = tests[number if isinstance(number, int) else -1].finding()
    result = replace(
        worst.result,
        traces=source.count,
        group_counts=together.group_counts,
        cycles=together.cycles,
        alpha=criteria.alpha,
        verdict_by_order=[
            Verdict.LEAK if Verdict.LEAK in each else Verdict.NOT_EXERCISED
            for each in zip(*(each.verdict_by_order or () for each in results), strict=True)
        ],
        evidence=_pooled_data(apart, together),
        public_values=[_brief(each) for each in apart],
    )
    if not leaks:
        return replace(worst, result=result)
    confirmed = any(leak.confirmed for leak in leaks)
    result = replace(result, verdict=Verdict.LEAK, confirmed=confirmed, leak_count=len(leaks), leaks=leaks)
    if isinstance(number, int):
        result = result.saying(
            f"That is in the {len(parts[number]):,} traces of one fixed secret and public value."
        )
    if (code := worst.code_map) and (timeline := tests[number or 0].placed.timeline):
        shown = [line.address for line in code.listing if line.address is not UNSET]
        code = replace(code, listing=listing(timeline, leaks, shown))
    return Finding(result, worst.figures, code)
