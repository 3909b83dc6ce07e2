"""`capture run --no-store` beside libsimavr's bare loop, and on one thread against two.

    python benchmarks/against_simavr.py [SIMD-PATH] [--row tvla|timing|gcd|sort|long]... [--rounds N]

Our side is the whole of `montleak.evaluate`: inputs, the reference check, statistics, locating and the
report. simavr's side is its instruction loop alone, on the same ATmega328P image. The two alternate, and each
figure is the best of its rounds. The exit status is 1 if a target is missed.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ladders import ladder_target
from measuring import Goal, choose_simd, finish
from peer import simavr_rate

import montleak
from montleak._resources import cores
from montleak.capture.sources.base import CYCLES
from montleak.capture.sources.simulated import Simulated
from montleak.evaluation.run import Run

TWO_THREADS = 1.8


@dataclass(frozen=True)
class Row:
    title: str
    target: dict[str, object]
    check: str
    traces: int
    least: dict[str, float]
    """Against simavr, by SIMD path. A slower path has no target."""


def rows(folder: Path) -> dict[str, Row]:
    product: dict[str, object] = {"variant": "hfips-masked", "device": "atmega328p"}
    ladder: dict[str, object] = {"target": ladder_target(10e6, folder)}
    gcd: dict[str, object] = {"target": Path(__file__).with_name("divergent") / "gcd.toml"}
    sort: dict[str, object] = {"target": Path(__file__).with_name("divergent") / "sort.toml"}
    return {
        "tvla": Row("tvla of hfips-masked", product, "tvla", 200_000, {"avx512": 18, "avx2": 13}),
        "timing": Row("timing of hfips-masked", product, "timing", 2_000_000, {"avx512": 170, "avx2": 100}),
        "gcd": Row("tvla of the binary GCD", gcd, "tvla", 200_000, {"avx512": 5, "avx2": 4}),
        "sort": Row("tvla of the quicksort", sort, "tvla", 200_000, {"avx512": 5, "avx2": 4}),
        "long": Row("tvla of 10 million cycles", ladder, "tvla", 256, {"avx512": 8, "avx2": 6}),
    }


def our_seconds(options: dict[str, object], threads: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        montleak.evaluate(out=out, threads=threads, **options)
        return time.perf_counter() - started


def goals(row: Row, path: str, rounds: int) -> list[Goal]:
    options = {**row.target, "check": [row.check], "traces": row.traces, "no_store": True, "seed": 1}
    run = Run(options)
    # Only the cycles of the check's own traces count, and not those that it runs again to place a leak.
    first = run._campaigns[0]
    batches = Simulated(first).survey(range(first.count), [CYCLES])
    cycles = sum(int(metadata[CYCLES].sum()) for _, metadata in batches)
    peer, ours = 0.0, dict.fromkeys(range(1, min(2, cores()) + 1), 0.0)
    for _ in range(rounds):
        peer = max(peer, simavr_rate(run.setup.target))
        ours = {threads: max(best, cycles / our_seconds(options, threads)) for threads, best in ours.items()}
    print(f"{row.title}: {ours[1] / 1e6:,.0f} million cycles a second, and simavr {peer / 1e6:,.0f}")
    found = [Goal(f"{row.title}, against simavr", ours[1] / peer, row.least.get(path, 0))]
    if 2 in ours:
        found.append(Goal(f"{row.title}, two threads against one", ours[2] / ours[1], TWO_THREADS))
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        known, parser = rows(Path(folder)), argparse.ArgumentParser(description=__doc__)
        parser.add_argument("path", nargs="?", default="", metavar="SIMD-PATH")
        parser.add_argument("--row", action="append", choices=list(known))
        parser.add_argument("--rounds", type=int, default=3)
        given = parser.parse_args()
        path = choose_simd(given.path)
        finish([goal for name in given.row or known for goal in goals(known[name], path, given.rounds)])


if __name__ == "__main__":
    main()
