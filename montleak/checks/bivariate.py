"""`bivariate`: the t-test on pairs of samples, for masked code whose shares leak at different times.

It tests the centred product (xᵢ − mᵢ)(xⱼ − mⱼ) of every pair i ≤ j, each group about its own means
(Schneider and Moradi, CHES 2015).
"""

from dataclasses import replace
from functools import partial

import numpy as np

from montleak._resources import require_memory
from montleak.analysis import TTest
from montleak.analysis.accumulators.bivariate import PairTest
from montleak.analysis.accumulators.significance import smallest_effect
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Coin, FixedVersusRandom, Random, SecretVersusPublic
from montleak.capture.sources.base import ALL, CYCLES, LENGTH, Groups, Source, by_bit
from montleak.capture.sources.part import Part
from montleak.checks.base import MIN_CLASS, Check, Job, Setup
from montleak.checks.cycle_histogram import CycleHistogram
from montleak.checks.ttest.pairs import PairScan, Stratum, group_counts, scan_pairs
from montleak.checks.ttest.public_values import shared_criteria
from montleak.locating.pairs import pair_leaks
from montleak.results.checks import NotApplicable, NoVerdict, PairResult, Result, Verdict, finite
from montleak.results.evidence import Fact, Row
from montleak.results.figures import Figure, Finding, Series
from montleak.results.leaks import Leak
from montleak.results.text import place_text, t_text
from montleak.targets.routine import BIT

_MOST_SAMPLES = 4096


def _plan(setup: Setup) -> Job:
    """The groups are those of `bit-tvla` where the target has a secret decision, and else those of `tvla`."""
    blueprint = setup.target.blueprint
    step, groups, narrower = blueprint.landmarks.step, Groups(), "--window"
    if step and step.alone:
        bench, narrower = replace(setup.bench, window=None), "--samples-per-cycle 1"
        campaign = Campaign("bivariate", setup.target, step.alone, Coin(), setup.step_traces, bench)
    elif step:
        campaign, groups = setup.campaign("bivariate", Random()), Groups(names=(BIT,), split=by_bit)
    elif blueprint.secrets_only:
        plan = SecretVersusPublic.for_t_test(blueprint.operation, setup.traces, {}, setup.fixed_secrets)
        campaign = setup.campaign("bivariate", plan)
    else:
        campaign = setup.campaign("bivariate", FixedVersusRandom())
    width, way_out = campaign.usual_width, f"Use {narrower} or --decimate."
    if width > _MOST_SAMPLES:
        raise NotApplicable(
            f"A trace has {width:,} samples, and this test takes {_MOST_SAMPLES:,} at most. {way_out}"
        )
    require_memory(PairTest.bytes_needed(width), "The bivariate t-test", way_out)
    return Job([campaign], partial(_judge, setup, campaign, groups))


def _leaks(
    campaign: Campaign,
    source: Source,
    groups: Groups,
    scans: list[tuple[list[Stratum], PairScan]],
    notable: list[int],
) -> list[Leak]:
    """One for each instruction, from the test in which it is worst."""
    found: list[Leak] = []
    for strata, scan in scans:
        if scan.over_threshold:
            own = source if len(strata) == len(campaign.parts) else Part(source, strata[0].traces)
            # The path of one public value: between two, it may part without a secret to blame.
            first = strata[0].traces
            timeline = Part(source, first).timeline([at - first.start for at in notable if at in first])
            found += pair_leaks(scan.strongest, scan.partners, scan.threshold, own, groups, timeline)
    worst: dict[object, Leak] = {}
    for leak in sorted(found, key=lambda leak: -leak.height):
        worst.setdefault((leak.kind, leak.address, leak.address is None and leak.sample), leak)
    return list(worst.values())


def _figure(scan: PairScan) -> Figure:
    heights = [float(f"{finite(each):.5g}") for each in scan.heights]
    return Figure(
        "pairs",
        "Largest |t| of any pair with this sample",
        "sample",
        "|t|",
        [Series("centred products", [float(at) for at in range(len(heights))], heights)],
        "Both samples of a leaking pair pass the threshold.",
        levels={f"threshold {scan.threshold:.2f}": scan.threshold},
    )


