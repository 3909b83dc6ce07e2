"""Settles which instruction a cycle's leak of data belongs to.

A chip writes one instruction's result back while the next reads its operands, so both draw power in the
same cycle. Traces that are out of step add more candidates. The traces cannot tell them apart. The engine
can: it runs the same inputs once with only the sources that show at once, and once with the later ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak.capture.backends.activity import counted_at
from montleak.capture.backends.long_runs import LONG_CYCLES
from montleak.capture.backends.simulator import Simulator
from montleak.capture.time_base import Indices
from montleak.capture.window import PackedRows
from montleak.leakage_models.profile import STREAM_SOURCES, Profile
from montleak.locating.branches import numbered

_BUDGET_CYCLES, _FEWEST_TRACES = 1 << 26, 32
_ENOUGH_ON_ONE_PATH, _MOST_EXAMINED = 1024, 1024

Addresses = np.ma.MaskedArray[Any, np.dtype[np.uint32]]
"""Traces × peaks, masked where a trace has no such cycle. One row stands for all if they take one path."""


def _activity(
    simulator: Simulator, profile: Profile, rows: PackedRows, cycles: Indices
) -> list[NDArray[np.int16]]:
    """The data's activity in those cycles: that of the running instruction, and that of earlier ones."""
    data = {name: each for name, each in profile.sources.items() if name not in STREAM_SOURCES}
    early = {name: each[:1] for name, each in data.items()}
    late = {name: (0.0, *each[1:]) for name, each in data.items()}
    return counted_at(simulator, rows, (early, late), profile.bit_weights, cycles.clip(0))


def _gaps(values: NDArray[np.int16], kinds: Indices, sides: NDArray[np.uint8], order: int) -> NDArray[Any]:
    """For each kind of trace, how far the groups' moments of that order lie apart, times its traces."""
    cells, size = 2 * kinds + sides, 2 * (kinds.max() + 1)
    counts = np.bincount(cells, minlength=size)
    moments = np.bincount(cells, values, size) / counts.clip(1)
    if order > 1:
        moments = np.bincount(cells, (values - moments[cells]) ** order, size) / counts.clip(1)
    return np.asarray(np.abs(moments[::2] - moments[1::2]) * np.minimum(counts[::2], counts[1::2]))


def _late_on_one_path(
    activity: list[NDArray[np.int16]], sides: NDArray[np.uint8], orders: Indices
) -> NDArray[np.bool_]:
    """Which peaks the earlier instruction explains better. This is `_gaps` for one kind, on all at once."""
    gaps = np.zeros((2, len(orders)))
    for order in set(orders.tolist()) if 0 < sides.sum() < len(sides) else ():
        peaks = np.equal(orders, order)
        for ago, values in enumerate(activity):
            groups = (values[sides == side][:, peaks] for side in (0, 1))
            first, second = (each if order == 1 else (each - each.mean(axis=0)) ** order for each in groups)
            gaps[ago, peaks] = np.abs(first.mean(axis=0) - second.mean(axis=0))
    return np.asarray(gaps[1] > gaps[0])


def _stand_ins(cycles: Indices, addresses: list[Indices], orders: Sequence[int]) -> Indices:
    """For each peak on one path, the peak that is examined for it.

    That is itself, unless a long routine has many. The first few at each pair of instructions are then
    examined, and the very first stands for the rest.
    """
    peaks = np.arange(len(orders))
    if cycles.max() <= LONG_CYCLES:
        return peaks
    kinds, firsts = numbered(*addresses, np.array(orders))
    by_kind, ranks = np.argsort(kinds, kind="stable"), np.empty_like(peaks)
    ranks[by_kind] = peaks - np.searchsorted(kinds[by_kind], kinds[by_kind])
    stand_ins, examined = firsts[kinds], np.argsort(ranks, kind="stable")[:_MOST_EXAMINED]
    stand_ins[examined] = examined
    return stand_ins


def leaking_instructions(
    simulator: Simulator,
    profile: Profile | None,
    rows: PackedRows,
    sides: NDArray[np.uint8],
    cycles: Indices,
    ran: tuple[Addresses, Addresses],
    orders: Sequence[int],
) -> list[tuple[int | None, int]]:
    """For each peak, the address of the instruction that leaks, and its cycle in a trace that runs it there.

    `cycles` is traces × peaks, and `ran` has the instructions in those cycles and in the ones before. Without
    a profile, the instruction is the one that most traces run.
    """
    if not orders:
        return []
    count = max(_FEWEST_TRACES, _BUDGET_CYCLES // (int(cycles.max()) + 1))
    running, addresses = ~np.ma.getmaskarray(ran[0]), [each.data for each in ran]
    if len(running) == 1:
        late, count = np.zeros(len(orders), bool), min(count, _ENOUGH_ON_ONE_PATH)
        if profile and any(any(each[1:]) for each in profile.sources.values()):
            stand_ins = _stand_ins(cycles[0], [each[0] for each in addresses], orders)
            examined, places = np.unique(stand_ins, return_inverse=True)
            activity = _activity(simulator, profile, rows[:count], cycles[:count, examined])
            late = _late_on_one_path(activity, sides[:count], np.take(orders, examined))[places] & running[0]
        blamed, when = np.where(late, addresses[1][0], addresses[0][0]), (cycles[0] - late).clip(0)
        peaks = zip(running[0].tolist(), blamed.tolist(), when.tolist(), strict=True)
        return [(address if runs else None, cycle) for runs, address, cycle in peaks]
    activity = _activity(simulator, profile, rows[:count], cycles[:count]) if profile else []
    found = list[tuple[int | None, int]]()
    for peak, order in enumerate(orders):
        traces = np.flatnonzero(running[:, peak])
        if not len(traces):
            found.append((None, max(0, int(cycles[0, peak]))))
            continue
        distinct, firsts, shares = np.unique(
            addresses[0][traces, peak], return_index=True, return_counts=True
        )
        best = 0.0, int(distinct[shares.argmax()]), int(cycles[traces[firsts[shares.argmax()]], peak])
        traces = traces[traces < count]
        for ago, values in enumerate(activity if len(traces) else ()):
            own = addresses[ago][traces, peak]
            distinct, firsts, kinds = np.unique(own, return_index=True, return_inverse=True)
            gaps = _gaps(values[traces, peak], kinds, sides[traces], order)
            if (gap := gaps[at := gaps.argmax()]) > best[0]:
                best = gap, int(distinct[at]), max(0, int(cycles[traces[firsts[at]], peak]) - ago)
        found.append(best[1:])
    return found
