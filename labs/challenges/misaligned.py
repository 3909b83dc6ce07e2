"""Lab 10: lab 6's factor, from traces that are out of step. None carries its true timing."""

from functools import partial

import numpy as np

from montleak.labs.challenges.inputs import odd_factor, products
from montleak.labs.scoring import mark_bytes
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces, with_power

_COUNT = 200
_STALLS, _LONGEST_STALL = 30, 6


def _free_clock(secrets: Secrets, bench: Bench) -> Traces:
    rate = 4 + secrets.number("rate", 200) / 100
    setting = {"samples_per_cycle": rate, "clock_error": 20_000, "jitter": 30}
    return products(setting, _COUNT, "power a", secrets, bench)


def _stalled(secrets: Secrets, bench: Bench) -> Traces:
    """Dummy cycles, which are copied from elsewhere in the trace, are put in at random places."""
    traces, random = products({}, _COUNT, "power a", secrets, bench), secrets.generator("stalls")
    power = traces["power"]
    length = power.shape[1]
    for trace in power:
        # The first stall comes before any store, so that no byte is left in step.
        places = np.append(random.integers(0, length, _STALLS), [0] * 3)
        places = places.repeat(random.integers(0, _LONGEST_STALL + 1, len(places)))
        trace[:] = np.insert(trace, places, random.choice(trace, len(places)))[:length]
    return with_power(traces, power)


def _wandering_clock(secrets: Secrets, bench: Bench) -> Traces:
    """The chip's clock speeds up and slows down by up to a fifth, in another way in each trace."""
    traces = products({"samples_per_cycle": 4}, _COUNT, "power a", secrets, bench)
    power, random = traces["power"], secrets.generator("clock")
    samples = np.arange(power.shape[1])
    for trace in power:
        speed = np.interp(samples, samples[::60], random.uniform(0.8, 1.2, len(samples[::60])))
        trace[:] = np.interp(speed.cumsum() - speed[0], samples, trace)
    return with_power(traces, power)


LESSON = Lesson(
    10,
    "Misaligned traces",
    Task("jitter", partial(products, {"jitter": 30}, _COUNT, "power a"), odd_factor, mark_bytes),
    (
        Task("free-clock", _free_clock, odd_factor, mark_bytes),
        Task("stalls", _stalled, odd_factor, mark_bytes),
    ),
    Task("wandering-clock", _wandering_clock, odd_factor, mark_bytes),
    on_a_board=False,
)
