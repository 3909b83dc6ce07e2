"""Lab 9: key bytes from the instructor's measured AES traces.

The device had one key, and each student must have their own. A trace shows only the S-box's input x, so
the handout states the known bytes that would have given this x under the student's key. Each part has other
bytes of the state, so that solving one says nothing about the next.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from montleak.labs.scoring import mark_key
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Lesson, Task
from montleak.labs.traces import Traces
from montleak.leakage_models.hypotheses.aes import sbox

Bytes = NDArray[np.uint8]
Known = Callable[[Bytes, Bytes, Secrets], dict[str, Bytes]]
"""What the attacker is told, from the S-box's inputs and the key."""
_MISSED = 2


def _key(columns: range, secrets: Secrets) -> list[int]:
    return secrets.numbers("key", len(columns), 256)


def _traces(columns: range, known: Known, secrets: Secrets, bench: Bench) -> Traces:
    assert bench.capture
    rows = secrets.shuffled("order", len(bench.capture.power))
    told = known(
        bench.capture.sbox_inputs[rows][:, columns], np.array(_key(columns, secrets), np.uint8), secrets
    )
    return Traces({"power": bench.capture.power[rows], **told}, bench.capture.simulated)


def _plaintexts(inputs: Bytes, key: Bytes, _: Secrets) -> dict[str, Bytes]:
    return {"plaintext": inputs ^ key}


def _ciphertexts(inputs: Bytes, key: Bytes, _: Secrets) -> dict[str, Bytes]:
    """The value that leaks, S(x), is presented as the input of a last round."""
    return {"ciphertext": sbox()[sbox()[inputs]] ^ key}


def _rotated_and_added(inputs: Bytes, key: Bytes, secrets: Secrets) -> dict[str, Bytes]:
    """x is the sum of plaintext and key, rotated left by an amount that is each byte's own."""
    turns = 1 + np.array(secrets.numbers("rotations", len(key), 7), np.uint8)
    return {"plaintext": (inputs >> turns | inputs << 8 - turns) - key}


def _missed_triggers(inputs: Bytes, key: Bytes, secrets: Secrets) -> dict[str, Bytes]:
    """The log has plaintexts for which the scope took no trace. They cut it into about equal thirds."""
    shifts = np.array(secrets.numbers("places", _MISSED, 11)) - 5
    places = np.arange(1, _MISSED + 1) * len(inputs) // (_MISSED + 1) + shifts
    return {"log": np.insert(inputs ^ key, places, secrets.rows("missed", _MISSED, 256 ** len(key)), axis=0)}


def _task(name: str, columns: range, known: Known) -> Task:
    return Task(name, partial(_traces, columns, known), partial(_key, columns), mark_key)


LESSON = Lesson(
    9,
    "Real traces",
    _task("first-round", range(8), _plaintexts),
    (_task("last-round", range(8, 12), _ciphertexts), _task("rotated", range(8, 12), _rotated_and_added)),
    _task("missed-triggers", range(12, 16), _missed_triggers),
    on_a_board=False,
    needs_capture=True,
)
