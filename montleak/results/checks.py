"""The result of one check. Each family of checks has a type, and docs/checks.md describes the keys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import NormalDist
from typing import Self

from msgspec import UNSET, UnsetType

from montleak.results.evidence import Evidence
from montleak.results.leaks import Leak, Moment


def finite(value: float) -> float:
    """JSON has no infinity, so results hold ±1e308 in its place."""
    return math.copysign(1e308, value) if math.isinf(value) else float(value)


class Verdict(StrEnum):
    LEAK = "leak"
    NO_LEAK = "no-leak-detected"
    """Only `evidence.rule.earn` gives it."""
    NOT_EXERCISED = "not-exercised"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not-applicable"


UNDECIDED = (Verdict.NOT_EXERCISED, Verdict.INCONCLUSIVE)


@dataclass(frozen=True)
class Span:
    """The least and the most of a count, such as of cycles."""

    min: int
    max: int


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """What `--align` did."""

    reference_trace: int
    """−1 if the reference is the firmware's predicted trace, or a mean."""
    window: str
    """The samples of that trace which served as the pattern."""
    reach: int
    """The largest shift that was tried."""
    shifts: Span
    median_r: float
    poor_matches: int
    shift_t: float | UnsetType = UNSET
    """Welch's t between the two groups' shifts."""


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What one step of `--preprocess` did."""

    step: str
    summary: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every check gives. A check that did not get as far as testing gives no more than this."""

    question: str = ""
    verdict: Verdict
    traces: int
    summary: str
    """One or two plain sentences, with the figure that decided."""
    evidence: Evidence | UnsetType = UNSET
    """A check that ran to its end sets this, to the rows that it knows itself. If it found nothing, its
    verdict is `not-exercised` until `evidence.rule.earn` has seen the rest."""
    covers: str | UnsetType = UNSET
    """For a pass: one sentence on what it covers."""
    cycles: Span | UnsetType = UNSET
    accepted: bool | UnsetType = UNSET
    """Whether the target file's `[[accept]]` entries cover all that was found."""
    preprocessing: Sequence[Preprocessing] | UnsetType = UNSET
    alignment: Alignment | UnsetType | None = UNSET
    simulated: bool | UnsetType | None = UNSET
    """For stored traces. None if their file does not say."""
    details: Mapping[str, object] = field(default_factory=dict)
    """Figures that only this check has. In JSON they stand beside the other keys, and reports list them."""

    def saying(self, sentence: str) -> Self:
        """With one more sentence in its summary."""
        return replace(self, summary=f"{self.summary} {sentence}")

    def unproven(self) -> Self:
        """Without the claims that only a pass can make."""
        return self

    @property
    def lacks_evidence(self) -> bool:
        return any(fact.status == "missing" for fact in (self.evidence or {}).values())

    @property
    def smallest_effect(self) -> tuple[float, int] | None:
        """For a statistical test: the smallest Cohen's d that it would find, and its highest order."""
        return None

    @property
    def found(self) -> Sequence[Leak]:
        """The leaks that it has located."""
        return ()

    @property
    def traces_to_break(self) -> int | None:
        """The traces with which an attack got the whole secret. A check can find a leak without that."""
        return None


@dataclass(frozen=True, kw_only=True)
class LocatedResult(Result):
    """The result of a check that says where the code leaks."""

    leaks: Sequence[Leak] = ()
    """The worst first. A finished run keeps `MOST_LEAKS` of them."""
    leak_count: int | UnsetType = UNSET
    fingerprints: Sequence[str] | UnsetType = UNSET
    """If `leaks` is cut short: one for every leaking line, by which `--baseline` knows the rest."""

    @property
    def found(self) -> Sequence[Leak]:
        return self.leaks

    @property
    def total_leaks(self) -> int:
        return self.leak_count or len(self.leaks)


@dataclass(frozen=True)
class EdgeCases(Span):
    """The cycles on inputs such as 0 and all ones."""

    count: int


