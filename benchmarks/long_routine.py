"""Whole commands on a long routine: the default run, and how a t-test's time and memory grow.

    python benchmarks/long_routine.py [default|growth]...

Each command is a process of its own on two threads. `MONTLEAK_SIMD` chooses the SIMD path. The exit status
is 1 if a target is missed.
"""

import sys
import tempfile
from pathlib import Path

from ladders import ladder_target
from measuring import Cost, Goal, finish, run_cost
from peer import simavr_rate

from montleak.targets.user.load import load_target


def cost(cycles: float, file: Path, *words: str) -> Cost:
    return run_cost(f"{cycles / 1e6:.0f} M cycles", f"--target={file}", "--threads=2", *words)


def tvla_cost(cycles: float, traces: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        file = ladder_target(cycles, Path(folder))
        return cost(cycles, file, "--check=tvla", "--no-store", f"--traces={traces}")


def default() -> list[Goal]:
    cycles = 14e6
    with tempfile.TemporaryDirectory() as folder:
        file = ladder_target(cycles, Path(folder))
        target = load_target(file)
        before = simavr_rate(target)
        spent = cost(cycles, file)
        call = spent.cycles / max(before, simavr_rate(target))
    return [
        Goal("default run, time in simavr's calls", spent.seconds / call, 150, "", at_most=True),
        Goal("default run, memory", spent.megabytes, 1000, " MB", at_most=True),
    ]


def growth() -> list[Goal]:
    sizes = {"": (10e6, 256), "cycles": (100e6, 256), "traces": (10e6, 2560)}
    costs = {name: tvla_cost(*size) for name, size in sizes.items()}
    usual = costs.pop("")
    goals = []
    for name, each in costs.items():
        for what in ("seconds", "megabytes"):
            ratio = getattr(each, what) / getattr(usual, what)
            goals.append(Goal(f"tvla, {what} for ten times the {name}", ratio, 10, at_most=True))
    return goals


def main() -> None:
    parts = {"default": default, "growth": growth}
    if not set(sys.argv[1:]) <= parts.keys():
        raise SystemExit(__doc__)
    finish([goal for name in sys.argv[1:] or parts for goal in parts[name]()])


if __name__ == "__main__":
    main()
