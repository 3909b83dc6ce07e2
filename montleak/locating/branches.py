"""The branches at which some traces part: which way each went, for how long, and which follow a group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from montleak import _engine
from montleak.capture.time_base import UNBOUNDED, Indices
from montleak.capture.timeline import Timeline
from montleak.capture.window import PackedRows, Spans
from montleak.locating.flow import FlowGraph
from montleak.locating.peaks import first_divergence, moment
from montleak.results.leaks import LeakKind, Moment

_MOST_DECISIONS, _FEWEST_EACH = 1 << 20, 16
"""Decisions that are kept in all, and at least of each branch in each trace. The earliest are kept."""


@dataclass(frozen=True)
class Branch:
    """An instruction that sends traces different ways: a branch, a skip, or a jump or call by a pointer.

    A multiplication or a division that takes them different times counts too: each time is a way.
    """

    address: int
    cycle: int
    """When it first does so, in the first trace that gets there."""
    delays: bool
    """Its ways take different times."""
    kind: LeakKind


def _firsts(numbers: Indices) -> Indices:
    """Where each of 0, 1, 2 ... comes first."""
    firsts = np.full(numbers.max(initial=-1) + 1, len(numbers))
    np.minimum.at(firsts, numbers, np.arange(len(numbers)))
    return firsts


def _stable_order(values: Indices) -> Indices:
    """None is negative. In a narrow type, numpy sorts them by radix."""
    return np.argsort(values.astype(np.min_scalar_type(values.max(initial=0))), kind="stable")


def _ranks(values: Indices) -> Indices:
    return np.searchsorted(np.unique(values), values)


def numbered(*columns: Indices) -> tuple[Indices, Indices]:
    """Numbers the distinct rows of some columns, ascending. Gives each row's number, and each one's first."""
    numbers = _ranks(columns[0])
    for ranks in map(_ranks, columns[1:]):
        numbers = _ranks(numbers * (ranks.max(initial=0) + 1) + ranks)
    return numbers, _firsts(numbers)


def fork_kind(timeline: Timeline, address: int) -> LeakKind:
    device = timeline.firmware.device
    return "latency" if timeline.mnemonic(address) in device.architecture.variable_time(device) else "branch"


class Decisions:
    """Each run of a fork in each trace, from the fork until the trace has rejoined the others or forks again.

    The Nth runs of one fork in all traces form a round. Only decisions within `spans` count, if given.
    """

    def __init__(self, timeline: Timeline, rows: PackedRows, spans: Spans | None = None) -> None:
        graph, self._count = FlowGraph(timeline, rows), len(rows)
        self._addresses, self._timeline = graph.forks, timeline
        within = np.tile([0, UNBOUNDED], (len(rows), 1, 1))
        if spans:
            within = np.stack([spans.starts, spans.starts + spans.kept], axis=2)
        limit = max(_FEWEST_EACH, _MOST_DECISIONS // (len(rows) * max(1, len(graph.forks))))
        forks = [(address, graph.joins(address)) for address in graph.forks]
        with timeline.simulator.explained_faults():
            found = timeline.simulator.paths(rows).decisions(forks, within.astype(np.uint64), limit)
        # The engine gives each trace's decisions in the order of time, and stable sorts keep that.
        table = found.view(np.int64)
        table = table.take(_stable_order(table[:, 0]), axis=0)
        self._traces, self._forks, self._starts, self._stops, self._ways = table.T.copy()
        by_fork = _stable_order(self._forks)
        series = np.cumsum(np.diff((self._forks * len(rows) + self._traces)[by_fork], prepend=-1) > 0) - 1
        nth = np.empty_like(series)
        nth[by_fork] = np.arange(len(table)) - _firsts(series)[series]
        most = np.zeros(len(forks), np.int64)
        np.maximum.at(most, self._forks, nth + 1)
        self._rounds = (np.cumsum(most) - most)[self._forks] + nth
        self._round_firsts = _firsts(self._rounds)

    def _varies(self, values: Indices) -> NDArray[np.bool_]:
        """For each round, whether its decisions differ in `values`."""
        odd = values != values[self._round_firsts][self._rounds]
        return np.bincount(self._rounds[odd], minlength=len(self._round_firsts)) > 0

    @cached_property
    def branches(self) -> dict[int, Branch]:
        """By address, in the order in which they first part the traces."""
        parting = self._varies(self._ways)
        delaying = set(self._forks[self._round_firsts[parting & self._varies(self._stops - self._starts)]])
        firsts = self._round_firsts[parting]
        firsts = firsts[np.unique(self._forks[firsts], return_index=True)[1]]
        found = (
            Branch(address, int(self._starts[at]), fork in delaying, fork_kind(self._timeline, address))
            for at, fork in zip(firsts, self._forks[firsts], strict=True)
            for address in [self._addresses[fork]]
        )
        return {each.address: each for each in sorted(found, key=lambda each: each.cycle)}

    def chances(self, sides: NDArray[np.uint8]) -> dict[int, float]:
        """For each branch, the p-value of its ways being independent of the traces' groups.

        Each round gets a G-test, G = 2 Σ observed · ln(observed / expected), with Bonferroni's correction.
        """
        if not self.branches:
            return {}
        cells, cell_firsts = numbered(self._rounds, self._ways)
        rounds, own = self._rounds[cell_firsts], sides[self._traces]
        observed = np.array([np.bincount(cells[own == side], minlength=len(rounds)) for side in (0, 1)])
        totals = np.array([np.bincount(rounds, each) for each in observed])
        expected = observed.sum(axis=0) * (totals / totals.sum(axis=0))[:, rounds]
        g = 2 * np.bincount(rounds, special.rel_entr(observed, expected).sum(axis=0))
        freedom, forks = np.bincount(rounds) - 1, self._forks[self._round_firsts]
        found = {}
        for fork in np.unique(forks[freedom > 0]):
            tested = (forks == fork) & (freedom > 0)
            least = special.chdtrc(freedom[tested], g[tested].clip(0)).min()
            found[self._addresses[fork]] = float(least * tested.sum())
        return found

    def stays(self, branches: list[Branch], traces: int) -> list[Indices]:
        """For each of the first `traces`, rows of (start, stop, index into `branches`, way).

        They ascend and do not overlap. They say when the trace is between one of those branches and its
        join, the innermost counting.
        """
        index = np.full(len(self._addresses), -1)
        index[[self._addresses.index(each.address) for each in branches]] = range(len(branches))
        kept = np.flatnonzero((index[self._forks] >= 0) & (self._traces < traces))
        # With the traces laid end to end in time, all are cut at once.
        span = int(self._stops.max(initial=0)) + 1
        before = span * self._traces[kept]
        starts, stops, owners = _innermost(before + self._starts[kept], before + self._stops[kept])
        owners, before = kept[owners], before[owners]
        pieces = np.stack([starts - before, stops - before, index[self._forks[owners]], self._ways[owners]]).T
        return np.split(pieces, np.searchsorted(starts, span * np.arange(1, min(traces, self._count))))


def _skip_ended(found: Indices, times: Indices, stops: Indices, outer: Indices) -> None:
    """Moves each of `found` to `outer` stays, until it is one that stops after its time, or is -1."""
    left = np.arange(len(found))
    while len(left := left[(found[left] >= 0) & (stops[found[left]] <= times[left])]):
        found[left] = outer[found[left]]


def _innermost(starts: Indices, stops: Indices) -> tuple[Indices, Indices, Indices]:
    """Cuts out of each stay those that start later. Gives each piece's start, its stop, and its stay."""
    # For each stay, the latest one before it that outlasts it.
    outer = np.arange(len(starts)) - 1
    _skip_ended(outer, stops, stops, outer)
    edges = np.sort(np.append(starts, stops))
    edges = edges[np.diff(edges, prepend=-1) > 0]
    owners = np.searchsorted(starts, edges, "right") - 1
    _skip_ended(owners, edges, stops, outer)
    changes = np.diff(owners, prepend=-1) != 0
    edges, owners = edges[changes], owners[changes]
    kept = np.flatnonzero(owners >= 0)
    return edges[kept], edges[kept + 1], owners[kept]


def delaying_branch(timeline: Timeline) -> Moment | None:
    """The first branch whose ways take the timeline's traces different times."""
    branches = Decisions(timeline, timeline.rows[: _engine.LANES]).branches.values()
    delaying = (moment(timeline, None, each.address, each.cycle) for each in branches if each.delays)
    return next(delaying, None) or first_divergence(timeline, None)
