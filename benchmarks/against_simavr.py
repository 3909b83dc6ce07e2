"""`capture run --no-store` beside libsimavr's bare loop, and on one thread against two.

    python benchmarks/against_simavr.py [SIMD-PATH] [--row tvla|timing|long]... [--rounds N]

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
from montleak.evaluation.options import Options, make_target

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
    return {
        "tvla": Row("tvla of hfips-masked", product, "tvla", 200_000, {"avx512": 18, "avx2": 13}),
        "timing": Row("timing of hfips-masked", product, "timing", 2_000_000, {"avx512": 170, "avx2": 100}),
        "long": Row("tvla of 10 million cycles", ladder, "tvla", 256, {"avx512": 8, "avx2": 6}),
    }


def our_rate(row: Row, threads: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = {"check": [row.check], "traces": row.traces, "no_store": True, "threads": threads}
        started = time.perf_counter()
        results = montleak.evaluate(out=out, seed=1, **row.target, **options)
        return float(row.traces * results["cycles"]["max"] / (time.perf_counter() - started))


def goals(row: Row, path: str, rounds: int) -> list[Goal]:
    target = make_target(Options(row.target, row.target))
    peer, ours = 0.0, dict.fromkeys(range(1, min(2, cores()) + 1), 0.0)
    for _ in range(rounds):
        peer = max(peer, simavr_rate(target))
        ours = {threads: max(best, our_rate(row, threads)) for threads, best in ours.items()}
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
