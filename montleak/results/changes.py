"""How runs differ: in their conditions and, for two runs of one target, in their leaks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from montleak.results.leaks import Leak
from montleak.results.runs import RunResult

_NO_CONDITION = {
    "variant",
    "target",
    "seed",
    "check",
    "fail_on",
    "no_store",
    "max_cycles",
    "files",
    "baseline",
}
"""What names a run, or changes no verdict but by chance."""
_BENCH = (
    *("backend", "bench", "profile", "noise", "samples_per_cycle", "preprocess"),
    *("jitter", "clock_error", "gain_drift", "offset_drift"),
)
_SCOPE = {"gain_db": "gain", "clock_hz": "target clock", "adc_hz": "ADC clock"}

Fate = Literal["gone", "not found again", "new", "first seen", "still there"]
"""`gone` and `new` need a run that looked there and did not have the leak. The two others lack that."""


@dataclass(frozen=True)
class ChangedLine:
    """What became of one leaking line or, without `before` and `after`, of a finding that has no place."""

    fate: Fate
    before: Leak | None = None
    after: Leak | None = None


@dataclass(frozen=True)
class CheckChanges:
    check: str
    lines: Sequence[ChangedLine]
    why_not_gone: str | None = None
    """Why a leak that was `not found again` may still be there."""
    why_not_new: str | None = None
    """Why a leak that was `first seen` may have been there before."""
    cut_short: bool = False
    """A run lists only its worst leaks."""


@dataclass(frozen=True)
class BeforeAndAfter:
    checks: Sequence[CheckChanges]
    cautions: Sequence[str]

    def count(self, fate: Fate) -> int:
        return sum(line.fate == fate for check in self.checks for line in check.lines)


def conditions(run: RunResult) -> dict[str, str]:
    """The settings that can change a verdict, in words."""
    settings = {**run.settings, "modulus": run.target.modulus_name or run.settings.get("modulus")}
    return {
        name.replace("_", " "): ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in settings.items()
        if name not in _NO_CONDITION and value not in (None, [], "") and value is not False
    }


def _bench(run: RunResult) -> dict[str, object]:
    scopes = (run.scope or {}).values()
    return {
        "origin": run.simulated,
        "device": (run.target.device, (run.identity or {}).get("device_sha256")),
        **{name.replace("_", " "): run.settings.get(name) for name in _BENCH},
        # A profile's file can change under its name, as can a device's.
        "profile": (run.settings.get("profile"), (run.identity or {}).get("profile_sha256")),
        **{
            words: frozenset(str(each[key]) for each in scopes if key in each)
            for key, words in _SCOPE.items()
        },
    }


def bench_differences(runs: Sequence[RunResult]) -> list[str]:
    """What differs in how the runs' traces were taken."""
    first, *others = map(_bench, runs)
    return [name for name, value in first.items() if any(each[name] != value for each in others)]
