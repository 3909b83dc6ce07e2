"""What a report draws besides the results: the contents of figures.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from msgspec import UNSET, UnsetType

from montleak.results.checks import Result, Span
from montleak.results.runs import FORMAT_VERSION

AnyResult = TypeVar("AnyResult", bound=Result, covariant=True)


@dataclass(frozen=True)
class Series:
    name: str
    x: list[int | float]
    y: list[int | float]
    """Whole numbers stay whole when they are read back, so a rebuilt report is the same to the byte."""


@dataclass(frozen=True)
class Figure:
    kind: str
    """What it shows, the same in every check: `mean`, `t`, `growth`, `cycles`, `scores`, ..."""
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    caption: str = ""
    style: Literal["lines", "points", "bars"] = "lines"
    levels: dict[str, float] = field(default_factory=dict)
    """Horizontal lines, by their labels."""
    mirrored: bool = False
    """Each level is drawn at its negative too."""
    log_x: bool = False

    @property
    def over_time(self) -> bool:
        return self.x_label == "sample"


@dataclass(frozen=True)
class Origin:
    """Where a check's samples lie in the whole trace. A run numbers the samples that it keeps from 0."""

    first: int = 0
    step: int = 1

    def in_trace(self, sample: int) -> int:
        return self.first + sample * self.step


@dataclass(frozen=True, kw_only=True)
class Line:
    """A row of a listing: an instruction, a line of source that gives none (such as a label), or a title."""

    title: str | UnsetType = UNSET
    address: int | UnsetType = UNSET
    instruction: str | UnsetType = UNSET
    place: str | UnsetType = UNSET
    number: int | UnsetType = UNSET
    text: str | UnsetType = UNSET
    leaks: bool | UnsetType = UNSET
    t: float | UnsetType = UNSET
    """The largest |t| that is blamed on it."""


@dataclass(frozen=True)
class SampleAddresses:
    """Some samples, and the address of an instruction for each."""

    samples: Sequence[int] = ()
    addresses: Sequence[int] = ()


@dataclass(frozen=True)
class Diverged:
    """The samples from `start` to `stop` have no single instruction, because of the branch at `address`."""

    start: int
    stop: int
    address: int


@dataclass(frozen=True)
class CodeMap:
    """Ties a check's leaks, and its figures whose `x_label` is "sample", to the firmware."""

    phases: Sequence[tuple[str, int, int]] = ()
    """A name, its first sample and the sample after its last."""
    detail: str = "label"
    """What the phases are named after."""
    diverged: Diverged | None = None
    listing: Sequence[Line] = ()
    running: SampleAddresses = SampleAddresses()
    """The instruction that runs at each sample that is drawn."""
    peaks: SampleAddresses = SampleAddresses()
    """The instruction that is blamed for each peak."""


@dataclass(frozen=True)
class Finding(Generic[AnyResult]):
    """What a check hands over: its result, and what to draw."""

    result: AnyResult
    figures: Sequence[Figure] = ()
    code_map: CodeMap | None = None
    """Without one, a run works it out from the check's first campaign, figures and leaks."""


@dataclass(frozen=True, kw_only=True)
class PublishedCost:
    """A paper's cycle count for the target, or for its nearest rival."""

    variant: str
    bits: int
    cycles: int
    counted: Literal["call", "body"]
    paper: str
    code_bytes: int | None
    options: Mapping[str, int]
    overhead: int | None
    """Our cycles for saving registers and returning, where the paper leaves those out."""

    def counted_alike(self, ours: Span) -> Span:
        """Our cycles, less those that the paper does not count."""
        return Span(ours.min - (self.overhead or 0), ours.max - (self.overhead or 0))

    def excess(self, ours: Span) -> float:
        """By what share our slowest call exceeds the paper's count."""
        return self.counted_alike(ours).max / self.cycles - 1


@dataclass(frozen=True, kw_only=True)
class RunFigures:
    format_version: int = FORMAT_VERSION
    checks: Mapping[str, Sequence[Figure]]
    maps: Mapping[str, CodeMap] = field(default_factory=dict)
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """For the checks whose samples have the same place in every trace."""
    published: PublishedCost | None = None
