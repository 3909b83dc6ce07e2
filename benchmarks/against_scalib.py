"""The accumulators beside SCALib: the same traces, the same threads, result step included.

    python benchmarks/against_scalib.py [--threads N] [--repeats N] [NAME...]

SCALib always takes int16. The cases that end in -float32 give us the same traces in volts.
Set MONTLEAK_SIMD=avx2 to measure that path. Exits with 1 if a ratio misses its target or the results differ.
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from measuring import Goal, finish
from numpy.typing import NDArray

from montleak import _engine
from montleak.analysis import CPA, SNR, TTest

TRACES, SAMPLES, VARIABLES, CLASSES = 20_000, 10_000, 16, 256

Array = NDArray[Any]


@dataclass(frozen=True)
class Case:
    name: str
    target: float
    ours: Callable[[], Array]
    theirs: Callable[[], Array]
    scale: Array | float = 1.0
    """Our result over SCALib's, where the definitions differ."""


def cases(threads: int) -> list[Case]:
    os.environ["SCALIB_NUM_THREADS"] = str(threads)  # Read when SCALib is imported.
    from scalib import attacks, metrics

    rng = np.random.default_rng(0)
    traces = rng.integers(-512, 512, (TRACES, SAMPLES), np.int16)
    groups = rng.integers(0, 2, TRACES, np.uint16)
    labels = rng.integers(0, CLASSES, (TRACES, VARIABLES), np.uint16)
    leakage = np.array([int(value).bit_count() for value in rng.permutation(CLASSES)])
    table = leakage[np.arange(CLASSES)[:, None] ^ np.arange(CLASSES)]
    models = np.empty((VARIABLES, CLASSES, SAMPLES))
    models[:] = leakage[:, None]

    # As a scope would give them, with a gain that is no power of two.
    volts = traces * np.float32(0.00123) + np.float32(0.4)

    def ours(samples: Array, make: Callable[..., Any], setting: object, known: Array) -> Array:
        accumulator = make(setting, threads=threads)
        accumulator.update(samples, known)
        return np.asarray(accumulator.result())

    def their_ttest(order: int) -> Array:
        test = metrics.Ttest(order)
        test.fit_u(traces, groups)
        return np.asarray(test.get_ttest())

    def their_snr() -> Array:
        snr = metrics.SNR(CLASSES)
        snr.fit_u(traces, labels)
        return np.asarray(snr.get_snr())

    def their_cpa() -> Array:
        cpa = attacks.Cpa(CLASSES, attacks.Cpa.Xor)
        cpa.fit_u(traces, labels)
        return np.asarray(cpa.get_correlation(models))

    # SCALib's r takes the model's deviation over the whole table, not over the values seen.
    counts = np.array([np.bincount(column, minlength=CLASSES) for column in labels.T]) / TRACES
    # No matrix product here: BLAS's threads spin for a while after one, and the first case would pay.
    mean, square = (np.einsum("vc,gc->vg", counts, table**power) for power in (1, 2))
    seen = np.sqrt(square - mean**2)
    cpa_scale = (leakage.std() / seen * np.sqrt(1 - 1 / TRACES))[..., None]

    def on(samples: Array, suffix: str, targets: Sequence[float]) -> list[Case]:
        run = partial(ours, samples)
        return [
            *(
                Case(f"ttest-{n}{suffix}", target, partial(run, TTest, n, groups), partial(their_ttest, n))
                for n, target in enumerate(targets[:3], start=1)
            ),
            Case(f"snr{suffix}", targets[3], partial(run, SNR, CLASSES, labels), their_snr),
            Case(f"cpa{suffix}", targets[4], partial(run, CPA, table, labels), their_cpa, cpa_scale),
        ]

    return on(traces, "", (4, 2, 2, 1.5, 3)) + on(volts, "-float32", (2,) * 5)


def measure(case: Case, repeats: int, clock: Callable[[], float]) -> tuple[float, float, float]:
    """Each side's best time, and the largest difference as a part of the largest result.

    A side's runs follow each other, so that each is timed on memory that it has just used: on a virtual
    machine, the first touch of a page can cost more than the statistic.
    """
    best, results = [np.inf, np.inf], [np.zeros(0), np.zeros(0)]
    for side, run in enumerate((case.ours, case.theirs)):
        for _ in range(repeats):
            results[side] = np.zeros(0)
            start = clock()
            results[side] = run()
            best[side] = min(best[side], clock() - start)
    expected = results[1] * case.scale
    return best[0], best[1], float(np.abs(results[0] - expected).max() / np.abs(expected).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="such as ttest-1, snr or cpa-float32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if min(options.threads, options.repeats) < 1:
        parser.error("--threads and --repeats are at least 1")
    known = {case.name: case for case in cases(options.threads)}
    if unknown := set(options.names) - set(known):
        parser.error(f"no case named {', '.join(sorted(unknown))}")
    clock, kind = (time.process_time, "CPU") if options.threads == 1 else (time.perf_counter, "wall")
    path = os.environ.get("MONTLEAK_SIMD") or _engine.simd_paths()[0]
    print(f"{TRACES:,} × {SAMPLES:,} 10-bit traces, {options.threads} thread(s), {path}, {kind} seconds")
    goals = []
    for name in options.names or known:
        case = known[name]
        ours, theirs, difference = measure(case, options.repeats, clock)
        # SCALib's t divides a variance by n, not n − 1: with 10,000 traces a group, that is 5e-5 of t.
        allowed = 100 if name.startswith("ttest") else 1
        goals += [
            Goal(f"{name} ({ours:.3f} s), against SCALib ({theirs:.3f} s)", theirs / ours, case.target),
            Goal(f"{name}, difference of the results", difference * 1e6, allowed, " ppm", at_most=True),
        ]
    finish(goals)


if __name__ == "__main__":
    main()
