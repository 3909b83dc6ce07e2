"""A t-test's finished sums over one block of samples, and the statistics that follow from them.

Sums of different traces add up to new ones, and each statistic is worked out once, when it is first used.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.analysis.accumulators.batch import Floats
from montleak.analysis.accumulators.relabelling import pooled_z
from montleak.analysis.accumulators.ttest import Moments, TTest

Counts = NDArray[np.int64]


class Summed(ABC):
    """Its statistics are those of `Moments`, at every sample that a trace reaches."""

    order: int

    @abstractmethod
    def plus(self, other: Self) -> Self: ...

    @abstractmethod
    def at(self, samples: NDArray[np.intp]) -> Moments: ...

    @property
    @abstractmethod
    def counts(self) -> Counts:
        """2 × samples. A trace that reaches a sample reaches all before it, so they never rise."""

    @property
    @abstractmethod
    def t(self) -> Floats: ...

    @property
    @abstractmethod
    def means(self) -> Floats: ...

    @property
    @abstractmethod
    def variances(self) -> Floats: ...

    def pooled(self, threshold: float, tests: NDArray[np.intp]) -> Floats:
        """`Moments.pooled` at those flat indices of orders × samples."""
        orders, samples = np.divmod(tests, self.counts.shape[1])
        if self.order > 1:
            return self.at(samples).pooled(threshold)[orders, np.arange(len(tests))]
        counts, means, variances = (
            np.array([row[samples] for row in each]) for each in (self.counts, self.means, self.variances)
        )
        return np.abs(pooled_z(means[0] - means[1], variances * (counts - 1) / counts.clip(1), counts))


class SummedPowers(Summed):
    """Any traces at any order. It keeps `test`, to which nothing more may be added."""

    def __init__(self, test: TTest) -> None:
        self.order, self._test = test.order, test

    def plus(self, other: Self) -> Self:
        both = TTest(self.order)
        both.merge(self._test)
        both.merge(other._test)
        return type(self)(both)

    @cached_property
    def _moments(self) -> Moments:
        return self._test._moments()

    def at(self, samples: NDArray[np.intp]) -> Moments:
        return Moments(self._moments.table[..., samples])

    @cached_property
    def counts(self) -> Counts:
        return self._test.counts

    @cached_property
    def t(self) -> Floats:
        return self._moments.t()

    @cached_property
    def means(self) -> Floats:
        return self._moments.means()

    @cached_property
    def variances(self) -> Floats:
        return self._moments.variances()


class SummedCodes(Summed):
    """Simulated traces at order 1. It gives the same bits as `SummedPowers`, some twenty times as fast."""

    order = 1

    def __init__(self, parts: Sequence[Floats], lengths: Counts, groups: NDArray[np.uint8]) -> None:
        """`parts` add up to samples × (Σx and Σx² of group 0, those of group 1), for traces so long."""
        self._parts, self._lengths, self._groups = list(parts), lengths, groups

    def plus(self, other: Self) -> Self:
        lengths, groups = np.append(self._lengths, other._lengths), np.append(self._groups, other._groups)
        return type(self)(self._parts + other._parts, lengths, groups)

    def at(self, samples: NDArray[np.intp]) -> Moments:
        sums = np.sum([part.take(samples, axis=0) for part in self._parts], axis=0)
        return Moments.of_integers(self.counts[:, samples], sums[:, ::2].T, sums[:, 1::2].T)

    @cached_property
    def _stretches(self) -> tuple[Counts, Counts]:
        """Where each stretch of samples that the same traces reach stops, and their counts: 2 × stretches."""
        stops = np.unique(self._lengths[self._lengths > 0])
        lengths = (np.sort(self._lengths[self._groups == group]) for group in (0, 1))
        return stops, np.array([len(each) - np.searchsorted(each, stops) for each in lengths])

    @cached_property
    def counts(self) -> Counts:
        stops, counts = self._stretches
        if len(stops) == 1:
            return np.broadcast_to(counts, (2, stops[0]))
        return np.repeat(counts, np.diff(stops, prepend=0), axis=1)

    def _welch(self, rows: int) -> Floats:
        stops, counts = self._stretches
        found = np.empty((rows, stops.max(initial=0)))
        _engine.welch(self._parts, list(zip(stops.tolist(), counts.T.tolist(), strict=True)), found)
        return found

    @cached_property
    def _everything(self) -> Floats:
        return self._welch(5)

    @cached_property
    def t(self) -> Floats:
        """It comes free with the means, so ask for those first where both are needed."""
        return self._everything[:1] if "_everything" in vars(self) else self._welch(1)

    @property
    def means(self) -> Floats:
        return self._everything[1:3]

    @property
    def variances(self) -> Floats:
        return self._everything[3:]
