"""Makes a check of an attack: plans the victim's campaigns, and puts the attack through its trials."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from montleak._progress import Advance
from montleak.attacks.attacker import Attacker, rehearsal
from montleak.attacks.base import Method
from montleak.attacks.chosen import Oracle
from montleak.attacks.trials import Trial, run_trials, score, trace_counts
from montleak.capture.campaign import Campaign
from montleak.capture.instruments import find_backend
from montleak.capture.plans import OneSecret
from montleak.capture.sources.base import Source
from montleak.checks.base import Check, Job, Setup
from montleak.results.checks import AttackResult
from montleak.results.figures import Finding

_TRIALS = 5
_STORED_SAMPLES, _TRIAL_SAMPLES = 125_000_000, 1_200_000_000
"""For a budgeted attack: the most samples that are stored, and that its trials simulate by default."""
_FEWEST_LANES = 8
"""The simulator takes about as long over fewer traces as over this many."""


def _later_trial(victim: Campaign, number: int) -> Campaign:
    """Another name gives another secret, other inputs and other noise."""
    return replace(victim, name=f"{victim.name}-trial-{number}")


def _cost(victim: Campaign, trial: Trial, counts: list[int]) -> int:
    """What a trial took, in simulated samples. About 50 cycles without samples count as one."""
    if trial.batches:
        return trial.batches * victim.usual_cycles
    read = counts[trial.right.index(True)] if any(trial.right) else victim.count
    return max(read, _FEWEST_LANES) * (victim.usual_width + victim.usual_cycles // 50)


def _judge(
    setup: Setup, method: Method, victim: Campaign, stored: list[Campaign], wanted: int
) -> Finding[AttackResult]:
    def victims() -> Iterator[Source]:
        yield from map(setup.rig.open, stored) if stored else [setup.rig.unstored(victim)]
        for number in range(max(1, len(stored)) + 1, wanted + 1):
            yield setup.rig.unstored(_later_trial(victim, number))

    def oracle_of(number: int, first: Source, advance: Advance) -> Oracle:
        return Oracle(setup.rig, _later_trial(victim, number), first, counts[-1], advance)

    method.prepare()
    most = method.traces() if method.chooses_inputs else victim.count
    counts, spent = trace_counts(most, method.fewest_traces), 0
    trials, first = list[Trial](), None
    for source, trial in run_trials(method, victims(), counts, setup.criteria.progress, oracle_of):
        trials.append(trial)
        first = first or source
        spent += (cost := _cost(victim, trial, counts))
        if method.budgeted and not setup.attack.trials and spent + cost > _TRIAL_SAMPLES:
            break
    assert first
    finding = score(method, trials, counts)
    result = finding.result if stored else finding.result.saying("The traces are too long to store.")
    return replace(finding, result=method.review(result, trials[0].guess, first))


def _plan(kind: type[Method], setup: Setup) -> Job:
    victim = setup.campaign(kind.check, OneSecret(), power=kind.needs_power)
    method = kind(
        Attacker(victim, setup.rig, setup.attack, setup.criteria.progress, traces_given=setup.traces_given)
    )
    if (window := method.window()) and not setup.bench.window:
        victim = replace(victim, bench=replace(victim.bench, window=window))
    victim = victim.resized(1 if kind.chooses_inputs else method.traces())
    if find_backend(setup.bench.backend).board:
        # A board cannot give a trace again, so every trial is stored.
        wanted = setup.attack.trials or 1
        stored = [victim, *(_later_trial(victim, number) for number in range(2, wanted + 1))]
    else:
        wanted = setup.attack.trials or _TRIALS
        stored = [] if kind.budgeted and victim.count * victim.usual_width > _STORED_SAMPLES else [victim]
    labelled = [rehearsal(victim, method.labelled_traces)] if method.labelled_traces else []
    return Job([*stored, *labelled], partial(_judge, setup, method, victim, stored, wanted))


def attack_check(kind: type[Method]) -> Check:
    return Check(kind.check, kind.question, partial(_plan, kind), kind.needs_power)
