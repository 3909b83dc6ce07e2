"""Keeps the engine's threads busy while Python works, or while a job runs too few traces to need them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Ready = TypeVar("Ready")
Done = TypeVar("Done")
Result = TypeVar("Result")


def overlapped(
    parts: Iterable[Part],
    before: Callable[[Part], Ready],
    work: Callable[[Part, Ready], Done],
    after: Callable[[Part, Ready, Done], Result],
    *,
    threaded: bool,
) -> Iterator[tuple[Part, Result]]:
    """Takes each part through three steps, and gives the results in order.

    If `threaded`, `before` and `after` run on a second thread, beside a neighbouring part's `work`.
    That stays on the caller's thread, because Ctrl-C reaches no other.
    """
    parts = iter(parts)
    if not threaded:
        for each in parts:
            ready = before(each)
            yield each, after(each, ready, work(each, ready))
        return
    with ThreadPoolExecutor(1) as helper:
        prepared = ((each, helper.submit(before, each)) for each in parts)
        coming, last = next(prepared, None), None
        while coming:
            (part, preparing), coming = coming, next(prepared, None)
            try:
                ready = preparing.result()
                done = work(part, ready)
            except Exception:
                if last:
                    last[1].result()  # The earlier part's error goes first, as it does on one thread.
                raise
            previous, last = last, (part, helper.submit(after, part, ready, done))
            if previous:
                yield previous[0], previous[1].result()
        if last:
            yield last[0], last[1].result()


def side_by_side(jobs: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """The jobs' results, in order. Ctrl-C waits for those that have begun, so each must be short."""
    if threads < 2:
        return [job() for job in jobs]
    # A job more than the cores can take spares them a last round in which only one works.
    with ThreadPoolExecutor(threads + 1) as pool:
        return list(pool.map(lambda job: job(), jobs))
