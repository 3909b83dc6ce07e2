"""Lab 2: an exponent from the times of its exponentiations."""

from functools import partial

from montleak.labs.challenges.inputs import exponent, powers
from montleak.labs.scoring import mark_exponent
from montleak.labs.tasks import Lesson, Task


def _timed(schedule: str, bits: int, runs: int) -> Task:
    traces = partial(powers, {"variant": "exp-conditional", "schedule": schedule}, bits, runs, "base cycles")
    return Task(schedule, traces, partial(exponent, bits), mark_exponent)


LESSON = Lesson(
    2,
    "Timing of the conditional subtraction",
    _timed("square-multiply", 24, 6000),
    (_timed("ladder", 24, 6000), _timed("window", 24, 6000)),
    _timed("square-multiply", 64, 400),
)
