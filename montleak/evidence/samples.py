"""The row `data`, sample by sample: a clipped or a dead sample cannot show a leak."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from montleak.analysis.accumulators.summed import Summed
from montleak.capture.sources.base import Source
from montleak.results.evidence import Fact
from montleak.results.text import numbers_text

_HALF_CLIPPED = 0.68
"""With half of a Gaussian cut off, what is left has its mean so many standard deviations from the cut."""


def is_noise_free(source: Source) -> bool:
    """A simulation whose noise is under half an ADC step. Its samples may rightly never vary."""
    profile = source.profile
    return bool(source.simulated and profile and abs(profile.noise * profile.slope) < 0.5)


def _stretches(chosen: NDArray[np.bool_], first: int) -> list[range]:
    edges = first + np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return [range(*pair) for pair in edges.reshape(-1, 2).tolist()]


@dataclass
class SampleFaults:
    """Finds the faulty samples from the means and variances that a t-test holds anyway."""

    rails: tuple[float, ...]
    """The ends of the ADC's range."""
    noise_free: bool
    clipped: list[range] = field(default_factory=list)
    dead: list[range] = field(default_factory=list)

    @classmethod
    def of(cls, source: Source, extremes: tuple[float, ...] = ()) -> "SampleFaults":
        """`extremes` are the lowest and the highest value of measured traces, whose ADC is not known."""
        known = (0, 2**source.profile.adc_bits - 1) if source.profile else ()
        return cls(extremes or known, is_noise_free(source))

    def add(self, sums: Summed, tested: NDArray[np.bool_], first: int = 0) -> None:
        """`sums` are of a block of samples that starts at sample `first`."""
        if not len(tested):
            return
        means, variances, clipped = sums.means, sums.variances, np.zeros(len(tested), bool)
        # Nearly always the first group's extremes show that no sample is faulty.
        low, high, reach = means[0].min(), means[0].max(), _HALF_CLIPPED * np.sqrt(variances[0].max())
        for rail in self.rails if len(set(self.rails)) > 1 else ():
            if low - rail <= reach and rail - high <= reach:
                clipped |= (np.abs(means - rail) <= _HALF_CLIPPED * np.sqrt(variances)).all(axis=0)
        if clipped.any():
            self.clipped += _stretches(tested & clipped, first)
        if not (self.noise_free or variances[0].min()):
            self.dead += _stretches(tested & ~clipped & ~variances.any(axis=0), first)

    def fact(self, sound: str) -> Fact:
        """`sound` describes the traces, for when nothing is wrong."""
        if self.clipped:
            return Fact(
                "missing",
                f"Most traces are clipped at {numbers_text('sample', self.clipped)}, so a leak there "
                "cannot show. Record with a lower gain, or test the rest with --window.",
            )
        if self.dead:
            return Fact(
                "missing",
                f"The traces never vary at {numbers_text('sample', self.dead)}, so a leak there cannot "
                "show. Check the probe and any padding, or test the rest with --window.",
            )
        return Fact("shown", f"No sample is clipped or dead in {sound}.", sound)
