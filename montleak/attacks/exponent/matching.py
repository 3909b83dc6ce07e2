"""Reads the bits of a regular exponentiation from which of its products share an operand, in one trace.

Two products that load the same number have like samples at those loads. That is the idea of Walter's Big Mac
attack (CHES 2001). It predicts no value, so blinding does not hinder it, and it needs no mask to leak.
"""

import numpy as np
from numpy.typing import NDArray

from montleak.attacks.exponent.digit_readings import Scores
from montleak.targets.schedule import Schedule


def _likeness(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """The correlation of each pair of rows, whose columns are centred already."""
    scale = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray((first * second).sum(axis=1) / np.where(scale > 0, scale, np.inf))


def matched_bits(schedule: Schedule, operands: NDArray[np.float32]) -> Scores:
    """For a ladder or multiply-always. `operands` is products × (a, b, z) × samples."""
    loads = np.resize(operands, (2 * schedule.length, *operands.shape[1:]))
    a, b, _ = (loads - loads.mean(axis=0)).reshape(len(loads), 3, -1).swapaxes(0, 1)
    if schedule.name == "ladder":
        # The product of both rungs comes first, and then the square of its a for a 0, or of its b for a 1.
        return np.column_stack([_likeness(a[0::2], a[1::2]), _likeness(b[0::2], b[1::2])])
    # After a 0 the product is dropped, and its a is squared next. Nothing shows the last bit of a power.
    dropped = _likeness(a[1::2], np.roll(a[0::2], -1, axis=0))
    dropped -= dropped.mean()
    dropped[np.cumsum(schedule.passes) - 1] = 0
    return np.column_stack([dropped, -dropped])
