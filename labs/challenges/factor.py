"""Lab 6: a secret factor, by correlation."""

from functools import partial

import numpy as np

from montleak.analysis import Correlation
from montleak.labs.challenges.inputs import hamming_weights, odd_factor, products
from montleak.labs.scoring import mark_bytes
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces, with_power

_COUNT = 1000
_REACH = 8
"""A stored byte shows within this many samples of where it shows most."""


def _store_samples(secrets: Secrets, bench: Bench) -> list[int]:
    """Where each byte of the result leaks most. A factor of its own keeps these apart from the student's."""
    traces, correlation = products({}, _COUNT, "power result", secrets.under("places"), bench), Correlation()
    correlation.update(traces.arrays["power"], hamming_weights(traces.arrays["result"]))
    return [int(at) for at in np.abs(correlation.result()).argmax(axis=1)]


def _two_stores_lost(secrets: Secrets, bench: Bench) -> Traces:
    traces, stores = products({}, _COUNT, "power a", secrets, bench), _store_samples(secrets, bench)
    power, other = traces["power"], stores[2 + secrets.number("column", 5)]
    power[:, : stores[0] + _REACH] = power[:, other - _REACH : other + _REACH] = 0
    return with_power(traces, power)


def _low_half_known(secrets: Secrets, bench: Bench) -> Traces:
    traces = products({}, _COUNT, "power result", secrets, bench)
    return Traces({"power": traces.arrays["power"], "low": traces.arrays["result"][:, :8]}, traces.simulated)


def _upper_columns(secrets: Secrets, bench: Bench) -> Traces:
    traces = products({}, _COUNT, "power a", secrets, bench)
    power = traces["power"]
    power[:, : _store_samples(secrets, bench)[7] + _REACH] = 0
    return with_power(traces, power)


LESSON = Lesson(
    6,
    "CPA on a multiplier",
    Task("stores", partial(products, {}, _COUNT, "power a"), odd_factor, mark_bytes),
    (
        Task("gaps", _two_stores_lost, odd_factor, mark_bytes),
        Task("output", _low_half_known, odd_factor, mark_bytes),
    ),
    Task("late", _upper_columns, odd_factor, mark_bytes),
)
