"""Adds to a simulated t-test why its worst leaks arise, and how many traces they need to show."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from montleak.capture.backends.long_runs import LONG_CYCLES
from montleak.capture.campaign import Campaign
from montleak.capture.instruments import find_backend
from montleak.capture.sources.base import Groups
from montleak.capture.sources.overlap import side_by_side
from montleak.capture.time_base import Sampling, TimeBase
from montleak.checks.base import Criteria
from montleak.checks.ttest.forecast import Forecast, enough_traces
from montleak.leakage_models.profile import PHASES
from montleak.locating.causes import causes_of
from montleak.results.checks import TTestResult, Verdict
from montleak.results.leaks import LATENCY, Leak

_EXPLAINED = 5
_CAUSES_BY_KIND = {
    "branch": "other instructions run",
    "latency": LATENCY,
    "timing": "the running time differs",
}


def _unexplained(result: TTestResult, campaign: Campaign) -> tuple[list[Leak], list[int]]:
    """The leaks with what their kind says of them, and which of them the simulator can say more of."""
    leaks = [
        replace(leak, cause=leak.cause or _CAUSES_BY_KIND.get(leak.kind), traces_to_detect=None)
        for leak in result.leaks
    ]
    if result.verdict != Verdict.LEAK or find_backend(campaign.bench.backend).board:
        return leaks, []
    return leaks, [at for at, leak in enumerate(leaks[:_EXPLAINED]) if not leak.in_time]


def _add_causes(leaks: list[Leak], worst: list[int], campaign: Campaign, groups: Groups) -> None:
    for number, part in enumerate(campaign.parts):
        own = [at for at in worst if leaks[at].kind == "power" and (leaks[at].public_value or 0) == number]
        traces = enough_traces(part, leaks[worst[-1]].height)
        causes = causes_of([leaks[at] for at in own], campaign, traces, groups) if own else []
        for at, cause in zip(own, causes, strict=True):
            leaks[at] = replace(leaks[at], cause=cause)


def explained(result: TTestResult, campaign: Campaign, groups: Groups, criteria: Criteria) -> TTestResult:
    """Sets `cause` and `traces_to_detect`, to None where they are not known. `criteria` are each part's."""
    leaks, worst = _unexplained(result, campaign)
    if not worst:
        return replace(result, leaks=leaks, traces_to_detect=None)
    parts = [enough_traces(part, leaks[worst[-1]].height) for part in campaign.parts]
    jobs: list[Callable[[], Any]] = [
        partial(Forecast, campaign, parts, groups, criteria, result, [leaks[at].sample or 0 for at in worst]),
        partial(_add_causes, leaks, worst, campaign, groups),
    ]
    forecast, _ = side_by_side(jobs, criteria.threads if campaign.usual_cycles > LONG_CYCLES else 1)
    for at in worst:
        leaks[at] = replace(
            leaks[at], traces_to_detect=forecast.at(leaks[at].sample or 0, leaks[at].order or 1)
        )
    return replace(result, leaks=leaks, traces_to_detect=forecast.anywhere())


def with_causes_only(
    result: TTestResult, campaign: Campaign, tested: TimeBase, groups: Groups
) -> TTestResult:
    """For an imperfect bench or preprocessed traces, whose noise the forecast has no model of."""
    leaks, worst = _unexplained(result, campaign)
    if worst and isinstance(tested, Sampling) and tested.known and tested.samples_per_cycle in (1, PHASES):
        _add_causes(leaks, worst, campaign.on_perfect_bench(tested), groups)
    return replace(result, leaks=leaks, traces_to_detect=None)
