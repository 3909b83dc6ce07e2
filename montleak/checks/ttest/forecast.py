"""Predicts how many traces a t-test's leaks need, by running the same campaign without noise."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from montleak._progress import no_progress
from montleak.analysis.accumulators.detectability import effects, traces_to_detect
from montleak.analysis.accumulators.summed import Summed
from montleak.analysis.signal.peaks import local_peaks
from montleak.capture.campaign import Campaign
from montleak.capture.sources.base import Groups
from montleak.capture.sources.simulated import Simulated
from montleak.checks.base import MIN_CLASS, Criteria
from montleak.checks.ttest.scan import t_values
from montleak.checks.ttest.sums import BLOCK_SAMPLES, BlockSums
from montleak.results.checks import TTestResult

_ADC_BITS = 12
"""Without noise to dither it, a coarser ADC would round a weak leak up or away."""
_FEWEST, _MOST, _CLEAR_T = 256, 1 << 16, 20.0


def enough_traces(part: range, t: float) -> range:
    """The first traces of `part`: enough to show clearly a leak that reached `t` in all of them."""
    return part[: min(_MOST, max(_FEWEST, int(len(part) * (_CLEAR_T / max(abs(t), 1)) ** 2)))]


def _consecutive(parts: list[range]) -> list[list[range]]:
    """The parts in runs that have no gap."""
    whole = all(one.stop == other.start for one, other in pairwise(parts))
    return [parts] if whole else [[each] for each in parts]


@dataclass(frozen=True)
class _Prospect:
    """The effect size at each order and sample, in one of a check's t-tests. It is 0 where none matters."""

    effects: NDArray[np.float64]
    real: NDArray[np.bool_]
    """The peaks among them that are not chance."""
    share: int
    """That test gets one in so many of the campaign's traces."""


class Forecast:
    def __init__(
        self,
        campaign: Campaign,
        parts: list[range],
        groups: Groups,
        criteria: Criteria,
        result: TTestResult,
        leaking: list[int],
    ) -> None:
        """`parts` are tested one by one and together. `leaking` are the samples that `at` can speak of.

        A long trace is cut to a block around the first of them.
        """
        self._alpha, self._tests = criteria.alpha, result.samples * criteria.order
        self._first = max(0, min(leaking[0] - BLOCK_SAMPLES // 2, result.samples - BLOCK_SAMPLES))
        samples, profile = slice(self._first, self._first + BLOCK_SAMPLES), campaign.bench.profile
        zoom = 2 ** (_ADC_BITS - profile.adc_bits)
        finer = replace(profile, slope=zoom * profile.slope, rest=zoom * profile.rest, adc_bits=_ADC_BITS)
        quiet = Simulated(campaign, replace(finer, noise=0.0))
        tests, shares = list[Summed](), [len(parts)] * len(parts)
        silent = replace(criteria, progress=no_progress)
        for traces in _consecutive(parts):
            BlockSums(quiet, traces, samples, groups, silent).each("", lambda _, __, sums: tests.append(sums))
        if len(parts) > 1:
            tests, shares = [*tests, reduce(lambda one, other: one.plus(other), tests)], [*shares, 1]

        sampling, self._prospects = campaign.sampling.part(samples), []
        per_cycle = sampling.samples_per_cycle
        gains = np.array([np.linalg.norm(profile.taps(phase, per_cycle)) for phase in range(per_cycle)])
        noises = abs(finer.slope) * profile.noise * gains
        asked = np.array(leaking) - self._first
        for test, share in zip(tests, shares, strict=True):
            t = np.abs(t_values(test)[0])
            if t.any():
                over, sizes = t > result.threshold, np.zeros(t.shape)
                wanted = np.asarray(over.any(axis=0))
                # The first sample has the groups' sizes.
                wanted[[0, *asked[(asked >= 0) & (asked < len(wanted))]]] = True
                at = np.flatnonzero(wanted)
                sizes[:, at] = effects(test.at(at), noises[sampling.phases_of(at)], 2**_ADC_BITS - 1)
                real = np.zeros(t.shape, bool)
                for order, curve in enumerate(np.where(over, sizes, 0)):
                    real[order, local_peaks(curve, 0.0)] = True
                self._prospects.append(_Prospect(sizes, real, share))

    def _soonest(self, choices: list[tuple[NDArray[np.float64], int]], fewest: int = 0) -> int | None:
        needs = [(traces_to_detect(sizes, self._alpha, self._tests), share) for sizes, share in choices]
        return min((max(traces, fewest) * share for traces, share in needs if traces), default=None)

    def at(self, sample: int, order: int) -> int | None:
        """The traces with which that sample passes the threshold."""
        at = sample - self._first
        choices = [(each.effects[order - 1, at : at + 1], each.share) for each in self._prospects]
        return self._soonest(choices) if at >= 0 else None

    def anywhere(self) -> int | None:
        """The traces with which the verdict is a leak."""
        return self._soonest(
            [(each.effects[each.real], each.share) for each in self._prospects], 2 * MIN_CLASS
        )
