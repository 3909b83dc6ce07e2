"""The time and memory of whole commands: the default run, and a t-test of a million traces.

    python benchmarks/footprint.py

Each command is a process of its own, on every core, and its memory is its peak resident set: with workers,
that of the largest process. It needs the `cluster` extra, and about 2 GB in the temporary folder.
The exit status is 1 if a target is missed.
"""

from measuring import Cost, Goal, finish, run_cost


def cost(*words: str) -> Cost:
    return run_cost(" ".join(words) or "the defaults", "--variant=hfips-masked", *words)


def growth(title: str, tenth: Cost, whole: Cost) -> Goal:
    return Goal(
        f"{title}, memory for ten times the traces", whole.megabytes / tenth.megabytes, 1.1, at_most=True
    )


def main() -> None:
    # The first run fills the caches of the disk and the compiler.
    default = min((cost() for _ in range(2)), key=lambda each: each.seconds)
    goals = [
        Goal("default run, time", default.seconds, 10, " s", at_most=True),
        Goal("default run, memory", default.megabytes, 500, " MB", at_most=True),
        growth("default run", default, cost("--traces=20000")),
    ]
    seconds = []
    for title, way in (("tvla", "--no-store"), ("tvla on two workers", "--workers=2")):
        tenth, million = (cost("--check=tvla", way, f"--traces={count}") for count in (100_000, 1_000_000))
        goals.append(growth(title, tenth, million))
        seconds.append(million.seconds)
    goals.append(
        Goal("tvla, time on two workers against threads", seconds[1] / seconds[0], 1.15, at_most=True)
    )
    finish(goals)


if __name__ == "__main__":
    main()
