"""Runs a t-test over a source, a block of samples at a time, and keeps only what a result needs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from montleak._resources import require_memory
from montleak.analysis import TTest
from montleak.analysis.accumulators.relabelling import tail_bound, upheld
from montleak.analysis.accumulators.significance import CLASSIC_THRESHOLD, t_threshold, with_freedom
from montleak.analysis.accumulators.summed import Summed
from montleak.analysis.signal.peaks import local_peaks, thin
from montleak.capture.sources.base import ALL, LENGTH, Groups, Metadata, Source
from montleak.capture.sources.part import Part
from montleak.capture.time_base import UNBOUNDED
from montleak.checks.base import MIN_CLASS, Criteria
from montleak.checks.cycle_histogram import CycleHistogram, count_into
from montleak.checks.ttest.sums import BLOCK_SAMPLES, BlockSums
from montleak.evidence.samples import SampleFaults
from montleak.locating.peaks import Peaks, blame, hidden_peaks, new_peaks
from montleak.results.figures import Series

MOST_PEAKS = 20_000
_PLOT_POINTS = 16_000
_TESTS_HELD = 8
"""Accumulators in memory at once: a segment, two halves, their sum, the halves of all parts together, and
the statistics of two. Each thread adds one more."""


@dataclass
class Scan:
    """What is kept of a t-test once its blocks of samples have gone by."""

    order: int
    faults: SampleFaults
    cycles: CycleHistogram = field(default_factory=CycleHistogram)
    lengths: tuple[Counter[int], Counter[int]] = field(default_factory=lambda: (Counter(), Counter()))
    """Of each group's traces, within the samples that were asked for."""
    samples: int = 0
    tested: int = 0
    """Samples that enough traces reach."""
    stuck: int = 0
    """Those of them that vary in neither group."""
    reached: tuple[int, int] = (0, 0)
    """The most traces of each group at any sample."""
    threshold: float = 0.0
    over_threshold: int = 0
    over_classic: int = 0
    largest: list[float] = field(default_factory=list)
    """|t| at each order."""
    growth: dict[int, float] = field(default_factory=dict)
    """The largest |t| after each number of traces."""
    peaks: Peaks = field(default_factory=lambda: new_peaks([], []))
    """The worst first."""
    means: list[Series] = field(default_factory=list)
    curves: list[Series] = field(default_factory=list)

    @property
    def counts(self) -> tuple[int, int]:
        return self.lengths[0].total(), self.lengths[1].total()


