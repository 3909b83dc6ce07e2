"""A t-test's sums over a source: a block of samples at a time, and apart for each segment of its traces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak._progress import Advance
from montleak._resources import free_memory
from montleak.analysis import TTest
from montleak.analysis.accumulators.summed import Summed, SummedCodes, SummedPowers
from montleak.capture.sources.base import CYCLES, LENGTH, Groups, Metadata, Source
from montleak.capture.sources.overlap import overlapped
from montleak.checks.base import Criteria

BLOCK_SAMPLES = 1 << 18
_SEGMENTS_AT_ONCE = {1: 16, 2: 3, 3: 2}
"""By order. Their sums of one block take some 130 MB."""
_FEW_TRACES = 4096
_MACHINE_BYTES = 40 << 20
"""The most that a paused machine takes, which it does when its lanes are far out of step."""


@dataclass(frozen=True)
class _Wave:
    """Segments that the engine takes through their blocks together."""

    first: int
    """The number of the first."""
    segments: Sequence[range]
    sweep: _engine.Sweep


class BlockSums:
    """`segments` are consecutive stretches of traces.

    `note` gets each batch's groups, cycles and lengths once, and before any sums that hold the batch.
    """

    def __init__(
        self,
        source: Source,
        segments: Sequence[range],
        samples: slice,
        groups: Groups,
        criteria: Criteria,
        note: Callable[[range, Metadata], None] = lambda batch, metadata: None,
    ) -> None:
        self._source, self._segments, self._groups, self._criteria = source, segments, groups, criteria
        self._names, self._note = [*groups.names, CYCLES, LENGTH], note
        self._traces = range(segments[0].start, segments[-1].stop)
        self.blocks, self._waves = [samples], list[_Wave]()
        self.width: int | None = None
        """The samples in all blocks, if the traces are too long for one."""
        many = len(range(source.usual_width)[samples]) > BLOCK_SAMPLES
        # With few traces, most lanes would be empty if each segment ran by itself.
        self._surveyed = many or (source.sweeps and len(self._traces) <= _FEW_TRACES)
        if self._surveyed:
            self._lengths, self._sides = self._survey()
            if whole := range(self._lengths.max(initial=0))[samples]:
                step, self.width = BLOCK_SAMPLES if many else len(whole), len(whole) if many else None
                self.blocks = [slice(at, min(at + step, whole.stop)) for at in whole[::step]]
                self._waves = self._in_waves()

    def _survey(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        lengths, sides = [np.zeros(0, np.int64)], [np.zeros(0, np.uint8)]
        for batch, metadata in self._source.survey(self._traces, self._names):
            self._note(batch, metadata)
            lengths.append(metadata[LENGTH].astype(np.int64))
            sides.append(self._groups.split(metadata).astype(np.uint8))
        return np.concatenate(lengths), np.concatenate(sides)

    def each(self, label: str, take: Callable[[slice, int, Summed], None]) -> None:
        """Gives `take` each block, segment number and sums, in order and perhaps on another thread."""
        advance = self._criteria.progress(label, len(self._traces) * len(self.blocks))
        if not self._waves:
            for block in self.blocks:
                for number, segment in enumerate(self._segments):
                    take(block, number, self._fed(block, segment, advance))
            return

        def work(job: tuple[slice, _Wave], _: None) -> list[Summed]:
            return self._swept(*job)

        def after(job: tuple[slice, _Wave], _: None, sums: list[Summed]) -> None:
            block, wave = job
            for number in range(wave.first, wave.first + len(sums)):
                take(block, number, sums.pop(0))

        jobs, threaded = (
            ((block, wave) for block in self.blocks for wave in self._waves),
            self._criteria.threads > 1,
        )
        for (_, wave), _ in overlapped(jobs, lambda job: None, work, after, threaded=threaded):
            advance(sum(map(len, wave.segments)))

    def _fed(self, block: slice, segment: range, advance: Advance) -> Summed:
        test = TTest(self._criteria.order, threads=self._criteria.threads)
        for batch, metadata in self._source.feed(test, segment, block, self._names, self._groups.split):
            if not self._surveyed:
                self._note(batch, metadata)
            advance(len(batch))
        return SummedPowers(test)

    def _rows(self, traces: range) -> slice:
        return slice(traces.start - self._traces.start, traces.stop - self._traces.start)

    def _in_waves(self) -> list[_Wave]:
        """Empty if the source cannot pause between blocks."""
        size, room = _SEGMENTS_AT_ONCE[self._criteria.order], free_memory() // 2 // _MACHINE_BYTES
        samples, waves = slice(self.blocks[0].start, self.blocks[-1].stop), []
        for first in range(0, len(self._segments), size):
            segments = self._segments[first : first + size]
            traces = range(segments[0].start, segments[-1].stop)
            held = room * len(traces) // len(self._traces) if len(self.blocks) > 1 else 0
            if not (sweep := self._source.sweep(segments, samples, self._sides[self._rows(traces)], held)):
                return []
            waves.append(_Wave(first, segments, sweep))
        return waves

    def _swept(self, block: slice, wave: _Wave) -> list[Summed]:
        order, width = self._criteria.order, block.stop - block.start
        if order > 1:
            return [SummedPowers(TTest._of_sums(order, each)) for each in wave.sweep.powers(order, width)]
        sums, lengths = np.zeros((len(wave.segments), width, 4)), (self._lengths - block.start).clip(0, width)
        wave.sweep.add_codes(sums)
        rows = map(self._rows, wave.segments)
        return [
            SummedCodes([each], lengths[at], self._sides[at]) for each, at in zip(sums, rows, strict=True)
        ]