@dataclass(frozen=True, kw_only=True)
class TimingResult(LocatedResult):
    cycles: Span
    distinct_counts: int
    edge_cases: EdgeCases | None
    bit_rate: float | None
    """The share of the secret decisions that are 1."""
    first_divergence: Moment | None = None
    follows_public: bool | UnsetType = UNSET
    """The time varies, but only with inputs that are not secret."""

    @property
    def extremes(self) -> Span:
        """The fastest and the slowest call, of the random inputs and the edge cases together."""
        edges = self.edge_cases or self.cycles
        return Span(min(self.cycles.min, edges.min), max(self.cycles.max, edges.max))


@dataclass(frozen=True, kw_only=True)
class TaintResult(LocatedResult):
    every_input: bool
    """No input decides a branch or an address, so the verdict holds for all inputs."""
    declassified: Sequence[str] | UnsetType = UNSET
    """What the target declared to be public."""

    def unproven(self) -> Self:
        return replace(self, every_input=False)


@dataclass(frozen=True, kw_only=True)
class ResidueResult(LocatedResult):
    stack_bytes: int
    """How many bytes of the stack may hold a secret after the return."""
    registers: int
    declassified: Sequence[str] | UnsetType = UNSET


@dataclass(frozen=True, kw_only=True)
class WelchResult(LocatedResult):
    """What the t-tests on single samples and on pairs of samples have in common."""

    group_counts: tuple[int, int]
    samples: int
    samples_untested: int
    alpha: float
    max_t: float
    threshold: float
    min_effect: float | None
    """The smallest difference, in standard deviations, that would have shown."""

    @property
    def height(self) -> float:
        """The largest |t|, whether of a sample or of the traces' lengths."""
        return max([self.max_t, *(leak.height for leak in self.leaks)])


@dataclass(frozen=True, kw_only=True)
class PublicValueTest:
    """The t-test on the traces of one public value."""

    traces: int
    verdict: Verdict
    max_t: float
    threshold: float
    min_effect: float | None


@dataclass(frozen=True, kw_only=True)
class TTestResult(WelchResult):
    lengths: Span
    order: int
    max_t_by_order: Sequence[float]
    verdict_by_order: Sequence[Verdict] | UnsetType = UNSET
    samples_over_threshold: int
    samples_over_4_5: int
    confirmed: bool
    first_divergence: Moment | None
    path_known: bool | UnsetType = UNSET
    """False if the firmware cannot be run again on these traces' inputs, so no leak has an instruction."""
    window_start_differs: bool | UnsetType = UNSET
    """The window is on calls, and starts at different times in the two groups."""
    public_values: Sequence[PublicValueTest] | UnsetType = UNSET
    traces_to_detect: int | UnsetType | None = UNSET
    window: str | UnsetType | None = UNSET

    def unproven(self) -> Self:
        def demoted(verdict: Verdict) -> Verdict:
            return Verdict.NOT_EXERCISED if verdict == Verdict.NO_LEAK else verdict

        parts = [replace(each, verdict=demoted(each.verdict)) for each in self.public_values or ()]
        orders = [demoted(each) for each in self.verdict_by_order or ()]
        return replace(self, public_values=parts or UNSET, verdict_by_order=orders or UNSET)

    @property
    def lowest_order(self) -> int:
        """A leak has the order of its highest peak, so a weaker peak at a lower order does not show in it."""
        return next((order for order, t in enumerate(self.max_t_by_order, 1) if t > self.threshold), 1)

    @property
    def smallest_effect(self) -> tuple[float, int] | None:
        return None if self.min_effect is None else (self.min_effect, self.order)


@dataclass(frozen=True, kw_only=True)
class PairResult(WelchResult):
    pairs: int
    pairs_over_threshold: int

    @property
    def smallest_effect(self) -> tuple[float, int] | None:
        return None if self.min_effect is None else (self.min_effect, 2)


