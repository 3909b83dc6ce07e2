"""`taint`: does a branch, skip, jump, address or instruction's time depend on a secret?

This is dynamic taint tracking, as in Langley's ctgrind. The engine marks the bits of the secret fields,
carries the marks through every instruction, and reports each decision that a marked bit enters.
"""

from dataclasses import replace
from functools import partial

from msgspec import UNSET

from montleak import _engine
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Random, SecretVersusPublic
from montleak.capture.taint import declassified, follow_secrets, verify_inputs
from montleak.capture.timeline import Timeline
from montleak.checks.base import Check, Job, Setup
from montleak.results.checks import TaintResult, Verdict
from montleak.results.figures import Finding
from montleak.results.leaks import Leak, LeakKind
from montleak.results.text import counted, declassified_text, place_text
from montleak.targets.firmware.elf import Symbol
from montleak.targets.firmware.harness import RANDOM

_NOUNS: dict[LeakKind, str] = {
    "branch": "branch",
    "skip": "skip",
    "jump": "indirect jump",
    "address": "address",
    "peripheral": "write to a pin or peripheral",
    "latency": "time of the instruction",
}
STEERING = ("branch", "skip", "jump")
"""The kinds of finding that choose a path."""


def taint_campaign(setup: Setup) -> Campaign:
    """In the engine whatever the back end, and with new public values in every trace."""
    plan = SecretVersusPublic(1, 1 << 30) if setup.target.blueprint.secrets_only else Random()
    bench = replace(setup.bench, backend="sim")
    return replace(setup.campaign("taint", plan, power=False), bench=bench)


def _plan(setup: Setup) -> Job:
    campaign = taint_campaign(setup)
    return Job([campaign], partial(_judge, campaign))


def _grouped(leaks: list[Leak]) -> Leak:
    """The first that the secret reaches as data, or else the first, standing for all."""
    return replace(
        min(leaks, key=lambda each: bool(each.follows)),
        times=sum(each.times or 0 for each in leaks),
        addresses=sorted({each.address or 0 for each in leaks}),
    )


def _users_frames(frames: list[int], supplied: Symbol | None) -> list[int]:
    """An instruction and its callers, the innermost first, without the supplied random function."""
    code = range(supplied.address, supplied.address + supplied.size) if supplied else ()
    inside = [depth for depth, address in enumerate(frames[:-1], 1) if address in code]
    return frames[max(inside, default=0) :]


def taint_leaks(report: _engine.TaintReport, timeline: Timeline) -> list[Leak]:
    """One for each kind, source line and caller.

    Those that the secret reaches as data come first, and then those that only follow. Within each part
    branches come first, and then what runs first.
    """
    supplied = timeline.firmware.symbols.get(RANDOM)
    findings = sorted(report.findings, key=lambda each: each[3])
    stacks = [
        [timeline.place(at) for at in _users_frames([address, *reversed(callers)], supplied)]
        for address, _, _, _, callers, _ in findings
    ]
    shown_at = {each[0]: stack[0] for each, stack in zip(findings[::-1], stacks[::-1], strict=True)}
    groups: dict[object, list[Leak]] = {}
    for (_, kind, times, cycle, _, cause), (place, *calls) in zip(findings, stacks, strict=True):
        caller = next((each.source for each in calls if each.code), None)
        follows = (
            None if cause is None else shown_at.get(cause, timeline.place(cause)).source or f"{cause:#06x}"
        )
        leak = Leak(kind=kind, cycle=cycle, times=times, called_from=caller, follows=follows, **vars(place))
        groups.setdefault((kind, place.function, place.source or place.address, caller), []).append(leak)
    leaks = map(_grouped, groups.values())
    return sorted(leaks, key=lambda leak: (bool(leak.follows), leak.kind not in STEERING, leak.cycle))


def _leak_summary(leaks: list[Leak]) -> str:
    first = leaks[0]
    summary = f"The {_NOUNS[first.kind]} at {place_text(first)} depends on a secret"
    if first.called_from and not first.code:
        summary += f", in a call from {first.called_from}"
    if first.follows:
        summary += f" by way of {first.follows}"
    more = sum(bool(each.follows) == bool(first.follows) for each in leaks[1:])
    summary += f", as {'do' if more > 1 else 'does'} {more:,} more." if more else "."
    if rest := len(leaks) - 1 - more:
        summary += f" Another {rest:,} only {'follow' if rest > 1 else 'follows'} from what a secret decided."
    return summary


def _judge(campaign: Campaign) -> Finding[TaintResult]:
    verify_inputs(campaign)
    report = follow_secrets(campaign)
    public = declassified(campaign, report)
    leaks = taint_leaks(report, campaign.timeline()) if report.findings else []
    if leaks:
        verdict, summary = Verdict.LEAK, _leak_summary(leaks)
    elif report.steered:
        verdict = Verdict.NOT_EXERCISED
        summary = (
            f"None does, on the paths that {counted(report.traces, 'input')} took. "
            "Other public inputs may lead to other paths or addresses."
        )
    else:
        verdict = Verdict.NOT_EXERCISED
        summary = "None does, for any input: the simulator finds one path and one set of addresses for all."
    return Finding(
        TaintResult(
            verdict=verdict,
            traces=report.traces,
            summary=summary + declassified_text(public),
            evidence={},
            every_input=not report.steered,
            declassified=public or UNSET,
            leak_count=len(leaks),
            leaks=leaks,
        )
    )


TAINT = Check(
    "taint",
    "Does a branch, skip or address depend on a secret?",
    _plan,
    needs_power=False,
    leak_kinds=tuple(_NOUNS),
    evidence=("model", "secret", "work"),
    varies_secrets=False,
)
