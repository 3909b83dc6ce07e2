"""What a run will cost in time and disk, and default numbers of traces for long operations."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from montleak import _engine
from montleak._resources import cores, require_disk, size_text
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.hardware.scope import ADC_CLOCKS, MODELS
from montleak.capture.hardware.settings import USUAL_CLOCK_HZ
from montleak.capture.hardware.stitching import windows_needed
from montleak.capture.instruments import find_backend
from montleak.capture.plans import Random
from montleak.capture.sources.recorder import Recorder
from montleak.capture.store.recording import room_needed
from montleak.results.text import joined
from montleak.targets.target import Target

_CAMPAIGN_CYCLES = 10_000_000_000
_FEWEST = 128
"""Enough that two groups drawn by a coin mostly have the 50 traces each that a verdict needs."""
LONG_SECONDS, MUCH_DISK = 30.0, 10**9
"""From either on, a run says what it will cost."""
LESS_DISK = "Use --no-store, fewer --traces, --window or --decimate, or another --out."

_SAMPLE_SECONDS, _STORED_SAMPLE_SECONDS = 1.5e-9, 10e-9
"""One core's time to make and test a sample, and to write and read it as well. docs/ci.md has the method."""
_RESAMPLED_SECONDS = 50e-9
"""More for a sample that goes through a simulated oscilloscope, and is brought back into step."""
_POSITION_SECONDS = 1e-6
"""The statistics of one position in the traces, however many traces there are."""
_BOARD_TRACE_SECONDS, _DRY_RUN_TRACE_SECONDS = 0.03, 0.01
"""A board's time for the serial line and the scope, besides the call itself."""
_SIMAVR_CYCLE_SECONDS = 1.5e-8
_FEW_CYCLES, _TRACE_CYCLES = 300_000_000, 30_000
"""A campaign of fewer cycles is not worth timing, where drawing and checking a trace counts as so many."""


def affordable(target: Target, bench: Bench, wanted: int) -> int:
    """As many of the wanted traces as the simulator runs in a few seconds."""
    blueprint = target.blueprint
    cycles = Campaign("probe", target, blueprint.operation, Random(), 1, bench, power=False).usual_cycles
    # A test of the secrets alone has several parts, and with fewer traces it could not earn a pass.
    fewest = 3 * _FEWEST if blueprint.secrets_only else _FEWEST
    return min(wanted, max(fewest, _CAMPAIGN_CYCLES // cycles))


def worth_storing(files: Mapping[Path, Campaign]) -> bool:
    """For a run whose size the user did not choose. Traces that the simulator can make again must be few."""
    simulated = all(each.bench.backend == "sim" for each in files.values())
    return not simulated or room_needed(files) < MUCH_DISK


def duration_text(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"


@dataclass(frozen=True)
class Cost:
    seconds: float = 0
    disk: int = 0
    """In bytes."""
    samples: bool = False
    """Whether it records power, so that a window would help."""
    must_store: bool = False

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.seconds + other.seconds,
            self.disk + other.disk,
            self.samples or other.samples,
            self.must_store or other.must_store,
        )

    def require_disk(self, folder: Path) -> None:
        require_disk(folder, self.disk, LESS_DISK)

    def notice(self) -> str | None:
        """What to tell the user beforehand. A short run has nothing to say."""
        if self.seconds < LONG_SECONDS and self.disk < MUCH_DISK:
            return None
        disk = f"{size_text(self.disk)} of disk" if self.disk else "no disk for traces"
        ways = ["fewer --traces", *["a --window"] * self.samples]
        ways += ["--no-store"] * (self.samples and self.disk > 0 and not self.must_store)
        time_text = duration_text(self.seconds)
        return f"This will take roughly {time_text} and {disk}. For less, use {joined(ways, 'or')}."


def _seconds(campaign: Campaign, stored: bool) -> float:
    bench, count = campaign.bench, campaign.count
    backend = find_backend(bench.backend)
    if backend.board:
        # A long trace takes an execution for each window. The dry run is about as fast as the chip.
        step = campaign.sampling.decimation * ADC_CLOCKS // campaign.sampling.samples_per_cycle
        windows = windows_needed(MODELS[bench.board.model or "lite"], step, campaign.usual_width)
        overhead = _DRY_RUN_TRACE_SECONDS if backend.simulated else _BOARD_TRACE_SECONDS
        return count * windows * (overhead + campaign.usual_cycles / USUAL_CLOCK_HZ)
    seconds = count * campaign.usual_width * (_STORED_SAMPLE_SECONDS if stored else _SAMPLE_SECONDS)
    if campaign.scope:
        seconds += count * campaign.usual_width * _RESAMPLED_SECONDS
    if backend.name == "simavr":
        seconds += count * campaign.usual_cycles * _SIMAVR_CYCLE_SECONDS
    elif count * (campaign.usual_cycles + _TRACE_CYCLES) > _FEW_CYCLES:
        # Paths that part, and hooks, can slow a call a hundredfold. So one batch is timed.
        timed = min(count, max(_engine.LANES, _FEW_CYCLES // 10 // (campaign.usual_cycles + _TRACE_CYCLES)))
        started = time.process_time()
        Recorder(campaign, campaign.simulator).run(range(timed))
        seconds += (time.process_time() - started) * count / timed
    return seconds / min(bench.threads, cores())


def estimate(
    campaigns: Sequence[Campaign], disk: int, *, must_store: bool = False, tested: bool = True
) -> Cost:
    """The cost of one pass over each campaign. `disk` is what their stores need, or 0 if none is kept."""
    seconds = sum(_seconds(each, disk > 0) for each in campaigns)
    seconds += tested * _POSITION_SECONDS * sum(each.usual_width for each in campaigns)
    return Cost(seconds, disk, any(each.power for each in campaigns), must_store)
