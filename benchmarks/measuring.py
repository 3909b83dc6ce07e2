"""What the benchmarks share: the cost of a command, and a figure beside its target."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import NoReturn

from montleak import _engine

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Goal:
    title: str
    value: float
    target: float
    unit: str = "×"
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.value <= self.target if self.at_most else self.value >= self.target


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    """The peak resident set: with workers, that of the largest process."""
    cycles: int
    """Of the longest call."""


def run_cost(title: str, *words: str) -> Cost:
    """Of `capture run` with those words, as a process of its own. It must include `tvla`."""
    command = [sys.executable, "-m", "montleak", "capture", "run", "--seed=1", "--json", *words]
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as printed:
        started = time.perf_counter()
        process = subprocess.Popen([*command, f"--out={out}"], stdout=printed)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"The run with {' '.join(words)} failed.")
        printed.seek(0)
        results = json.load(printed)
    spent = Cost(seconds, usage.ru_maxrss * _RSS_UNIT / 1e6, results["cycles"]["max"])
    tvla = results["checks"]["tvla"]
    print(
        f"{title:<42} {tvla['traces']:>9,} × {tvla['samples']:,} samples: "
        f"{seconds:5.1f} s, {usage.ru_utime + usage.ru_stime:5.1f} CPU-s, {spent.megabytes:4.0f} MB"
    )
    return spent


def choose_simd(path: str | None = None) -> str:
    """That path, by default the first word on the command line. If it is empty, the fastest."""
    path = ("".join(sys.argv[1:2]) if path is None else path) or _engine.simd_paths()[0]
    if path not in _engine.simd_paths():
        raise SystemExit(f"This processor's SIMD paths are {', '.join(_engine.simd_paths())}.")
    _engine.choose_simd(path)
    print(f"SIMD path {path}")
    return path


def finish(goals: list[Goal]) -> NoReturn:
    """Prints the figures, and exits with 1 if one misses its target."""
    width = max(len(goal.title) for goal in goals)
    for goal in goals:
        target = f"at {'most' if goal.at_most else 'least'} {goal.target:g}{goal.unit}"
        verdict = "ok" if goal.met else "MISSED"
        print(f"{goal.title:<{width}}  {goal.value:8.2f}{goal.unit:<4}  {target:<16}  {verdict}")
    sys.exit(0 if all(goal.met for goal in goals) else 1)
