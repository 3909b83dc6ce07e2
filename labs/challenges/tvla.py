"""Lab 3: which ways of splitting some traces leak, and how."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from montleak.analysis import TTest
from montleak.errors import SetupError
from montleak.labs.challenges.inputs import SUBTRACTION, hamming_weights, operands
from montleak.labs.scoring import mark_labels, mark_sets
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces, with_power

_UNIFORM_BYTES = 28
"""The result's low bytes. The modulus skews those above."""


def _recorded(secrets: Secrets, bench: Bench) -> Traces:
    return bench.record(secrets, SUBTRACTION, operands(secrets, 4000), "power", "result")


def _halves(scores: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Group 1 for the higher half of the scores, and 0 for the lower."""
    return (np.argsort(np.argsort(scores)) >= len(scores) // 2).astype(np.uint8)


def _grouped(traces: Traces, splits: list[NDArray[np.uint8]]) -> Traces:
    return Traces({"power": traces.arrays["power"], "groups": np.column_stack(splits)}, traces.simulated)


def _leaking_orders(secrets: Secrets) -> list[int]:
    """Each of 0, 1 and 2 four times, in the student's own order."""
    return [rank % 3 for rank in secrets.shuffled("orders", 12)]


def _split(order: int, traces: Traces, lean: float, secrets: Secrets) -> NDArray[np.uint8]:
    """Groups that plainly differ at this order and at no lower one; at none for 0.

    With a `lean` above 0, later traces are likelier to be in group 1.
    """
    for attempt in range(100):
        own = secrets.under(f"attempt {attempt}")
        weights = hamming_weights(traces.arrays["result"][:, own.number("byte", _UNIFORM_BYTES)])
        chance = (1 - lean) * own.generator("ties").random(len(traces)) + np.linspace(0, lean, len(traces))
        groups = _halves([chance, weights + 12 * chance, np.abs(weights - 4) + chance][order])
        test = TTest(order=2)
        test.update(traces.arrays["power"], groups)
        largest = np.abs(test.result()).max(axis=1)
        if (largest[: order - 1 if order else None] < 4.4).all() and (order == 0 or largest[order - 1] > 7):
            return groups
    raise SetupError(
        f"These traces are too noisy to make a split that leaks at order {order}. Check the bench."
    )


def _splits(secrets: Secrets, bench: Bench, lean: float = 0) -> Traces:
    traces, orders = _recorded(secrets, bench), _leaking_orders(secrets)
    return _grouped(
        traces, [_split(order, traces, lean, secrets.under(f"split {at}")) for at, order in enumerate(orders)]
    )


def _drifting_splits(secrets: Secrets, bench: Bench) -> Traces:
    """Each sample drifts in its own way, along a cubic in time."""
    traces, random = _splits(secrets, bench, lean=0.3), secrets.generator("drift")
    time = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(traces)), 3)[:, 1:]
    drift = time @ random.normal(random.uniform(5, 10), 5, (3, traces["power"].shape[1]))
    return with_power(traces, traces["power"] + drift)


def _share_bytes(shares: int, secrets: Secrets) -> list[list[int]]:
    return [sorted(secrets.shuffled(f"shares {at}", _UNIFORM_BYTES)[:shares]) for at in range(6)]


def _masked_splits(shares: int, secrets: Secrets, bench: Bench) -> Traces:
    """Each split is by the XOR of whether some bytes are heavy, so no fewer of them say anything about it."""
    traces = _recorded(secrets, bench)
    weights = hamming_weights(traces.arrays["result"]) - 4
    ties = secrets.generator("ties")
    scores = [
        weights[:, own].prod(axis=1) + ties.random(len(traces)) for own in _share_bytes(shares, secrets)
    ]
    return _grouped(traces, [_halves(each) for each in scores])


def _masked(name: str, shares: int) -> Task:
    return Task(name, partial(_masked_splits, shares), partial(_share_bytes, shares), mark_sets)


LESSON = Lesson(
    3,
    "TVLA and its traps",
    Task("orders", _splits, _leaking_orders, mark_labels),
    (Task("drift", _drifting_splits, _leaking_orders, mark_labels), _masked("pairs", 2)),
    _masked("four-shares", 4),
)