@dataclass(frozen=True, kw_only=True)
class ClassifierResult(Result):
    """How well one trace gives a secret bit. Accuracies are balanced over the two classes."""

    class_counts: tuple[int, int]
    bit_rate: float
    accuracy: float | None = None
    accuracy_bound: float | UnsetType = UNSET
    """The lower confidence bound."""
    accuracy_upper_bound: float | UnsetType = UNSET
    """The upper one. It holds for this classifier, and a better one may exist."""
    min_accuracy: float | UnsetType = UNSET
    """The accuracy above which the verdict is a leak."""
    accuracy_before: float | None = None
    """From the samples before the step that decides."""
    step_to_blame: bool | UnsetType | None = UNSET
    step_sample: int | UnsetType = UNSET
    training_traces: int | UnsetType = UNSET
    test_traces: int | UnsetType = UNSET
    points: int | UnsetType = UNSET
    """How many samples the classifier reads."""
    winning_order: int | UnsetType = UNSET
    """2 if the classifier that won reads centred products of pairs of samples, and otherwise 1."""
    strongest: Sequence[Moment] | UnsetType = UNSET
    """For a leak: the sample that says most or, at order 2, the two of the best pair."""
    pair_window: Span | UnsetType = UNSET
    """The first and the last sample among which pairs were sought."""

    @property
    def smallest_effect(self) -> tuple[float, int] | None:
        """One trace tells two Gaussians apart with an accuracy of Φ(d/2)."""
        accuracy = self.min_accuracy or 1
        return (2 * NormalDist().inv_cdf(accuracy), 1) if accuracy < 1 else None


@dataclass(frozen=True)
class SuccessRate:
    traces: int
    rate: float


@dataclass(frozen=True, kw_only=True)
class ByteGuess:
    """What a correlation attack found for one byte of the secret. Values are in hex."""

    byte: int
    guess: str
    r: float
    sample: int | UnsetType = UNSET
    runner_up: str | UnsetType = UNSET
    runner_up_r: float | UnsetType = UNSET
    ties: Sequence[str] = ()
    clear: bool
    """It stands clear of chance, of the other guesses, and of what the known input explains."""
    ghost_sample: int | UnsetType = UNSET
    """Where the byte's highest peak lies, if the known input explains that without a key."""


@dataclass(frozen=True, kw_only=True)
class AttackResult(Result):
    """`recovered`, `success`, `confirmed`, `right_bytes` and `bytes` are those of the first trial."""

    recovered: str | None
    """The guess, in hex and in memory order."""
    success: bool
    confirmed: bool | None
    """Whether the public values bear the guess out. None if they cannot say."""
    traces_needed: int | None
    """From this many traces on, at least half of the trials succeed."""
    right_bytes: int | UnsetType = UNSET
    trials: int | UnsetType = UNSET
    success_rate: Sequence[SuccessRate] | UnsetType = UNSET
    success_interval: tuple[float, float] | UnsetType = UNSET
    """The exact 95% confidence interval of the success rate at the largest number of traces."""
    bytes: Sequence[ByteGuess] | UnsetType = UNSET

    @property
    def ever_won(self) -> bool:
        return self.success or any(each.rate for each in self.success_rate or ())

    @property
    def traces_to_break(self) -> int | None:
        if self.verdict != Verdict.LEAK:
            return None
        return self.traces_needed or (self.traces if self.ever_won else None)


class NoVerdict(Exception):
    """Ends a check early, with the reason as the summary of its result."""

    verdict = Verdict.NOT_EXERCISED

    def __init__(self, reason: str, traces: int = 0) -> None:
        super().__init__(reason)
        self.result = Result(verdict=self.verdict, traces=traces, summary=reason)


class NotApplicable(NoVerdict):
    """The check has nothing to say about this target or back end."""

    verdict = Verdict.NOT_APPLICABLE
