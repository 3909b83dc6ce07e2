"""The interface of a check: `Setup` in, `Finding` out.

To add a check, write a `Check` and list it in `registry`. The terminal, the report and the exit status follow
from its result and its figures.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from montleak._progress import Progress, no_progress
from montleak.attacks.attacker import AttackOptions
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Plan
from montleak.capture.rig import Rig
from montleak.preprocessing.campaigns import CampaignSteps
from montleak.results.checks import NotApplicable, Result
from montleak.results.evidence import TITLES, Row
from montleak.results.figures import Finding
from montleak.results.leaks import LeakKind
from montleak.targets.landmarks import Step
from montleak.targets.target import Target

DEFAULT_TRACES, FIXED_SECRETS = 2000, 4
MIN_CLASS = 50
"""With fewer traces in a group or a class, a check is not exercised."""


@dataclass(frozen=True)
class Criteria:
    """The settings of a statistical test."""

    order: int = 1
    alpha: float = 1e-5
    """The probability of a false positive in the whole check."""
    threads: int = 1
    progress: Progress = no_progress


@dataclass(frozen=True)
class Setup:
    target: Target
    bench: Bench
    traces: int
    criteria: Criteria = Criteria()
    rig: Rig = field(default_factory=Rig)
    traces_given: bool = True
    """False if `traces` is only the default for a long operation, so that an attack may choose its own."""
    fixed_secrets: int = FIXED_SECRETS
    """The most values that the fixed group takes in turn, where only the secrets are tested."""
    attack: AttackOptions = field(default_factory=AttackOptions)
    preprocessing: CampaignSteps = field(default_factory=CampaignSteps)
    """What the rig has done to each campaign."""

    @property
    def step_traces(self) -> int:
        """For the step alone. It is short, so the smaller default of a long operation does not apply."""
        return self.traces if self.traces_given else DEFAULT_TRACES

    def campaign(self, name: str, plan: Plan, *, power: bool = True) -> Campaign:
        """A campaign of the target's whole operation."""
        return Campaign(
            name, self.target, self.target.blueprint.operation, plan, self.traces, self.bench, power
        )

    def step(self) -> Step:
        """The target's step, for a check that does not apply without one."""
        step = self.target.blueprint.landmarks.step
        if step is None:
            raise NotApplicable(f"{self.target.name} decides on no secret bit.")
        return step


@dataclass(frozen=True)
class Job:
    """A check that is planned and has not run yet."""

    campaigns: Sequence[Campaign]
    """What it will open, and first the one that its verdict is about. A run plans every check first, and
    refuses at once what cannot fit."""
    judge: Callable[[], Finding[Result]]


@dataclass(frozen=True)
class Check:
    id: str
    question: str
    plan: Callable[[Setup], Job]
    """It and `Job.judge` may raise `NotApplicable` or `NoVerdict`."""
    needs_power: bool = True
    leak_kinds: tuple[LeakKind, ...] = ()
    """The kinds of leak that it locates, by which an `[[accept]]` entry can choose."""
    evidence: tuple[Row, ...] = tuple(TITLES)
    """The rows that a pass needs."""
    varies_secrets: bool = True
    """False if it tests a secret that is the same in every trace too."""
