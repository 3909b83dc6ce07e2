"""The histogram of a campaign's cycle counts, in memory that does not grow with the campaign."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from montleak.capture.sources.base import CYCLES, Metadata
from montleak.results.checks import Span


def count_into(counter: Counter[int], values: NDArray[Any]) -> None:
    if len(values) and values.min() == values.max():
        counter[int(values[0])] += len(values)
    else:
        distinct, counts = np.unique(values, return_counts=True)
        counter.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


@dataclass
class CycleHistogram:
    counts: Counter[int] = field(default_factory=Counter)
    fastest: tuple[float, int] = (float("inf"), 0)
    """A cycle count, and the first trace that had it."""
    slowest: tuple[float, int] = (0, 0)

    def add(self, traces: range, metadata: Metadata) -> None:
        if CYCLES in metadata:
            cycles = metadata[CYCLES]
            count_into(self.counts, cycles)
            if cycles.min() < self.fastest[0]:
                self.fastest = int(cycles.min()), traces[int(cycles.argmin())]
            if cycles.max() > self.slowest[0]:
                self.slowest = int(cycles.max()), traces[int(cycles.argmax())]

    @property
    def notable(self) -> list[int]:
        """Traces that took different paths, if any are known to."""
        return [self.fastest[1], self.slowest[1]] if len(self.counts) > 1 else []

    @property
    def span(self) -> Span | UnsetType:
        """`UNSET` for traces that have no cycle counts."""
        return Span(min(self.counts), max(self.counts)) if self.counts else UNSET
