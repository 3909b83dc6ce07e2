"""Reads the digits of a regular exponentiation from the masks that select its operands, in one trace.

A mask is 0x00 or 0xff, and goes into every byte of a number. So the passes under a mask fall into two
clusters, whatever the operands and however they are blinded (Heyszl et al., CARDIS 2013; Nascimento et al.,
SAC 2016). No label is used. A window makes a pass for each entry of its table, and one of them stands out.
"""

import numpy as np

from montleak.analysis.classifiers.bit import BitClassifier
from montleak.analysis.classifiers.clusters import two_clusters
from montleak.attacks.exponent.digit_map import DigitMap, Samples
from montleak.attacks.exponent.digit_readings import Scores
from montleak.capture.traces import Traces
from montleak.targets.schedule import Schedule

_SPLITS, _ROUNDS, _POINTS = 4, 10, 64


def _one_in_each(passes: Samples, scores: Scores) -> Scores:
    """Takes each digit's best entry for the selected one, trains a discriminant on that, and repeats."""
    samples = passes.reshape(-1, passes.shape[-1])
    for _ in range(_ROUNDS):
        digits = scores.argmax(axis=1)
        selected = np.eye(scores.shape[1], dtype=np.uint8)[digits].ravel()
        points = np.argsort(-np.abs(samples[selected == 1].mean(axis=0)), kind="stable")[:_POINTS]
        scores = BitClassifier(samples[:, points], selected).scores(samples[:, points]).reshape(scores.shape)
        if np.array_equal(scores.argmax(axis=1), digits):
            break
    return scores


class SelectionReader:
    def __init__(self, digits: DigitMap, schedule: Schedule) -> None:
        self._map = digits
        self._passes = 1 if schedule.digit_bits == 1 else 1 << schedule.digit_bits
        # A table may be scanned several times, for some of its columns each time.
        starts = self._map.arrivals.reshape(-1, self._passes).T
        width = digits.to_next_call if self._passes == 1 else max(1, int(starts[1, 0] - starts[0, 0]))
        self._offsets = starts[:, None, :] + np.arange(width)[:, None]

    def readings(self, view: Traces) -> list[Scores]:
        """Ways to read the first trace, the likeliest first."""
        passes = self._map.follow(view, self._offsets)
        # Without this, the loop's counter would form the clusters.
        passes -= passes.mean(axis=0)
        if self._passes == 1:
            splits = two_clusters(passes[:, 0], _SPLITS)
            return [np.column_stack([-sign * each, sign * each]) for each in splits for sign in (1, -1)]
        # First guesses of a digit's selected entry: the most unusual, and those that draw the most and least.
        unusual = passes - passes.mean(axis=1, keepdims=True)
        seeds = (unusual**2).sum(axis=-1), unusual.sum(axis=-1), -unusual.sum(axis=-1)
        readings = [_one_in_each(passes, seed) for seed in seeds]
        return sorted(readings, key=lambda each: -float(np.median(each.max(axis=1))))
