"""Ties the peaks of a t-test to the instructions that caused them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montleak.analysis.signal.peaks import causes, lags
from montleak.capture.time_base import Sampling, TimeBase
from montleak.capture.timeline import Timeline
from montleak.leakage_models.profile import Profile
from montleak.results.checks import finite
from montleak.results.leaks import Leak, LeakKind, Moment, Place

NOWHERE = -1
"""The address of a peak whose instruction is not known."""
Peaks = NDArray[np.void]
"""Samples at which |t| passes the threshold, as records that `new_peaks` makes."""
_RECORD = np.dtype(
    [
        *(("sample", np.int64), ("order", np.int64), ("t", np.float64), ("confirmed", np.bool_)),
        *(("cycle", np.int64), ("kind", np.int64), ("address", np.int64)),
    ]
)
KINDS: tuple[LeakKind, ...] = ("power", "branch", "latency")


def new_peaks(
    samples: ArrayLike, cycles: ArrayLike, order: int = 1, t: ArrayLike = 0, confirmed: ArrayLike = False
) -> Peaks:
    """`cycles` gave most of each, by the time base.

    Where the traces' paths are known, `GroupPaths.traced` then gives each peak the `address` and the `cycle`
    of the instruction that it is blamed on, and a `kind`, which is an index into `KINDS`.
    """
    peaks = np.zeros(np.shape(samples), _RECORD)
    peaks["sample"], peaks["order"], peaks["t"], peaks["confirmed"] = samples, order, t, confirmed
    peaks["cycle"], peaks["address"] = cycles, NOWHERE
    return peaks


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


def leaks_of(peaks: Peaks, timeline: Timeline | None, time_base: TimeBase) -> list[Leak]:
    """One leak for each instruction, from its worst peak; one for each peak where no instruction is known."""
    peaks = peaks.take(np.lexsort((peaks["sample"], -np.abs(peaks["t"]))))
    places = np.where(peaks["address"] == NOWHERE, -1 - peaks["sample"], peaks["address"])
    _, firsts, counts = np.unique(places * len(KINDS) + peaks["kind"], return_index=True, return_counts=True)
    worst = zip(peaks.take(np.sort(firsts)).tolist(), counts[np.argsort(firsts)].tolist(), strict=True)
    return [
        Leak(
            kind=KINDS[kind],
            order=order,
            t=finite(t),
            confirmed=confirmed,
            peaks=count,
            sample=sample,
            cycle=cycle if time_base.known else None,
            **vars(timeline.place(address) if timeline and address != NOWHERE else Place()),
        )
        for (sample, order, t, confirmed, cycle, kind, address), count in worst
    ]
