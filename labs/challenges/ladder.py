"""Lab 11: an X25519 scalar, from the swaps of one trace."""

from functools import partial

import numpy as np

from montleak.labs.challenges.inputs import PRODUCT, operands
from montleak.labs.scoring import mark_whole_key
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Setting, Task
from montleak.labs.traces import Traces, with_power
from montleak.targets.catalogue.x25519_reference import BASE_POINT, clamp, x25519
from montleak.targets.routine import to_rows

_MASKED = {"variant": "x25519-masked", "noise": 3}
_STEPS, _LOST = 255, 10


def _scalar(secrets: Secrets) -> int:
    return clamp(secrets.number("scalar", 2**256))


def _swaps(setting: Setting, secrets: Secrets, bench: Bench) -> Traces:
    """The swaps of a key exchange, and the victim's public key. The result is secret."""
    scalar, peer = _scalar(secrets), x25519(_scalar(secrets.under("peer")), BASE_POINT)
    inputs = {"scalar": to_rows([scalar], 32), "u": to_rows([peer], 32)}
    traces = bench.record(secrets, {**setting, "window": "cswap:all"}, inputs, "power")
    return Traces({**traces.arrays, "public": to_rows([x25519(scalar, BASE_POINT)], 32)}, traces.simulated)


def _some_lost(secrets: Secrets, bench: Bench) -> Traces:
    traces = _swaps(_MASKED, secrets, bench)
    steps = traces["power"].reshape(_STEPS, -1)
    # The first swap and the last two are the same for every scalar.
    steps[1 + np.array(secrets.shuffled("lost", _STEPS - 3)[:_LOST])] = 0
    return with_power(traces, steps.reshape(1, -1))


def _among_other_code(secrets: Secrets, bench: Bench) -> Traces:
    """Before each swap comes a stretch of a product's trace, of random length."""
    traces, own = _swaps(_MASKED, secrets, bench), secrets.under("other code")
    others = bench.record(own, {**PRODUCT, "noise": 3}, operands(own, _STEPS, 2**64), "power")["power"]
    lengths = own.generator("lengths").integers(50, others.shape[1], _STEPS)
    pieces = zip(others, lengths, traces["power"].reshape(_STEPS, -1), strict=True)
    return with_power(traces, np.concatenate([np.append(other[:n], swap) for other, n, swap in pieces])[None])


LESSON = Lesson(
    11,
    "One trace against X25519",
    Task("masked", partial(_swaps, _MASKED), _scalar, mark_whole_key),
    (
        Task("lost", _some_lost, _scalar, mark_whole_key),
        Task("scattered", _among_other_code, _scalar, mark_whole_key),
    ),
    Task("hardened", partial(_swaps, {"variant": "x25519-hardened"}), _scalar, mark_whole_key),
    on_a_board=False,
)
