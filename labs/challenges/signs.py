"""Lab 7: the signs of Karatsuba's differences, with no labelled traces."""

import numpy as np

from montleak.labs.challenges.inputs import operands, outputs
from montleak.labs.scoring import mark_bits
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces, with_power
from montleak.targets.routine import BIT, to_rows

_NEGATION = {"variant": "karatsuba-masked", "window": "conditional_negation"}
_COUNT, _HALF = 128, 2**128
_KEY_BITS, _TRACES_A_BIT = 64, 12


def _signs(secrets: Secrets) -> list[int]:
    return [int(bit) for bit in outputs("karatsuba-masked", 0, operands(secrets, _COUNT, 2**256))[BIT][:, 0]]


def _negations(secrets: Secrets, bench: Bench) -> Traces:
    return bench.record(secrets, _NEGATION, operands(secrets, _COUNT, 2**256), "power")


def _disturbed(secrets: Secrets, bench: Bench) -> Traces:
    """Some smooth shapes are added, each with a new strength in every trace. All outweigh the sign."""
    traces, random = _negations(secrets, bench), secrets.generator("disturbances")
    power, count = traces["power"], random.integers(3, 7)
    turns = random.uniform(1, 2, (count, 1)) + 2 * np.arange(count)[:, None]
    shapes = np.sin(2 * np.pi * (turns * np.linspace(0, 1, power.shape[1]) + random.random((count, 1))))
    return with_power(traces, power + random.normal(0, 60, (len(power), count)) @ shapes)


def _two_cores(secrets: Secrets, bench: Bench) -> Traces:
    first, second = (_negations(secrets.under(f"core {core}"), bench) for core in (0, 1))
    return with_power(first, first["power"] + second["power"])


def _signs_differ(secrets: Secrets) -> list[int]:
    first, second = (_signs(secrets.under(f"core {core}")) for core in (0, 1))
    return [one ^ other for one, other in zip(first, second, strict=True)]


def _key(secrets: Secrets) -> int:
    return secrets.number("key", _HALF)


def _top_key_bits(secrets: Secrets) -> list[int]:
    return [_key(secrets) >> 127 - at & 1 for at in range(_KEY_BITS)]


def _whitened(secrets: Secrets, bench: Bench) -> Traces:
    """b is a known x with the key XORed into both halves, which first differ at one of their top bits."""
    count, xs = _KEY_BITS * _TRACES_A_BIT, []
    lows, tails = (secrets.numbers(name, count, _HALF) for name in ("low", "tail"))
    for at, low, tail in zip(secrets.shuffled("order", count), lows, tails, strict=True):
        differing = 1 << 127 - at % _KEY_BITS
        xs.append((low ^ differing ^ tail % differing) * _HALF + low)
    bs = [x ^ _key(secrets) * (_HALF + 1) for x in xs]
    inputs = {"a": secrets.rows("a", count, 2**256), "b": to_rows(bs, 32)}
    traces = bench.record(secrets, {**_NEGATION, "noise": 8}, inputs, "power")
    return Traces({**traces.arrays, "x": to_rows(xs, 32)}, traces.simulated)


LESSON = Lesson(
    7,
    "Karatsuba's sign",
    Task("component", _negations, _signs, mark_bits),
    (
        Task("disturbed", _disturbed, _signs, mark_bits),
        Task("two-cores", _two_cores, _signs_differ, mark_bits),
    ),
    Task("whitened", _whitened, _top_key_bits, mark_bits),
)
