"""Ties the peaks of a t-test to the instructions that caused them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from montleak.analysis.signal.peaks import causes, lags
from montleak.capture.time_base import Sampling, TimeBase
from montleak.capture.timeline import Timeline
from montleak.leakage_models.profile import Profile
from montleak.results.checks import finite
from montleak.results.leaks import Leak, LeakKind, Moment, Place


class Culprit(NamedTuple):
    """The instruction that a peak is blamed on, and its cycle."""

    kind: LeakKind
    address: int | None
    cycle: int


class Peak(NamedTuple):
    """A sample at which |t| passes the threshold."""

    sample: int
    order: int
    t: float
    confirmed: bool
    cycle: int
    """The cycle that gave most of the peak, by the time base."""
    culprit: Culprit | None = None
    """`GroupPaths.traced` sets it, where the traces' paths are known."""


def blame(
    effect: NDArray[np.float64],
    peaks: NDArray[np.intp],
    order: int,
    time_base: TimeBase,
    profile: Profile | None,
    lagging: NDArray[np.bool_],
) -> NDArray[np.intp]:
    """The cycle that gave most of each peak of `effect`, the difference between the groups.

    A cycle's power pulse lasts into the next cycles, so a `lagging` peak is moved back by the pulse's delay.
    That needs a profile, and samples that are locked to the clock.
    """
    cycles = time_base.cycles_of(peaks)
    if profile is None or not isinstance(time_base, Sampling) or time_base.rate.denominator > 1:
        return cycles
    per_cycle, phases, stride = time_base.samples_per_cycle, time_base.phases_of(peaks), int(time_base.rate)
    for phase in np.unique(phases):
        taps = [tap**order for tap in profile.taps(int(phase), per_cycle)]
        if not any(taps):
            continue
        chosen = phases == phase
        series, at = effect[peaks[chosen][0] % stride :: stride], peaks[chosen] // stride
        cycles[chosen] -= lags(series, taps, at) * lagging[chosen]
    return np.maximum(cycles, 0)


def hidden_peaks(
    gap: NDArray[np.float64],
    height: NDArray[np.float64],
    among: NDArray[np.intp],
    threshold: float,
    time_base: TimeBase,
    profile: Profile | None,
) -> NDArray[np.intp]:
    """Those `among` whose own cycle leaks enough by itself, though a stronger neighbour leaves no peak."""
    if profile is None or not isinstance(time_base, Sampling) or time_base.rate.denominator > 1:
        return np.arange(0)
    stride = int(time_base.rate)
    phases = time_base.phases_of(np.arange(stride))
    first = int(np.argmin(phases))
    taps, among = (
        profile.taps(int(phases[first]), time_base.samples_per_cycle),
        among[among % stride == first],
    )
    if not (taps[0] and len(among)):
        return np.arange(0)
    own = causes(gap[first::stride], taps, among // stride) * taps[0] * np.sign(gap[among])
    size = np.abs(gap[among])
    # Under one ADC step, or a third of the sample, it may be rounding or a pulse that is a little off.
    share = np.divide(own, size, out=np.zeros(len(size)), where=own > np.maximum(1, size / 3)).clip(max=1)
    return np.compress(share * np.minimum(height[among], 1e300) > threshold, among)


def moment(timeline: Timeline, time_base: TimeBase | None, address: int, cycle: int) -> Moment:
    """An instruction in a cycle of the first trace. It has a sample if the window holds that cycle."""
    sample = None
    if time_base and any(cycle in each for each in timeline.window_cycles(time_base)):
        sample = timeline.samples_of(range(cycle, cycle + 1), time_base).start
    return Moment(sample=sample, cycle=cycle, **vars(timeline.place(address)))


def first_divergence(timeline: Timeline | None, time_base: TimeBase | None) -> Moment | None:
    """The first branch after which the traces run different instructions."""
    if timeline is None or timeline.divergence is None:
        return None
    return moment(timeline, time_base, timeline.divergence.address, timeline.divergence.cycle)


def leaks_of(peaks: Sequence[Peak], timeline: Timeline | None, time_base: TimeBase) -> list[Leak]:
    """One leak for each instruction, from its worst peak; one for each peak where no instruction is known."""
    peaks = sorted(peaks, key=lambda peak: (-abs(peak.t), peak.sample))
    blamed: dict[tuple[LeakKind, int | None, int | None], list[tuple[Peak, int]]] = {}
    for peak in peaks:
        kind, address, cycle = peak.culprit or Culprit("power", None, peak.cycle)
        blamed.setdefault((kind, address, peak.sample if address is None else None), []).append((peak, cycle))
    return [
        Leak(
            kind=kind,
            order=worst.order,
            t=finite(worst.t),
            confirmed=worst.confirmed,
            peaks=1 + len(others),
            sample=worst.sample,
            cycle=cycle if time_base.known else None,
            **vars(timeline.place(address) if timeline and address is not None else Place()),
        )
        for (kind, address, _), ((worst, cycle), *others) in blamed.items()
    ]
