"""Lab 5: an exponent from one trace, with no final subtraction."""

from collections.abc import Callable
from functools import partial

import numpy as np

from montleak.labs.challenges.inputs import PRODUCT, exponent, operands, powers
from montleak.labs.scoring import Mark, mark_each_bit, mark_exponent
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces, with_power

_INTERRUPTS = 60


def _one_trace(schedule: str, bits: int, mark: Callable[[int, object], Mark], **options: object) -> Task:
    traces = partial(powers, {"variant": "exp-walter", "schedule": schedule, **options}, bits, 1, "power")
    return Task(schedule, traces, partial(exponent, bits), mark)


def _interrupted(secrets: Secrets, bench: Bench) -> Traces:
    """The trace of an interrupt's handler, a 64-bit product, is spliced in at random places."""
    traces, own = powers({"variant": "exp-walter"}, 32, 1, "power", secrets, bench), secrets.under("handler")
    handlers = bench.record(own, PRODUCT, operands(own, _INTERRUPTS, 2**64), "power")["power"]
    trace = traces["power"][0]
    places = np.sort(own.generator("places").choice(len(trace), _INTERRUPTS, replace=False))
    return with_power(traces, np.insert(trace, places.repeat(handlers.shape[1]), handlers.ravel())[None])


LESSON = Lesson(
    5,
    "No final subtraction, and what still leaks",
    _one_trace("square-multiply", 32, mark_exponent),
    (
        _one_trace("ladder", 32, mark_each_bit),
        Task("interrupts", _interrupted, partial(exponent, 32), mark_exponent),
    ),
    _one_trace("window", 64, mark_each_bit, noise=2),
)
