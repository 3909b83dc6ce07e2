"""simavr, as the benchmarks time it."""

from dataclasses import replace

from montleak.capture.backends.simavr import Simavr
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Random
from montleak.capture.rig import Rig
from montleak.capture.sources.base import CYCLES, Metadata
from montleak.targets.target import Target

_TIMED_CYCLES = 50_000_000


def simavr_run(campaign: Campaign) -> tuple[float, Metadata]:
    """The cycles a second of its instruction loop alone, and what it gives for the campaign's inputs."""
    campaign = replace(campaign, bench=replace(campaign.bench, backend="simavr"), power=False)
    recorder = Rig().recorder(campaign)
    metadata = recorder.run(range(campaign.count))
    assert isinstance(recorder.instrument, Simavr)
    return float(metadata[CYCLES].sum() / recorder.instrument.loop_seconds), metadata


def simavr_rate(target: Target) -> float:
    """The cycles a second of its instruction loop alone, on random inputs."""
    campaign = Campaign("benchmark", target, target.blueprint.operation, Random(), 1, Bench(seed=1))
    return simavr_run(campaign.resized(max(1, _TIMED_CYCLES // campaign.usual_cycles)))[0]
