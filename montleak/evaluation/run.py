"""The main job: build the firmware, run the checks, and write the results."""

import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from msgspec import UNSET

from montleak import _engine
from montleak._outputs import CannotWrite, refuse_existing
from montleak._progress import Advance, Progress, no_progress
from montleak._resources import size_text
from montleak.analysis.classifiers.templates import checked_classifier
from montleak.attacks.attacker import AttackOptions
from montleak.capture.bench import Bench
from montleak.capture.budget import LESS_DISK, Cost, affordable, estimate, worth_storing
from montleak.capture.campaign import Campaign
from montleak.capture.instruments import find_backend
from montleak.capture.rig import Rig, store_path
from montleak.capture.sources.recorder import BoardRecorder, not_replayable
from montleak.capture.sources.simulated import Simulated
from montleak.capture.store.recording import refuse_changes, require_room, room_needed
from montleak.checks.base import DEFAULT_TRACES, FIXED_SECRETS, Check, Job, Setup
from montleak.checks.imperfect import judge_preprocessed
from montleak.checks.registry import CHECKS, DEFAULT_CHECKS, OWN_DEFAULT_CHECKS
from montleak.errors import InputError, unknown
from montleak.evaluation import folder as folders
from montleak.evaluation.bench_notes import board_notes, clipped_share, clipping_warnings, profile_warnings
from montleak.evaluation.ci.baseline import BaselineGate, earlier_run, read_baseline, with_fingerprints
from montleak.evaluation.conclusion import conclusion
from montleak.evaluation.cycles import count_cycles
from montleak.evaluation.figures import run_figures
from montleak.evaluation.gate.review import Gate
from montleak.evaluation.options import (
    BENCH_OPTIONS,
    MOST_TRACES,
    TARGET_OPTIONS,
    Options,
    bench_settings,
    fixed_secrets,
    flag,
    make_bench,
    make_criteria,
    make_steps,
    make_target,
)
from montleak.evaluation.workers import SCALE_OPTIONS, chosen_cluster
from montleak.preprocessing.campaigns import CampaignSteps
from montleak.preprocessing.steps import NONE
from montleak.results.checks import AttackResult, NotApplicable, NoVerdict, Result, Span
from montleak.results.figures import Finding
from montleak.results.runs import ProfileNotes, RunHeader, RunResult, Scalar, Settings, Subject, SuiteResult
from montleak.results.serialise import read_json
from montleak.targets.catalogue.moduli import modulus_name

RUN_OPTIONS = (
    *TARGET_OPTIONS,
    *BENCH_OPTIONS,
    *SCALE_OPTIONS,
    *("check", "traces", "order", "alpha", "fail_on", "no_store", "resume", "out"),
    *("trials", "fixed_secrets", "classifier", "attack", "baseline", "preprocess"),
)
_MOST_TRIALS = 100_000
_SECRETS = "fixed_secrets"


def _check_names(options: Options, name: str) -> list[str]:
    names = [part.strip() for each in options.texts(name) for part in each.split(",")]
    for each in names:
        if each not in CHECKS:
            raise unknown("check", each, CHECKS)
    return [each for each in CHECKS if each in names]


def command_line(settings: Settings) -> str:
    words = ["capture", "run"]
    for name, value in settings.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words.append(flag(name) if each is True else f"{flag(name)}={each}")
    return shlex.join(words)


def _chosen_checks(options: Options, fail_on: list[str]) -> list[Check]:
    asked = _check_names(options, "check") + ["attack"] * ("attack" in options.given)
    chosen = {*(asked or (OWN_DEFAULT_CHECKS if "target" in options.given else DEFAULT_CHECKS)), *fail_on}
    return [check for check in CHECKS.values() if check.id in chosen]


def _attack_options(options: Options, checks: list[Check]) -> AttackOptions:
    function = options.given.get("attack")
    if not (function is None or callable(function)):
        raise InputError(f"attack must be a function from traces to a dict of guesses, not {function!r}.")
    classifier = checked_classifier(options.given.get("classifier"), CHECKS["template"] in checks)
    return AttackOptions(options.optional_integer("trials", 1, _MOST_TRIALS), classifier, function)


