"""From noisy readings of the leading bits of many nonces to the key. The surest go into a lattice."""

import math

import numpy as np

from montleak.analysis.lattices.hidden_number import WASTED_BITS
from montleak.attacks.ecdsa.readers import LEADING_STEPS, LadderReader, Reading, scalar_of
from montleak.attacks.ecdsa.signatures import Signatures
from montleak.capture.traces import Traces
from montleak.targets.landmarks import Signature

_LATTICE_ROWS = 44
"""About the most signatures that should share the key's bits between them. LLL slows and fails beyond."""


def leading_bits_tell(landmark: Signature) -> bool:
    """Whether a ladder's first steps say anything of the nonce. Under blinding they are the blinder's."""
    bits = landmark.scalar_bits
    return bits is not None and bits - LEADING_STEPS < math.log2(landmark.curve.n)


def surest_interval(reading: Reading, scalar_bits: int, n: int) -> tuple[float, range]:
    """The risk for each bit told, and the interval that a trace's leading bits leave for its scalar.

    The risk is −ln of the chance that all those bits are right. It takes as many as make that least, but
    enough to be worth a row of the lattice.
    """
    counts = np.arange(1, len(reading) + 1)
    told = math.log2(n) - (scalar_bits - counts) - WASTED_BITS
    # The small constant prefers more bits while they are sure, which keeps the lattice small.
    risks = (np.logaddexp(0, -np.abs(reading)).cumsum() + 0.01) / np.maximum(told, 1e-9)
    count = int(counts[np.where(told >= math.log2(n) / _LATTICE_ROWS, risks, np.inf).argmin()])
    top, rest = scalar_of(reading[:count]), scalar_bits - count
    return float(risks[count - 1]), range(top << rest, top + 1 << rest)


class LeadingBits:
    """What one trial has read so far."""

    def __init__(self, landmark: Signature, signatures: Signatures) -> None:
        self._n, self._signatures = landmark.curve.n, signatures
        self._intervals: list[tuple[float, int, range]] = []
        """The risk, the number and the interval of each trace."""

    def key(self, reader: LadderReader, view: Traces) -> int | None:
        if len(view) * LEADING_STEPS < math.log2(self._n):
            return None
        self._signatures.take(view)
        traces = range(len(self._intervals), len(view))
        for trace, reading in zip(traces, reader.leading(view.source, traces), strict=True):
            risk, interval = surest_interval(reading, reader.steps, self._n)
            self._intervals.append((risk, trace, interval))
        return self._signatures.key_from_intervals([each[1:] for each in sorted(self._intervals)])
