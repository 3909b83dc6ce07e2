"""Ties a leaking pair of samples to the two instructions that caused it.

A sample holds the activity of several cycles, since results are written back late and the pulse decays
slowly. So the covariance of two samples is a sum over pairs of cycles. The engine runs the same inputs
without noise, and the pair of cycles whose covariance differs most between the groups is blamed.
"""

from dataclasses import fields, replace

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from montleak.analysis.signal.peaks import local_peaks
from montleak.capture.backends.activity import counted_at
from montleak.capture.sources.base import Groups, Source
from montleak.capture.time_base import Sampling
from montleak.capture.timeline import Timeline
from montleak.leakage_models.profile import STREAM_SOURCES
from montleak.locating.group_paths import GroupPaths
from montleak.locating.peaks import leaks_of, new_peaks
from montleak.results.leaks import MOST_LEAKS, Leak, Moment

_MOST_VALUES, _FEWEST_TRACES, _MOST_TRACES = 1 << 23, 256, 8192


def _origins(
    pairs: NDArray[np.intp], signs: NDArray[np.float64], source: Source, groups: Groups, timeline: Timeline
) -> NDArray[np.intp]:
    """For pairs × 2 samples, the cycles that gave most of each. `signs` are those of their t."""
    profile, sampling, simulator = source.profile, source.time_base, timeline.simulator
    cycles = sampling.cycles_of(pairs.ravel()).reshape(-1, 2)
    if profile is None or not isinstance(sampling, Sampling):
        return cycles
    data = {name: each for name, each in profile.sources.items() if name not in STREAM_SOURCES}
    spread = max(map(len, data.values()))
    reach = len(profile.taps(0, 1)) + spread - 1
    ago = np.maximum(cycles[:, :, None] - np.arange(reach), 0)
    distinct, places = np.unique(ago, return_inverse=True)
    count = min(source.count, int(np.clip(_MOST_VALUES // len(distinct), _FEWEST_TRACES, _MOST_TRACES)))
    metadata = source.metadata(range(count), {*groups.names, *simulator.call.inputs})
    sides, rows = groups.split(metadata), simulator.call.pack(metadata)
    if sides.min() == sides.max():
        return cycles
    own = timeline.own_cycles(distinct, rows)
    # What each cycle's events add at once, one cycle later, and so on.
    choices = [{name: each[delay : delay + 1] for name, each in data.items()} for delay in range(spread)]
    delayed = counted_at(simulator, rows, choices, profile.bit_weights, own)
    weights = np.where(sides == 0, 1 / np.sum(sides == 0), -1 / np.sum(sides == 1))[:, None]

    def parts(sample: int, cycle: int, columns: NDArray[np.intp]) -> NDArray[np.float64]:
        """Traces × cycles ago: what each cycle gives to the sample, less its mean in the trace's group."""
        taps = profile.taps(int(sampling.phases_of(np.array([sample]))[0]), sampling.samples_per_cycle)
        found = np.zeros((count, reach))
        for delay, activity in enumerate(delayed):
            found += activity[:, columns] * np.pad(taps, (delay, spread - 1 - delay))
        for side in (0, 1):
            found[sides == side] -= found[sides == side].mean(axis=0)
        return found[:, : cycle + 1]

    for number, columns in enumerate(places.reshape(ago.shape)):
        one, other = map(parts, pairs[number], cycles[number], columns)
        shares = signs[number] * (one * weights).T @ other
        if shares.max() > 1e-6:
            cycles[number] -= np.unravel_index(shares.argmax(), shares.shape)
    return cycles


def pair_leaks(
    t: NDArray[np.float64],
    partners: NDArray[np.intp],
    threshold: float,
    source: Source,
    groups: Groups,
    timeline: Timeline | None,
) -> list[Leak]:
    """One leak for each instruction that ends a leaking pair, with its strongest `partner`.

    For each sample, `t` is that of its strongest pair, which it makes with the sample in `partners`.
    """
    samples, time_base = local_peaks(np.abs(t), threshold), source.time_base
    pairs = np.column_stack([partners[samples], samples])
    if timeline and len(pairs):
        cycles = np.sort(_origins(pairs, np.sign(t[samples]), source, groups, timeline))
    else:
        cycles = time_base.cycles_of(pairs.ravel()).reshape(-1, 2)
    both = new_peaks(pairs.ravel(), cycles.ravel(), 2, t[samples].repeat(2))
    if timeline:
        both = GroupPaths(source, groups, timeline, both).traced(pulsed=False)
    earlier, later = both[::2], both[1::2]

    def paired(leak: Leak) -> Leak:
        (other,) = leaks_of(earlier[samples == leak.sample], timeline, time_base)
        partner = Moment(**{each.name: getattr(other, each.name) for each in fields(Moment)})
        return replace(leak, confirmed=None, partner=replace(partner, code=UNSET))

    leaks = leaks_of(later, timeline, time_base)
    return [*map(paired, leaks[:MOST_LEAKS]), *leaks[MOST_LEAKS:]]