class Run:
    """One `capture run`. The constructor checks all that can be checked beforehand, and writes nothing."""

    def __init__(
        self,
        given: Mapping[str, object],
        progress: Progress = no_progress,
        name: str | None = None,
        baseline: RunResult | SuiteResult | None = None,
    ) -> None:
        """A suite gives the target's `name` in it, and the `baseline` that it has read."""
        options, earlier = Options(given, RUN_OPTIONS), None
        self.folder, self._resume = options.path("out"), options.switch("resume")
        if self._resume:
            if self.folder is None:
                raise InputError("--resume needs --out, with the folder of the run to finish.")
            earlier = read_json(self.folder / folders.SETTINGS, RunHeader)
            if earlier.settings and "target" in earlier.settings and _SECRETS not in (earlier.identity or {}):
                # A run that does not say had one fixed secret.
                earlier = replace(earlier, settings={**earlier.settings, _SECRETS: 1})
            options = Options({**(earlier.settings or {}), **options.given}, RUN_OPTIONS)
        elif self.folder:
            folders.refuse_used(self.folder, "Choose another --out, or add --resume to finish that run.")

        self._progress, self._current = progress, ""
        self._fail_on = _check_names(options, "fail_on")
        checks, bench = _chosen_checks(options, self._fail_on), make_bench(options)
        self._cluster, self._backend = chosen_cluster(options, bench), find_backend(bench.backend)
        self._store = not options.switch("no_store") and self._cluster is None
        if self._backend.board and not self._store:
            raise not_replayable(bench.backend)
        self.setup = self._set_up(options, bench, checks)
        self._gate, self._baseline = Gate(self.setup, self._fail_on), options.path("baseline")
        self._inapplicable: set[str] = set()
        self._tested: dict[str, Sequence[Campaign]] = {}
        self._jobs = {check.id: self._plan(check) for check in checks}
        if self._baseline:
            before = earlier_run(baseline or read_baseline(self._baseline), self.setup.target, name)
            # A baseline asks for a gate. Without --fail-on, that is on every check that applies.
            applying = [each for each in self._jobs if each != "control" and each not in self._inapplicable]
            self._fail_on = self._fail_on or applying or list(self._jobs)
            self._gate = BaselineGate(self.setup, self._fail_on, before)
        self._campaigns = [campaign for job in self._jobs.values() for campaign in job.campaigns]

        folder = self.folder or folders.RUNS / "new"
        self._stores = {store_path(folder, each): each for each in self._campaigns if self._store}
        self._unstored_bytes = 0
        if not ({"traces", "no_store"} & options.given.keys()) and not worth_storing(self._stores):
            self._unstored_bytes, self._store, self._stores = room_needed(self._stores), False, {}

        self.settings, self._identity = self._describe()
        if earlier and self.folder:
            decisive = {**self.settings, **self._identity}
            del decisive["fail_on"], decisive["max_cycles"], decisive["profile"]
            decisive.pop("trials", None)
            if "device_sha256" in decisive:
                del decisive["device"]  # A device file may have moved.
            decisive.pop("baseline", None)
            refuse_changes({**(earlier.settings or {}), **(earlier.identity or {})}, decisive, self.folder)
        require_room(self._stores, LESS_DISK)
        if not self._resume:
            refuse_existing(*self._stores)

    @cached_property
    def cost(self) -> Cost:
        return estimate(self._campaigns, room_needed(self._stores), must_store=self._backend.board)

    def _stage(self, label: str, total: int) -> Advance:
        return self._progress(f"{self._current}: {label}" if self._current else label, total)

    def _set_up(self, options: Options, bench: Bench, checks: list[Check]) -> Setup:
        criteria, traces = (
            make_criteria(options, self._stage),
            options.integer("traces", DEFAULT_TRACES, 1, MOST_TRACES),
        )
        target, given = make_target(options), "traces" in options.given
        bench = replace(bench, profile=make_bench(options, target.firmware.device).profile)
        long_operation = target.blueprint.window is not None
        if not given and (long_operation or target.origin):
            traces = affordable(target, bench, traces)
        rig, attack = Rig(self._stage, resume=self._resume), _attack_options(options, checks)
        secrets = fixed_secrets(options, FIXED_SECRETS)
        steps = CampaignSteps(make_steps(options, bench))
        rig.preprocess = steps if steps.steps or bench.scope else None
        return Setup(
            target, bench, traces, criteria, rig, given or not long_operation, secrets, attack, steps
        )

    def _plan(self, check: Check) -> Job:
        try:
            if check.needs_power and not self._backend.records_power:
                raise NotApplicable(f"The {self._backend.name} back end records no power.")
            job = check.plan(self.setup)
        except NoVerdict as reason:
            if isinstance(reason, NotApplicable):
                self._inapplicable.add(check.id)
            finding = Finding(reason.result)
            return Job([], lambda: finding)
        for campaign in job.campaigns:
            self.setup.rig.recorder(campaign)
        return job

    def _describe(self) -> tuple[Settings, Mapping[str, Scalar]]:
        setup, steps = self.setup, [str(step) for step in self.setup.preprocessing.steps]
        settings: Settings = {
            **setup.target.settings(),
            **bench_settings(setup.bench),
            **({"preprocess": steps or [NONE]} if setup.rig.preprocess else {}),
            "check": list(self._jobs),
            "traces": setup.traces if setup.traces_given else None,
            **({"trials": setup.attack.trials} if setup.attack.trials else {}),
            **({_SECRETS: setup.fixed_secrets} if setup.fixed_secrets != FIXED_SECRETS else {}),
            "order": setup.criteria.order,
            "alpha": setup.criteria.alpha,
            "fail_on": self._fail_on,
            **({"baseline": str(self._baseline.absolute())} if self._baseline else {}),
            "no_store": not self._store,
        }
        return settings, {
            **setup.target.identity(),
            "profile_sha256": setup.bench.profile.digest,
            **({_SECRETS: setup.fixed_secrets} if setup.target.origin else {}),
            "engine": _engine.SIMULATOR_REVISION,
        }

    def _judge(self, check: str) -> Finding[Result]:
        self._current, job = check, self._jobs[check]
        try:
            finding = judge_preprocessed(job, self.setup.preprocessing)
        except NoVerdict as reason:
            finding = Finding(reason.result)
        result = replace(finding.result, question=finding.result.question or CHECKS[check].question)
        result = with_fingerprints(self._gate.review(check, job, result), result)
        self._tested[check] = self.setup.preprocessing.as_tested(job.campaigns)
        self.setup.rig.close_stores()
        return replace(finding, result=result)

    def _cycles(self, results: Mapping[str, Result]) -> Span:
        """Of the whole operation, over every campaign that ran it."""
        target, bench = self.setup.target, self.setup.bench
        spans = [
            cycles
            for name, job in self._jobs.items()
            if (cycles := results[name].cycles) and job.campaigns[0].routine is target.blueprint.operation
        ]
        if not spans:
            found = count_cycles(target, replace(bench, backend="sim") if self._backend.board else bench)
            return Span(found.cycles_min, found.cycles_max)
        return Span(min(each.min for each in spans), max(each.max for each in spans))

    def _warnings(self, results: Mapping[str, Result]) -> list[str]:
        found = []
        campaign = next((each for each in self._campaigns if each.power), None)
        if campaign and not self._backend.board:
            share = clipped_share(Simulated(campaign), campaign.bench.profile.adc_bits)
            found += clipping_warnings(share, "Lower the gain or the noise.")
        if self._unstored_bytes:
            found.append(
                f"The traces were not stored: they would take {size_text(self._unstored_bytes)}, and the "
                f"seed gives them again. To store them, give their number: --traces {self.setup.traces}."
            )
        if self._cluster and self.setup.preprocessing.steps:
            found.append("The workers had little to do: preprocessing reads every trace in this process.")
        if self.setup.attack.trials and not any(isinstance(each, AttackResult) for each in results.values()):
            found.append("--trials had no effect: it repeats attacks, such as --check cpa, and none ran.")
        return (
            found
            + profile_warnings(self.setup.target, self.setup.bench)
            + self.setup.target.warnings()
            + self._gate.warnings()
        )

    def execute(self) -> RunResult:
        try:
            return self._execute()
        except CannotWrite as error:
            if self.folder and (self.folder / folders.SETTINGS).exists():
                raise folders.after_failed_run(self.folder, error) from error
            raise

    def _execute(self) -> RunResult:
        rig = self.setup.rig
        with rig, self._cluster.running(self.setup) if self._cluster else nullcontext():
            # A board that does not answer shall leave no folder behind.
            if self._campaigns and isinstance(recorder := rig.recorder(self._campaigns[0]), BoardRecorder):
                recorder.instrument.open()
            started, header = time.perf_counter(), RunHeader(settings=self.settings, identity=self._identity)
            if not (self._resume and self.folder):
                self.folder = folders.claim(self.folder, self.setup.target.name, header)
            rig.folder = self.folder if self._store else None
            findings = {check: self._judge(check) for check in self._jobs}
        run = self._result(
            {check: finding.result for check, finding in findings.items()}, self.folder, started
        )
        folders.write_outputs(self.folder, run, run_figures(findings, self.setup.target, self._tested))
        return run

    def _result(self, results: Mapping[str, Result], folder: Path, started: float) -> RunResult:
        target, profile, backend = self.setup.target, self.setup.bench.profile, self._backend
        stores = {each.name: store_path(folder, each) for each in self._campaigns if backend.board}
        scope, board_warnings = board_notes(stores)
        modelled = backend.simulated and backend.records_power
        return RunResult(
            simulated=backend.simulated,
            settings=self.settings,
            identity=self._identity,
            command=command_line(self.settings),
            target=Subject(
                name=target.name,
                summary=target.summary,
                device=target.firmware.device.title,
                modulus_name=modulus_name(target.parameters.modulus, target.parameters.bits),
                code_bytes=target.code_bytes,
            ),
            profile=ProfileNotes(profile.description, profile.measured, profile.assumed)
            if modelled
            else None,
            cycles=self._cycles(results),
            checks=results,
            scope=scope if backend.board else UNSET,
            warnings=board_warnings + self._warnings(results),
            meaning=conclusion(results, target),
            baseline=self._gate.changes(results) if isinstance(self._gate, BaselineGate) else UNSET,
            exit_status=self._gate.exit_status(results),
            folder=str(folder),
            seconds=round(time.perf_counter() - started, 2),
        )
