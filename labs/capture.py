"""An instructor's measured AES-128 traces, from which lab 9's handouts are made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import montleak
from montleak.analysis import CPA
from montleak.errors import InputError
from montleak.leakage_models.hypotheses.aes import sbox_weights

FEWEST_TRACES, MOST_TRACES, MOST_SAMPLES = 50, 200, 10_000
_LEAST_CORRELATION = 0.7
"""In 50 traces, wrong guesses reach nearly this much."""


@dataclass(frozen=True)
class Capture:
    power: NDArray[Any]
    sbox_inputs: NDArray[np.uint8]
    """Plaintext XOR key: traces × 16."""
    simulated: bool


def read_capture(path: Path) -> Capture:
    """The first traces of a store. CPA finds their key, which also shows that students can."""
    with montleak.open_traces(path) as traces:
        plaintexts = traces.fields.get("plaintext")
        if plaintexts is None or plaintexts.shape[1:] != (16,) or plaintexts.dtype != np.uint8:
            raise InputError(
                f"{path} needs a field plaintext of 16 bytes. "
                "Add it with `montleak import --field plaintext=FILE`."
            )
        if len(traces) < FEWEST_TRACES:
            raise InputError(f"{path} has {len(traces)} traces, and the lab needs {FEWEST_TRACES}.")
        power = traces[:MOST_TRACES, : min(MOST_SAMPLES, int(traces.lengths[:MOST_TRACES].min()))]
        plaintexts, simulated = plaintexts[:MOST_TRACES], bool(traces.simulated)
    peaks = np.array([_peaks(power, column) for column in plaintexts.T])
    weakest = int(peaks.max(axis=1).argmin())
    if peaks[weakest].max() < _LEAST_CORRELATION:
        raise InputError(
            f"In {path}, the S-box of key byte {weakest} reaches |r| = {peaks[weakest].max():.2f}, and the "
            f"lab needs {_LEAST_CORRELATION}. It takes aligned traces of unprotected AES-128 under one key, "
            f"with the first round in the first {MOST_SAMPLES:,} samples."
        )
    return Capture(power, plaintexts ^ peaks.argmax(axis=1).astype(np.uint8), simulated)


def _peaks(power: NDArray[Any], plaintexts: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The largest |r| of each guess for one key byte."""
    cpa = CPA(sbox_weights())
    cpa.update(power, plaintexts[:, None])
    return np.asarray(np.abs(cpa.result()[0]).max(axis=1))
