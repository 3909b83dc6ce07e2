"""Lab 12: an ECDSA key, from a few bits of each nonce."""

from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

import montleak
from montleak.labs.scoring import mark_whole_key
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces, with_power
from montleak.targets.routine import Rows, to_rows
from montleak.targets.weierstrass import OPF160

_LADDER = {"variant": "ecdsa-ladder", "curve": OPF160.name}
_BYTES = 20
_SIGNATURE = "digest", "r", "s"
_STUCK_BITS = 16


def _key(secrets: Secrets) -> int:
    return 1 + secrets.number("key", OPF160.n - 1)


def _inputs(secrets: Secrets, nonces: list[int]) -> Rows:
    keys, digests = [_key(secrets)] * len(nonces), secrets.numbers("digest", len(nonces), 256**_BYTES)
    return {
        name: to_rows(values, _BYTES)
        for name, values in (("key", keys), ("digest", digests), ("nonce", nonces))
    }


@cache
def _swap_samples(window: str) -> NDArray[np.int64]:
    """Which of the window's samples belong to a swap. The ladder is constant-time, so one run tells."""
    with montleak.record("ecdsa-ladder", curve=OPF160.name, window=window, traces=1) as traces:
        return np.concatenate([np.arange(*call) for call in traces.calls("conditional_swap")])


def _some_steps(steps: str, count: int, secrets: Secrets, bench: Bench) -> Traces:
    """Signatures, each with the two swaps of only those steps of its ladder."""
    inputs, window = _inputs(secrets, secrets.numbers("nonce", count, OPF160.n)), f"ladder_step:{steps}"
    traces = bench.record(secrets, {**_LADDER, "window": window}, inputs, "power", *_SIGNATURE)
    return with_power(traces, traces.arrays["power"][:, _swap_samples(window)])


def _stuck_generator(secrets: Secrets, bench: Bench) -> Traces:
    """All nonces have the same top bits, and there are no traces."""
    free = 1 << 8 * _BYTES - _STUCK_BITS
    top = secrets.number("stuck", OPF160.n // free) * free
    inputs = _inputs(secrets, [top + low for low in secrets.numbers("nonce", 16, free)])
    return bench.record(secrets, _LADDER, inputs, *_SIGNATURE)


def _task(name: str, steps: str, count: int) -> Task:
    return Task(name, partial(_some_steps, steps, count), _key, mark_whole_key)


LESSON = Lesson(
    12,
    "ECDSA from a few nonce bits",
    _task("top-bits", "1..9", 28),
    (_task("low-bits", "154..161", 28), Task("stuck", _stuck_generator, _key, mark_whole_key)),
    _task("middle-bits", "74..89", 16),
    on_a_board=False,
)
