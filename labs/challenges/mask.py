"""Lab 4: whether a Montgomery product subtracted, from one trace."""

from functools import partial

import numpy as np

from montleak.labs.challenges.inputs import P256, SUBTRACTION, exponent, operands, outputs, powers
from montleak.labs.scoring import mark_bits, mark_exponent
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Setting, Task
from montleak.labs.traces import Traces, with_power
from montleak.targets.routine import BIT

_COUNT, _BURST = 128, 5
_SHARING_CYCLES = 24
"""`hardened` makes its two masks within these. Later, the result's bytes leak the bit by themselves."""
_LADDER = {"variant": "exp-masked", "schedule": "ladder", "window": "final_subtraction:all", "noise": 4}


def _subtracted(secrets: Secrets) -> list[int]:
    return [int(bit) for bit in outputs("hfips-masked", P256, operands(secrets, _COUNT))[BIT][:, 0]]


def _single_traces(setting: Setting, secrets: Secrets, bench: Bench) -> Traces:
    return bench.record(secrets, setting, operands(secrets, _COUNT), "power")


def _two_shares(secrets: Secrets, bench: Bench) -> Traces:
    traces = _single_traces({"variant": "hfips-hardened", "window": "share_carry"}, secrets, bench)
    return with_power(traces, traces["power"][:, :_SHARING_CYCLES])


def _with_bursts(secrets: Secrets, bench: Bench) -> Traces:
    """Over half of each trace, bursts of noise drive the ADC to one end of its range or the other."""
    traces = _single_traces({**SUBTRACTION, "noise": 4}, secrets, bench)
    power, random = traces["power"], secrets.generator("bursts")
    hit = (random.random(power.shape) < 0.5).repeat(_BURST, axis=1)[:, : power.shape[1]]
    return with_power(traces, np.where(hit, random.choice([0, 1023], power.shape), power))


LESSON = Lesson(
    4,
    "The mask that one trace reveals",
    Task("template", partial(_single_traces, {**SUBTRACTION, "noise": 5}), _subtracted, mark_bits),
    (
        Task("shares", _two_shares, _subtracted, mark_bits),
        Task("bursts", _with_bursts, _subtracted, mark_bits),
    ),
    Task("exponent", partial(powers, _LADDER, 32, 10, "power base"), partial(exponent, 32), mark_exponent),
)
