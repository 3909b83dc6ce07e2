"""Lab 1: the Hamming weights of hidden bytes."""

from functools import partial

import numpy as np

from montleak.labs.challenges.inputs import P256, SUBTRACTION, hamming_weights, operands, outputs
from montleak.labs.scoring import mark_weights
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces, with_power

_MIXED = (30, 50, 60, 70)
"""The traces of each multiplication. The first is the one that is asked for."""


def _result_weights(secrets: Secrets) -> list[int]:
    result = outputs("hfips-masked", P256, operands(secrets, 1))["result"][0]
    return [int(weight) for weight in hamming_weights(result)]


def _repeated(secrets: Secrets, bench: Bench) -> Traces:
    inputs = {name: rows.repeat(50, axis=0) for name, rows in operands(secrets, 1).items()}
    return bench.record(secrets, SUBTRACTION, inputs, "power")


def _mixed(secrets: Secrets, bench: Bench) -> Traces:
    which = np.repeat(range(len(_MIXED)), _MIXED)[secrets.shuffled("order", sum(_MIXED))]
    inputs = {name: rows[which] for name, rows in operands(secrets, len(_MIXED)).items()}
    return bench.record(secrets, SUBTRACTION, inputs, "power")


def _with_hum(secrets: Secrets, bench: Bench) -> Traces:
    """Two tones that are the same in every trace, so that averaging keeps them."""
    traces, random = _repeated(secrets, bench), secrets.generator("hum")
    samples = np.arange(traces["power"].shape[1])
    hum = sum(
        random.uniform(30, 40) * np.sin(2 * np.pi * (samples / random.uniform(*periods) + random.random()))
        for periods in ((2.2, 3.3), (4.5, 6.5))
    )
    return with_power(traces, traces["power"] + hum)


def _operand_weights(secrets: Secrets) -> list[int]:
    return [int(weight) for weight in hamming_weights(operands(secrets, 1)["b"][0])]


def _one_whole_trace(secrets: Secrets, bench: Bench) -> Traces:
    return bench.record(secrets, {"variant": "hfips-masked", "noise": 2}, operands(secrets, 1), "power")


LESSON = Lesson(
    1,
    "Reading a power trace",
    Task("result", _repeated, _result_weights, mark_weights),
    (
        Task("mixed", _mixed, _result_weights, mark_weights),
        Task("hum", _with_hum, _result_weights, mark_weights),
    ),
    Task("operand", _one_whole_trace, _operand_weights, mark_weights),
    in_form_1=Task("result", _repeated, _result_weights, partial(mark_weights, nothing=0.85, full=0.45)),
)