def _too_few(strata: list[Stratum]) -> str | None:
    counts = group_counts(strata)
    few = f"The groups have {counts[0]:,} and {counts[1]:,} traces, and each needs {MIN_CLASS}."
    return few if min(counts) < MIN_CLASS else None


def _judge(setup: Setup, campaign: Campaign, groups: Groups) -> Finding[Result]:
    """A first pass finds the means. The products about them are tested for each public value, and for all."""
    source, criteria, cycles = setup.rig.open(campaign), setup.criteria, CycleHistogram()
    strata = [Stratum(part, TTest(threads=criteria.threads)) for part in campaign.parts]
    apart = [[each] for each in strata] if len(strata) > 1 else []
    advance = criteria.progress("pairs", (3 if apart else 2) * source.count)
    for each in strata:
        names = [*groups.names, CYCLES, LENGTH]
        for batch, metadata in source.feed(each.first_order, each.traces, ALL, names, groups.split):
            cycles.add(batch, metadata)
            advance(len(batch))
    counts, width = group_counts(strata), max(each.first_order.counts.shape[1] for each in strata)
    shared = min(int(np.sum(each.first_order.counts.sum(axis=0) == len(each.traces))) for each in strata)
    if lacking := _too_few(strata) if shared else "No sample is in every trace.":
        untested = NoVerdict(lacking, source.count).result
        return Finding(
            replace(untested, cycles=cycles.span, details={"group_counts": counts, "samples": width})
        )

    alpha, pairs = shared_criteria(criteria, campaign.parts).alpha, shared * (shared + 1) // 2
    tests = [each for each in (*apart, strata) if not _too_few(each)]
    scans = [(each, scan_pairs(source, groups, each, shared, alpha, advance)) for each in tests]
    leaks = _leaks(campaign, source, groups, scans, cycles.notable)
    leaking = [scan for _, scan in scans if scan.over_threshold]
    scan = max(leaking, key=lambda scan: scan.largest, default=scans[-1][1])
    threshold, largest, effect = (
        scan.threshold,
        finite(scan.largest),
        smallest_effect(scan.threshold, scan.counts),
    )
    summary = f"|t| stays at {t_text(largest)} over {pairs:,} pairs, under the threshold of {threshold:.2f}."
    verdict, evidence = Verdict.NOT_EXERCISED, dict[Row, Fact]()
    if leaks:
        verdict = Verdict.LEAK
        places = f"{place_text(leaks[0].partner or leaks[0])} with {place_text(leaks[0])}"
        summary = f"|t| reaches {t_text(largest)} (threshold {threshold:.2f}) on the product of {places}."
    elif lacking := next(filter(None, map(_too_few, apart)), None):
        evidence["data"] = Fact("missing", f"Each public value is tested by itself. {lacking}")
    elif shared < width:
        lacking = f"The last {width - shared:,} samples, which some traces lack, were not tested."
        evidence["data"] = Fact("missing", f"{lacking} Choose a --window that every trace has.")
    if not leaks and any(each.leaks_alone(threshold) for each in strata):
        verdict = Verdict.LEAK
        summary += " But single samples already differ between the groups: `tvla` or `bit-tvla` locates that."
    result = PairResult(
        verdict=verdict,
        traces=source.count,
        summary=summary,
        evidence=evidence,
        group_counts=counts,
        samples=width,
        cycles=cycles.span,
        samples_untested=width - shared,
        pairs=pairs,
        pairs_over_threshold=scan.over_threshold,
        alpha=criteria.alpha,
        max_t=largest,
        threshold=threshold,
        min_effect=effect,
        leaks=leaks,
    )
    return Finding(result, [_figure(scan)])


BIVARIATE = Check(
    "bivariate",
    "Do two samples together give away what neither does alone?",
    _plan,
    leak_kinds=("power", "branch", "latency"),
)
