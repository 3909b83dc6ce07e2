"""Settles which instruction a cycle's leak of data belongs to.

A chip writes one instruction's result back while the next reads its operands, so both draw power in the
same cycle. Traces that are out of step add more candidates. The traces cannot tell them apart. The engine
can: it runs the same inputs once with only the sources that show at once, and once with the later ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak.capture.backends.activity import counted_at
from montleak.capture.backends.long_runs import LONG_CYCLES
from montleak.capture.backends.simulator import Simulator
from montleak.capture.time_base import Indices
from montleak.capture.window import PackedRows
from montleak.leakage_models.profile import STREAM_SOURCES, Profile
from montleak.locating.ballots import Ballots
from montleak.locating.branches import numbered
from montleak.locating.peaks import NOWHERE

Floats = NDArray[np.float64]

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


def _gaps(ballots: Ballots, activity: NDArray[np.int16], sides: NDArray[np.uint8], orders: Indices) -> Floats:
    """For each pile, how far the groups' moments of its peak's order lie apart, times its traces."""
    values, order = activity[ballots.traces, ballots.peaks], orders[ballots.peaks]
    counts, moments = [], []
    for own in (sides[ballots.traces] == side for side in (0, 1)):
        counts.append(ballots.totals(own))
        means = ballots.totals(values * own) / counts[-1].clip(1)
        powers = (
            np.where(order > 1, (values - means[ballots.piles]) ** order, values)
            if orders.max() > 1
            else values
        )
        moments.append(ballots.totals(powers * own) / counts[-1].clip(1))
    return np.asarray(np.abs(moments[0] - moments[1]) * np.minimum(*counts))


def _late_on_one_path(
    activity: list[NDArray[np.int16]], sides: NDArray[np.uint8], orders: Indices
) -> NDArray[np.bool_]:
    """Which peaks the earlier instruction explains better. This is `_gaps` where each has one pile."""
    gaps = np.zeros((2, len(orders)))
    for order in set(orders.tolist()) if 0 < sides.sum() < len(sides) else ():
        peaks = np.equal(orders, order)
        for ago, values in enumerate(activity):
            groups = (values[sides == side][:, peaks] for side in (0, 1))
            first, second = (each if order == 1 else (each - each.mean(axis=0)) ** order for each in groups)
            gaps[ago, peaks] = np.abs(first.mean(axis=0) - second.mean(axis=0))
    return np.asarray(gaps[1] > gaps[0])


def _stand_ins(cycles: Indices, addresses: list[Indices], orders: Indices) -> Indices:
    """For each peak on one path, the peak that is examined for it.

    That is itself, unless a long routine has many. The first few at each pair of instructions are then
    examined, and the very first stands for the rest.
    """
    peaks = np.arange(len(orders))
    if cycles.max() <= LONG_CYCLES:
        return peaks
    kinds, firsts = numbered(*addresses, orders)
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
    orders: Indices,
) -> tuple[Indices, Indices]:
    """For each peak, the address of the instruction that leaks, and its cycle in a trace that runs it there.

    `cycles` is traces × peaks, and `ran` has the instructions in those cycles and in the ones before. Without
    a profile, the instruction is the one that most traces run. It is `NOWHERE` if no trace has that cycle.
    """
    if not len(orders):
        return orders, orders
    count = max(_FEWEST_TRACES, _BUDGET_CYCLES // (int(cycles.max()) + 1))
    running, addresses = ~np.ma.getmaskarray(ran[0]), [each.data for each in ran]
    if len(running) == 1:
        late, count = np.zeros(len(orders), bool), min(count, _ENOUGH_ON_ONE_PATH)
        if profile and any(any(each[1:]) for each in profile.sources.values()):
            stand_ins = _stand_ins(cycles[0], [each[0] for each in addresses], orders)
            examined, places = np.unique(stand_ins, return_inverse=True)
            activity = _activity(simulator, profile, rows[:count], cycles[:count, examined])
            late = _late_on_one_path(activity, sides[:count], orders[examined])[places] & running[0]
        blamed = np.where(late, addresses[1][0], addresses[0][0]).astype(np.int64)
        return np.where(running[0], blamed, NOWHERE), (cycles[0] - late).clip(0)
    blamed, when, widest = np.full(len(orders), NOWHERE), cycles[0].clip(0), np.zeros(len(orders))
    ballots = Ballots(addresses[0], running)
    peaks, traces, _ = ballots.winners(ballots.totals())
    blamed[peaks], when[peaks] = addresses[0][traces, peaks], cycles[traces, peaks]
    for ago, values in enumerate(
        _activity(simulator, profile, rows[:count], cycles[:count]) if profile else ()
    ):
        ballots = Ballots(addresses[ago][:count], running[:count])
        peaks, traces, gaps = ballots.winners(_gaps(ballots, values, sides, orders))
        wider = gaps > widest[peaks]
        peaks, traces = peaks[wider], traces[wider]
        blamed[peaks], when[peaks] = addresses[ago][traces, peaks], (cycles[traces, peaks] - ago).clip(0)
        widest[peaks] = gaps[wider]
    return blamed, when