def columns(
    source: Source, groups: Groups, samples: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """A few samples of every trace, with NaN beyond a trace's end, and each trace's group."""
    span, values, sides = slice(int(samples.min()), int(samples.max()) + 1), [], []
    for batch in source.batches(samples=span):
        block, at = source.read(batch, span), samples - span.start
        reached = at < block.lengths[:, None]
        picked = block.traces.take(at, axis=1, mode="clip") if reached.any() else 0
        values.append(np.where(reached, picked, np.nan))
        sides.append(groups.split(source.metadata(batch, groups.names)))
    return np.concatenate(values, dtype=float), np.concatenate(sides)


def require_scan_memory(samples: int, criteria: Criteria) -> None:
    each = TTest(criteria.order)._bytes_per_sample() * (_TESTS_HELD + criteria.threads)
    way_out = "Use --window, --decimate, a lower --order or fewer --threads."
    require_memory(min(samples, BLOCK_SAMPLES) * each, "The t-test", way_out)


def _most(sums: Summed) -> NDArray[np.int64]:
    """The most traces of each group at any sample."""
    return np.asarray(sums.counts[:, :1].sum(axis=1))


def _comparable(
    t: NDArray[np.float64], counts: NDArray[np.int64], totals: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """`t_values` of some samples in ascending order, which `counts` of the groups' `totals` reach."""
    if (counts[:, -1:] == totals[:, None]).all():
        return t, np.ones(t.shape[1], bool)
    tested = np.asarray((counts >= np.minimum(totals, MIN_CLASS)[:, None]).all(axis=0))
    t, fewer = np.where(tested, t, 0), tested & (counts < totals[:, None]).any(axis=0)
    t[:, fewer] = with_freedom(t[:, fewer], counts[:, fewer].min(axis=0) - 1, freedom(*totals))
    return t, tested


def t_values(
    sums: Summed, totals: tuple[int, int] | None = None
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """t at each order, comparable with one threshold, and which samples are tested at all.

    Where traces differ in length, few reach the last samples. A t-value from few traces is
    scaled to what it is worth, and one from under `MIN_CLASS` in a group is left out. `totals` are
    the groups' sizes, where some traces may reach none of these samples.
    """
    if _most(sums).min() < 2:
        return np.zeros((sums.order, sums.counts.shape[1])), np.zeros(sums.counts.shape[1], bool)
    return _comparable(sums.t, sums.counts, _most(sums) if totals is None else np.array(totals))


def _t_at(sums: Summed | None, order: int, samples: NDArray[np.intp]) -> NDArray[np.float64]:
    """`t_values` at one order and a few ascending samples, with 0 at those that no trace reaches."""
    t = np.zeros(len(samples))
    if sums and _most(sums).min() >= 2:
        reached = sums.at(samples[samples < sums.counts.shape[1]])
        t[: reached.counts.shape[1]] = _comparable(reached.t(), reached.counts, _most(sums))[0][order - 1]
    return t


def _largest_t(sums: Summed) -> float:
    """The largest size of `t_values`. Scaling keeps the order of samples that the same traces reach."""
    if _most(sums).min() < 2:
        return 0.0
    t, counts, starts = sums.t, sums.counts, np.zeros(1, np.intp)
    if (counts[:, 0] != counts[:, -1]).any():
        starts = np.flatnonzero(np.diff(counts[0] + counts[1], prepend=-1))
    pieces = (t[:, start:stop] for start, stop in pairwise([*starts, None]))
    largest = np.array([[max(each.max(), -each.min()) for each in pieces]])
    return float(np.abs(_comparable(largest, counts[:, starts], _most(sums))[0]).max())


def freedom(first: int, second: int) -> int:
    """Welch's degrees of freedom for groups of equal variance, as they are where nothing leaks."""
    if min(first, second) < 2:
        return 1
    return int(
        (1 / first + 1 / second) ** 2 / (1 / (first**2 * (first - 1.0)) + 1 / (second**2 * (second - 1.0)))
    )


def _milestones(count: int) -> list[int]:
    """The numbers of traces at which the growth of |t| is plotted."""
    early = (count >> shift for shift in range(6, 1, -1))
    return sorted({0, *(each for each in early if each >= 4 * MIN_CLASS), count // 2, 3 * count // 4, count})


def _plus(first: Summed | None, second: Summed | None) -> Summed | None:
    return first.plus(second) if first and second else first or second


class _Scanner:
    """One t-test. It gets each block's sums a few traces at a time, and keeps two halves of them apart."""

    def __init__(
        self, source: Source, groups: Groups, samples: slice, criteria: Criteria, extremes: tuple[float, ...]
    ) -> None:
        self.source, self.groups, self.criteria = source, groups, criteria
        self.window = range(UNBOUNDED)[samples]
        self.width: int | None = None
        """The samples in all blocks, if there may be several."""
        self.scan = Scan(criteria.order, SampleFaults.of(source, extremes), largest=[0.0] * criteria.order)
        self.scan.means = [Series(title, [], []) for title in groups.titles]
        self.scan.curves = [Series(f"order {order + 1}", [], []) for order in range(criteria.order)]
        self.halves: list[Summed | None] = [None, None]

    def note(self, batch: range, metadata: Metadata) -> None:
        self.scan.cycles.add(batch, metadata)
        lengths = np.clip(metadata[LENGTH] - self.window.start, 0, len(self.window))
        sides = self.groups.split(metadata)
        for group, counter in enumerate(self.scan.lengths):
            count_into(counter, lengths[sides == group])

    def take(self, sums: Summed | None, *, late: bool) -> None:
        self.halves[late] = _plus(self.halves[late], sums)

    def whole(self) -> Summed:
        """All that it has taken of this block."""
        whole = _plus(*self.halves)
        assert whole
        return whole

    def grow(self, traces: int, largest_t: float) -> None:
        self.scan.growth[traces] = max(self.scan.growth.get(traces, 0.0), largest_t)

    def end_block(self, block: slice, whole: Summed) -> None:
        scan, first, means = self.scan, block.start or 0, whole.means
        t, tested = t_values(whole, scan.counts)
        scan.samples = self.width or t.shape[1]
        scan.threshold = t_threshold(self.criteria.alpha, scan.samples * scan.order, freedom(*scan.counts))
        if min(scan.counts) >= MIN_CLASS:
            t = self._upheld(t, whole, first)
        height = np.abs(t)
        scan.tested += int(np.count_nonzero(tested))
        scan.faults.add(whole, tested, first)
        if not whole.variances[0].min(initial=1):
            scan.stuck += int(np.count_nonzero(tested & ~whole.variances.any(axis=0)))
        most = np.maximum(scan.reached, _most(whole))
        scan.reached = int(most[0]), int(most[1])
        highest, largest = height.max(axis=0) if scan.order > 1 else height[0], height.max(axis=1, initial=0)
        scan.over_threshold += int(np.count_nonzero(highest > scan.threshold))
        scan.over_classic += int(np.count_nonzero(highest > CLASSIC_THRESHOLD))
        scan.largest = np.maximum(scan.largest, largest).tolist()
        self.grow(self.source.count, float(largest.max()))
        self._plot(first, whole, t)
        if largest.max() > self._peak_floor:
            gap = means[0] - means[1]
            self._add_peaks(block, t, height, gap if tested.all() else np.where(tested, gap, 0))
        self.halves = [None, None]

    def _upheld(self, t: NDArray[np.float64], whole: Summed, first: int) -> NDArray[np.float64]:
        """The t of a block that starts at sample `first`, less the alarms that relabelling explains."""

        def retest(tests: NDArray[np.intp]) -> NDArray[np.float64]:
            orders, samples = np.unravel_index(tests, t.shape)
            values, sides = columns(self.source, self.groups, first + samples)
            powers = (values - np.nanmean(values, axis=0)) ** (orders + 1)
            return np.array([tail_bound(each, sides) for each in powers.T])

        scan = self.scan
        return upheld(t, whole.pooled, scan.threshold, freedom(*scan.counts), scan.counts, retest)

    def _plot(self, first: int, whole: Summed, t: NDArray[np.float64]) -> None:
        scan, stretch = self.scan, -(-2 * self.scan.samples // _PLOT_POINTS)
        reached = zip(whole.means, whole.counts, strict=True)
        lines = [*(mean if counts[-1:].all() else mean[counts > 0] for mean, counts in reached), *t]
        for series, values in zip(scan.means + scan.curves, lines, strict=True):
            kept = thin(values, stretch) if len(values) else np.arange(0)
            series.x.extend((kept + first).tolist())
            series.y.extend(np.clip(values[kept], -1e308, 1e308).tolist())

    @property
    def _peak_floor(self) -> float:
        """The |t| that a peak must pass to be among those that are kept."""
        peaks = self.scan.peaks
        return abs(peaks["t"][-1]) if len(peaks) == MOST_PEAKS else self.scan.threshold

    def _add_peaks(
        self, block: slice, t: NDArray[np.float64], heights: NDArray[np.float64], gap: NDArray[np.float64]
    ) -> None:
        time_base, profile, floor = self.source.time_base.part(block), self.source.profile, self._peak_floor
        peaks = [self.scan.peaks]
        for order, (curve, height) in enumerate(zip(t, heights, strict=True), 1):
            found = summits = local_peaks(height, floor)
            if order == 1:
                among = np.flatnonzero(height > floor)
                hidden = hidden_peaks(gap, height, among, self.scan.threshold, time_base, profile)
                found = among[np.isin(among, summits) | np.isin(among, hidden)]
            found = found[np.sort(np.argsort(-height[found], kind="stable")[:MOST_PEAKS])]
            effect = gap if order == 1 else np.clip(curve, -1e6, 1e6)
            apart = np.array([_t_at(half, order, found) for half in self.halves])
            confirmed = (apart * np.sign(curve[found]) > CLASSIC_THRESHOLD).all(axis=0)
            cycles = blame(effect, found, order, time_base, profile, np.isin(found, summits))
            peaks.append(new_peaks(found + (block.start or 0), cycles, order, curve[found], confirmed))
        every = np.concatenate(peaks)
        self.scan.peaks = every.take(np.argsort(-np.abs(every["t"]), kind="stable")[:MOST_PEAKS])


def _segments(part: range) -> list[range]:
    return [part[start:stop] for start, stop in pairwise(_milestones(len(part)))] or [part]


def _pool(together: _Scanner, part: range, halves: list[Summed | None], ending: slice | None) -> None:
    """Gives the test over all parts the two halves of one. The last part is `ending` a block."""
    count, middle = together.source.count, part.start + len(part) // 2
    together.take(halves[0], late=middle - len(part) // 4 > count // 2)
    if halves[0] and middle in _milestones(count):
        together.grow(middle, _largest_t(together.whole()))
    together.take(halves[1], late=part.stop - len(part) // 4 > count // 2)
    whole = together.whole()
    if ending:
        together.end_block(ending, whole)
    together.grow(part.stop, _largest_t(whole))


def scan_parts(
    source: Source,
    parts: Sequence[range],
    groups: Groups,
    criteria: Criteria,
    samples: slice = ALL,
    extremes: tuple[float, ...] = (),
) -> list[Scan]:
    """A scan of each part and, if there are several, last of them all, from the same reading of the traces.

    `extremes` are the lowest and the highest value of measured traces.
    """
    apart = [_Scanner(Part(source, each), groups, samples, criteria, extremes) for each in parts]
    together = _Scanner(source, groups, samples, criteria, extremes) if len(parts) > 1 else None
    scanners = [*apart, together] if together else apart
    plan = [
        (segment, part, own) for part, own in zip(parts, apart, strict=True) for segment in _segments(part)
    ]

    def note(batch: range, metadata: Metadata) -> None:
        for part, scanner in zip(parts, apart, strict=True):
            if shared := range(max(batch.start, part.start), min(batch.stop, part.stop)):
                rows = slice(shared.start - batch.start, shared.stop - batch.start)
                own = range(shared.start - part.start, shared.stop - part.start)
                scanner.note(own, {name: values[rows] for name, values in metadata.items()})
        if together:
            together.note(batch, metadata)

    def take(block: slice, number: int, sums: Summed) -> None:
        segment, part, scanner = plan[number]
        scanner.take(sums, late=segment.start - part.start >= len(part) // 2)
        if segment.stop < part.stop:
            scanner.grow(segment.stop - part.start, _largest_t(scanner.whole()))
            return
        halves = scanner.halves
        scanner.end_block(block, scanner.whole())
        if together:
            _pool(together, part, halves, block if scanner is apart[-1] else None)

    sums = BlockSums(source, [segment for segment, _, _ in plan], samples, groups, criteria, note)
    for scanner in scanners:
        scanner.width = sums.width
    sums.each("t-test", take)
    return [scanner.scan for scanner in scanners]
