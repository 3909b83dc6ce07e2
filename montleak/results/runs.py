"""The results of a whole run, and of several runs side by side. docs/files.md describes the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version

from msgspec import UNSET, UnsetType

from montleak.results.checks import AttackResult, LocatedResult, Result, Span, Verdict
from montleak.results.leaks import Leak

FORMAT_VERSION = 1

Scalar = bool | int | float | str | None
Settings = Mapping[str, Scalar | Sequence[str]]
"""Options, under the names of their flags."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True, kw_only=True)
class RunHeader:
    """settings.json, which a run writes first. `--resume` reads it."""

    format_version: int = FORMAT_VERSION
    settings: Settings | UnsetType = UNSET
    identity: Mapping[str, Scalar] | UnsetType = UNSET
    """Digests of what decides the traces besides the settings."""
    variants: Sequence[str] | UnsetType = UNSET
    """For a comparison: the folders of its runs."""


@dataclass(frozen=True, kw_only=True)
class ReportFields:
    """fields.json: what `montleak report --field` has said of a run, such as who evaluated it."""

    format_version: int = FORMAT_VERSION
    fields: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What was tested. Stored traces have only a name."""

    name: str
    summary: str | UnsetType = UNSET
    device: str | UnsetType = UNSET
    modulus_name: str | UnsetType | None = UNSET
    code_bytes: int | UnsetType = UNSET


@dataclass(frozen=True)
class ProfileNotes:
    """What a power profile says of itself."""

    description: str
    measured: str
    assumed: str


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """When and how the results were made."""

    format_version: int = FORMAT_VERSION
    tool_version: str = field(default_factory=lambda: version("montleak"))
    time: str = field(default_factory=now)
    simulated: bool | None
    """None for stored traces whose file does not say."""
    settings: Settings
    profile: ProfileNotes | UnsetType | None = UNSET


@dataclass(frozen=True, kw_only=True)
class Changes:
    """How a run differs from its baseline."""

    new: Sequence[str]
    """The checks that found a leak which is new, or behind which a new one may hide."""
    gone: Mapping[str, Sequence[Leak]]
    """For each check, the baseline's leaks that it no longer finds. A finding without a place lists none."""


@dataclass(frozen=True, kw_only=True)
class RunResult(Provenance):
    """results.json. A check on stored traces leaves out what only a run knows."""

    identity: Mapping[str, Scalar] | UnsetType = UNSET
    command: str | UnsetType = UNSET
    target: Subject
    cycles: Span | UnsetType = UNSET
    checks: Mapping[str, Result]
    scope: Mapping[str, Mapping[str, object]] | UnsetType = UNSET
    """On a board: the scope's settings for each campaign."""
    warnings: Sequence[str] | UnsetType = UNSET
    meaning: Sequence[str] | UnsetType = UNSET
    baseline: Changes | UnsetType = UNSET
    exit_status: int | UnsetType = UNSET
    folder: str | None
    seconds: float | UnsetType = UNSET

    @property
    def control_failed(self) -> bool:
        return "control" in self.checks and self.checks["control"].verdict == Verdict.LEAK

    def with_verdict(self, *verdicts: Verdict) -> list[str]:
        """The checks that gave one of those verdicts. The control tests no firmware, so it is left out."""
        return [name for name, each in self.checks.items() if name != "control" and each.verdict in verdicts]

    @property
    def unaccepted(self) -> list[str]:
        """The checks that found a leak which the target file does not accept."""
        return [name for name in self.with_verdict(Verdict.LEAK) if not self.checks[name].accepted]

    @property
    def attacks(self) -> dict[str, AttackResult]:
        return {name: each for name, each in self.checks.items() if isinstance(each, AttackResult)}

    @property
    def best_attack(self) -> tuple[int, str] | None:
        """The fewest traces with which an attack got the whole secret, and that attack's check."""
        counts = ((each.traces_to_break, name) for name, each in self.checks.items())
        return min(((count, name) for count, name in counts if count), default=None)

    @property
    def sharpest(self) -> tuple[str, LocatedResult] | None:
        """The check whose leaks point most directly at what to repair.

        All unmasked code fails `tvla`, so that comes late. `bit-tvla` tests one step, so it comes first.
        """
        located = [
            (name, result)
            for name in self.with_verdict(Verdict.LEAK)
            if isinstance(result := self.checks[name], LocatedResult) and result.leaks
        ]
        return min(
            located,
            key=lambda each: (bool(each[1].accepted), each[0] == "tvla", each[0] != "bit-tvla"),
            default=None,
        )

    @property
    def first_culprit(self) -> tuple[str, Leak] | None:
        """The leak to look at first, and the check that found it."""
        if not self.sharpest:
            return None
        name, result = self.sharpest
        return next(((name, leak) for leak in result.leaks if leak.instruction and not leak.accepted), None)


@dataclass(frozen=True)
class Failure:
    """Why a target of a suite has no results."""

    error: str
    exit_status: int


@dataclass(frozen=True, kw_only=True)
class SuiteResult(Provenance):
    """The results.json of a suite."""

    targets: Mapping[str, RunResult]
    failed: Mapping[str, Failure]
    """In JSON these stand among the targets."""
    skipped: Sequence[str]
    """The TOML files in its folders that are not target files."""
    warnings: Sequence[str]
    exit_status: int
    folder: str
    seconds: float

    @property
    def outcomes(self) -> dict[str, RunResult | Failure]:
        return {**self.failed, **self.targets}


@dataclass(frozen=True)
class TracesNeeded:
    """How many traces a t-test needs, and for what."""

    traces: int
    effect: float
    samples: int
    order: int
    alpha: float
    power: float
    threshold: float


@dataclass(frozen=True, kw_only=True)
class Brief:
    """A check's verdict and its headline figures."""

    verdict: Verdict
    traces: int
    summary: str
    max_t: float | UnsetType = UNSET
    accuracy: float | UnsetType | None = UNSET
    success: bool | UnsetType = UNSET
    traces_needed: int | UnsetType | None = UNSET
    trials: int | UnsetType = UNSET
    success_interval: tuple[float, float] | UnsetType = UNSET


@dataclass(frozen=True, kw_only=True)
class ComparedVariant:
    variant: str
    bits: int | None
    cycles: Span
    code_bytes: int
    traces_to_break: int | None
    broken_by: str | None
    checks: Mapping[str, Brief]
    warnings: Sequence[str]
    folder: str


@dataclass(frozen=True, kw_only=True)
class Comparison(Provenance):
    """comparison.json. Its settings are those that all of its runs share."""

    checks: Sequence[str]
    variants: Sequence[ComparedVariant]
    exit_status: int
    folder: str
    report: str
