"""The verdict of Welch's t-test on two groups of traces.

At each sample, t = (m₀ − m₁) / √(s₀²/n₀ + s₁²/n₁). Order 2 tests centred squares, and order 3 standardised
cubes (Schneider and Moradi, CHES 2015). The threshold is Šidák's, over all samples and orders.
"""

import math
from dataclasses import dataclass

from montleak.analysis.accumulators.significance import CLASSIC_THRESHOLD, smallest_effect
from montleak.capture.sources.base import ALL, Groups, Source
from montleak.checks.base import MIN_CLASS, Criteria
from montleak.checks.ttest.placing import Placed, place_findings
from montleak.checks.ttest.scan import Scan, scan_parts
from montleak.results.checks import Span, TTestResult, Verdict, finite
from montleak.results.evidence import Fact
from montleak.results.figures import Figure, Finding, Series
from montleak.results.leaks import Leak
from montleak.results.text import counted, place_text, t_text


def _rounded(curves: list[Series]) -> list[Series]:
    return [Series(each.name, each.x, [float(f"{value:.5g}") for value in each.y]) for each in curves]


def _figures(scan: Scan) -> list[Figure]:
    levels = {f"threshold {scan.threshold:.2f}": scan.threshold, f"{CLASSIC_THRESHOLD}": CLASSIC_THRESHOLD}
    growth = Series("largest |t|", list(scan.growth), [finite(t) for t in scan.growth.values()])
    return [
        Figure("mean", "Mean trace", "sample", "ADC code", _rounded(scan.means)),
        Figure(
            "t",
            "Welch's t",
            "sample",
            "t",
            _rounded(scan.curves),
            "A curve that passes the threshold is a leak. Chance alone passes 4.5 in a long trace.",
            levels=levels,
            mirrored=True,
        ),
        Figure(
            "growth",
            "Largest |t| against traces",
            "traces",
            "|t|",
            [growth],
            "A real leak grows with the square root of the traces, and chance stays level.",
            style="points",
            levels=levels,
            log_x=True,
        ),
    ]


def _stands(scan: Scan, leaks: list[Leak]) -> bool:
    """A few traces prove nothing, unless no noise at all stands between the groups."""
    exact = bool(leaks) and scan.stuck == scan.tested and leaks[0].height == finite(math.inf)
    return bool(leaks) and (min(scan.counts) >= MIN_CLASS or exact)


def _by_order(scan: Scan, leaks: list[Leak]) -> list[Verdict]:
    """A leak has only the order at which its instruction is worst, and one in length is of the first."""
    orders = {leak.order for leak in leaks}
    orders |= {order for order, t in enumerate(scan.largest, 1) if leaks and t > scan.threshold}
    return [Verdict.LEAK if order in orders else Verdict.NOT_EXERCISED for order in range(1, scan.order + 1)]


def _leak_summary(scan: Scan, worst: Leak) -> str:
    reach = f"|t| reaches {t_text(worst.height)} (threshold {scan.threshold:.2f})"
    reach += f" at order {worst.order}" if worst.order != 1 else ""
    if worst.kind == "timing":
        what = "the time varies" if worst.from_latency else "the paths part"
        parted = f"; {what} at {place_text(worst)}" if worst.address is not None else ""
        return f"The groups' traces differ in length: {reach}{parted}."
    where = {"branch": "after the paths part at", "latency": "after the time varies at"}.get(worst.kind, "at")
    return f"{reach} {where} {place_text(worst)}."


def _quiet_summary(scan: Scan) -> str:
    summary = f"|t| stays at {t_text(max(scan.largest))}, under the threshold of {scan.threshold:.2f}."
    if scan.tested < scan.samples:
        summary += f" Too few traces reach {scan.samples - scan.tested:,} of the samples to test them."
    return summary


def _data(scan: Scan, leaks: list[Leak]) -> Fact:
    first, second = scan.counts
    if min(first, second) < MIN_CLASS:
        hint = f" Even so, |t| reaches {t_text(leaks[0].height)}." if leaks else ""
        few = f"The groups have {first:,} and {second:,} traces, and each needs {MIN_CLASS}."
        return Fact("missing", f"{few}{hint} Use more traces.")
    if not scan.tested or min(scan.reached) < 2:
        return Fact("missing", f"No sample is reached by {MIN_CLASS} traces of each group. Move the window.")
    return scan.faults.fact(f"{counted(scan.tested, 'sample')} of {first + second:,} traces")


@dataclass(frozen=True)
class Judged:
    result: TTestResult
    scan: Scan
    placed: Placed

    def finding(self) -> Finding[TTestResult]:
        code_map = self.placed.code_map
        return Finding(self.result, _figures(self.scan), code_map() if code_map else None)


def judge_groups(
    source: Source, groups: Groups, criteria: Criteria, samples: slice = ALL, extremes: tuple[float, ...] = ()
) -> Finding[TTestResult]:
    """Do the two groups' traces differ?"""
    (scan,) = scan_parts(source, [range(source.count)], groups, criteria, samples, extremes)
    return judge_scan(scan, source, groups, criteria).finding()


def judge_scan(scan: Scan, source: Source, groups: Groups, criteria: Criteria) -> Judged:
    placed = place_findings(scan, source, groups)
    leaks = placed.leaks
    effect = smallest_effect(scan.threshold, scan.reached) if min(scan.reached) >= 2 else None
    stands = _stands(scan, leaks)
    summary = _leak_summary(scan, leaks[0]) if stands else _quiet_summary(scan)
    lengths = scan.lengths[0] + scan.lengths[1]
    result = TTestResult(
        verdict=Verdict.LEAK if stands else Verdict.NOT_EXERCISED,
        traces=source.count,
        summary=f"{summary} {placed.notes}".rstrip(),
        evidence={"data": _data(scan, leaks)},
        group_counts=scan.counts,
        samples=scan.samples,
        samples_untested=scan.samples - scan.tested,
        lengths=Span(min(lengths, default=0), max(lengths, default=0)),
        cycles=scan.cycles.span,
        order=criteria.order,
        alpha=criteria.alpha,
        max_t=finite(max(scan.largest)),
        max_t_by_order=[finite(t) for t in scan.largest],
        verdict_by_order=_by_order(scan, leaks if stands else []),
        threshold=scan.threshold,
        samples_over_threshold=scan.over_threshold,
        samples_over_4_5=scan.over_classic,
        min_effect=effect,
        confirmed=any(leak.confirmed for leak in leaks),
        first_divergence=placed.first_divergence,
        path_known=placed.timeline is not None,
        window_start_differs=placed.start_differs,
        leak_count=len(leaks),
        leaks=leaks,
    )
    return Judged(result, scan, placed)
