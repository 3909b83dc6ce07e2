"""Where in the firmware something happens, and the leaks that are found there."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import UNSET, UnsetType

MOST_LEAKS = 100
"""A result lists this many of its leaks, the worst first. `taint` and `residue` list them all."""
KNOWN = "known from the baseline"
"""The reason for which `--baseline` accepts a leak."""
LATENCY = "its operands decide how long it takes"
"""The `cause` of a t-test's leak that comes from a multiplication's or a division's time."""

LeakKind = Literal[
    "power",
    "branch",
    "skip",
    "jump",
    "address",
    "peripheral",
    "timing",
    "delay",
    "stack",
    "register",
    "latency",
]
"""A "latency" is a multiplication or a division that takes more cycles for some operands than for others."""


@dataclass(frozen=True, kw_only=True)
class Place:
    """An instruction and the source line that it came from. What is not known is None."""

    address: int | None = None
    """Its byte address in flash."""
    instruction: str | None = None
    """Its disassembly, such as "ld r24, X+"."""
    function: str | None = None
    phase: str | None = None
    """The last label before it in its function."""
    source: str | None = None
    """The source line, as "file.c:12"."""
    code: str | UnsetType | None = None
    """The text of that line."""


@dataclass(frozen=True, kw_only=True)
class Moment(Place):
    """An instruction, and when it runs."""

    sample: int | None = None
    cycle: int | None = None


@dataclass(frozen=True, kw_only=True)
class Leak(Moment):
    """An instruction that leaks or, where no instruction is known, a sample. Every check uses this type."""

    kind: LeakKind

    # From a t-test.
    order: int | UnsetType = UNSET
    t: float | UnsetType = UNSET
    confirmed: bool | UnsetType | None = UNSET
    """Whether both halves of the traces show it by themselves."""
    peaks: int | UnsetType = UNSET
    """How many peaks of t are blamed on this instruction."""
    partner: Moment | UnsetType = UNSET
    """For a pair of samples: the earlier one."""
    public_value: int | UnsetType | None = UNSET
    """The number of the public value under which it is worst; None if that is over all of them."""
    cause: str | UnsetType | None = UNSET
    traces_to_detect: int | UnsetType | None = UNSET

    # From taint tracking.
    times: int | UnsetType = UNSET
    """How often a secret decided there."""
    called_from: str | UnsetType | None = UNSET
    addresses: Sequence[int] | UnsetType = UNSET
    """Every instruction that it stands for. They share a kind, a source line and a caller."""
    follows: str | UnsetType | None = UNSET
    """Where the finding is that it follows from. None if the secret reaches it as data."""
    left_in: Sequence[str] | UnsetType = UNSET
    """For residue: the registers, or the addresses in the stack."""

    accepted: str | UnsetType | None = UNSET
    """The reason in the `[[accept]]` entry that covers it, or `KNOWN`."""

    @property
    def height(self) -> float:
        """|t|, or 0 for a leak that no t-test found."""
        return abs(self.t or 0.0)

    @property
    def in_time(self) -> bool:
        """Whether its `t` compares the groups' lengths or delays, and no sample."""
        return self.kind in ("timing", "delay")

    @property
    def from_latency(self) -> bool:
        """Whether the instruction's own time leaks, as such or through the length of the traces."""
        return self.kind == "latency" or self.cause == LATENCY

    @property
    def fingerprint(self) -> str:
        """What stays the same when its line moves: the kind, the order, the function and the line's text.

        Where that text is unknown, the instruction stands in for it, without any address or offset.
        """
        what = self.code or re.sub(r"0x\w+|\.[+-]\d+", "", self.instruction or "")
        where = self.function or (self.source or "").rpartition(":")[0]
        text = ascii([self.kind, self.order or 1, where, "".join(what.split())])
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def by_line(leaks: Iterable[Leak]) -> dict[object, list[Leak]]:
    """Groups the leaks that share a fingerprint, a source line and a caller."""
    lines: dict[object, list[Leak]] = {}
    for leak in leaks:
        where = leak.source if leak.code else (leak.address, leak.address is None and leak.sample)
        lines.setdefault((leak.fingerprint, where, leak.called_from or None), []).append(leak)
    return lines
