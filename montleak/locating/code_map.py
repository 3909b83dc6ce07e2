"""Ties a t-test's samples to the firmware: its phases, and the instruction behind each drawn point."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.capture.backends.simulator import NO_ADDRESS
from montleak.capture.time_base import Indices, TimeBase
from montleak.capture.timeline import Timeline
from montleak.locating.listing import listing
from montleak.locating.peaks import NOWHERE, Peaks
from montleak.results.figures import CodeMap, Diverged, SampleAddresses, Series
from montleak.results.leaks import Leak
from montleak.targets.firmware.elf import Firmware

_GRID = 1 << 20
"""Samples that are looked at. In a longer trace, a phase's ends are only as exact as their spacing."""
_MOST_SPANS, _MOST_NAMES = 10_000, 16
_STRETCHES, _LOOK_BACK = 1000, 32


def _named(
    firmware: Firmware, addresses: NDArray[np.uint32], name_at: Callable[[int], str | None]
) -> tuple[list[str | None], NDArray[np.intp]]:
    """Names, and each address's place among them. A name can change only at the edge of a symbol."""
    code = [each for each in firmware.symbols.values() if each.is_code]
    edges = np.unique([0, NO_ADDRESS, *(each.address + size for each in code for size in (0, each.size))])
    pieces = np.searchsorted(edges, addresses, "right") - 1
    names: dict[str | None, int] = {}
    numbers = np.zeros(len(edges), np.intp)
    for piece in np.flatnonzero(np.bincount(pieces)):
        numbers[piece] = names.setdefault(
            None if edges[piece] == NO_ADDRESS else name_at(int(edges[piece])), len(names)
        )
    return list(names), numbers[pieces]


def _prevailing(numbers: NDArray[np.intp]) -> NDArray[np.intp]:
    parts = np.array_split(numbers, min(_STRETCHES, len(numbers)))
    return np.repeat([np.bincount(part).argmax() for part in parts], [len(part) for part in parts])


def _phases(
    firmware: Firmware, samples: range, addresses: NDArray[np.uint32]
) -> tuple[str, list[tuple[str, int, int]]]:
    """By labels, or by functions where the labels are too many to tell apart."""

    def function_at(address: int) -> str | None:
        function = firmware.function_at(address)
        return function.name if function else None

    def starts(numbers: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(numbers, prepend=-1))

    detail, (names, numbers) = "label", _named(firmware, addresses, firmware.phase_at)
    if len(names) > _MOST_NAMES or len(starts(numbers)) > _MOST_SPANS:
        detail, (names, numbers) = "function", _named(firmware, addresses, function_at)
    if len(starts(numbers)) > _MOST_SPANS:
        detail, numbers = "prevailing function", _prevailing(numbers)
    for rare in np.argsort(-np.bincount(numbers), kind="stable")[_MOST_NAMES:]:
        names[rare] = None
    edges = [samples[at] for at in starts(numbers).tolist()]
    spans = zip(numbers[starts(numbers)].tolist(), edges, [*edges[1:], samples.stop], strict=True)
    return detail, [(name, start, stop) for number, start, stop in spans if (name := names[number])]


def _blamed(leaks: Sequence[Leak], peaks: Peaks | None) -> SampleAddresses:
    """The instruction that is blamed at each peak or, for a check without peaks, at each leak."""
    places = [(leak.sample, leak.address) for leak in leaks]
    if peaks is not None and len(peaks):
        strongest_last = peaks.take(np.argsort(np.abs(peaks["t"]), kind="stable"))
        places = strongest_last[["sample", "address"]].tolist()
    known = ((at, address) for at, address in places if at is not None and address is not None)
    blamed = {at: address for at, address in known if address != NOWHERE}
    return SampleAddresses(list(blamed), list(blamed.values()))


def _diverged(
    timeline: Timeline, time_base: TimeBase, drawn: Indices, leaks: Sequence[Leak]
) -> Diverged | None:
    """The samples from the first to the last drawn one at which the traces run different instructions."""
    if not timeline.divergence:
        return None
    simulator, rows = timeline.simulator, timeline.rows[: _engine.LANES]
    if timeline.window:
        rows = rows[timeline.window.spans(simulator, rows).lengths[:, 0] > 0]
    addresses = simulator.addresses_at(rows, timeline.own_cycles(time_base.cycles_of(drawn), rows))
    apart = np.flatnonzero((addresses != addresses[:1]).any(axis=0))
    if not len(apart):
        return None
    start, stop = int(drawn[apart[0]]), int(drawn[apart[-1]]) + 1
    # Two traces that differ there last ran the same instruction at the branch, if the window holds that.
    pair = rows[[0, (addresses[:, apart[0]] != addresses[0, apart[0]]).argmax()]]
    since, until = timeline.own_cycles(time_base.cycles_of(drawn[[max(0, apart[0] - 1), apart[0]]]), pair).T
    cycles = until[:, None] - np.arange(min(int((until - since).max()), _GRID) + _LOOK_BACK)[::-1]
    one, other = simulator.addresses_at(pair, cycles)
    if not len(shared := np.flatnonzero(one == other)):
        branches = (leak.address for leak in leaks if leak.kind in ("branch", "latency") and leak.address)
        return Diverged(start, stop, next(branches, timeline.divergence.address))
    address = one[shared[-1]]
    began = np.flatnonzero(np.append(True, one[: shared[-1]] != address))[-1]
    start -= int((len(one) - 1 - began) * time_base.rate)
    return Diverged(max(start, int(drawn[0])), stop, int(address))


def map_samples(
    timeline: Timeline,
    time_base: TimeBase,
    curves: Sequence[Series],
    leaks: Sequence[Leak],
    peaks: Peaks | None = None,
) -> CodeMap:
    """Maps the samples that `curves` span. It has a listing only if something leaks."""
    drawn = np.unique(np.concatenate([np.zeros(0), *(each.x for each in curves)])).astype(int)
    if not len(drawn):
        return CodeMap()
    first, stop = int(drawn[0]), int(drawn[-1]) + 1
    diverged = _diverged(timeline, time_base, drawn, leaks)
    grid = range(first, stop, max(1, -(-(stop - first) // _GRID)))
    on_grid = np.arange(grid.start, grid.stop, grid.step)
    samples = np.sort(np.append(on_grid, drawn[(drawn - first) % grid.step > 0]), kind="stable")
    (addresses,) = timeline.simulator.addresses_at(
        timeline.rows[:1], timeline.own_cycles(time_base.cycles_of(samples))
    )
    # Outside `diverged`, every trace runs the same instructions.
    shared = addresses != NO_ADDRESS
    if diverged:
        shared &= (samples < diverged.start) | (samples >= diverged.stop)
    addresses[~shared] = NO_ADDRESS
    found = CodeMap(diverged=diverged)
    if shared.any():
        detail, phases = _phases(timeline.firmware, grid, addresses[np.searchsorted(samples, on_grid)])
        found = replace(found, detail=detail, phases=phases)
    if lines := listing(timeline, leaks, np.unique(addresses[shared]).tolist()):
        drawn = drawn[shared[np.searchsorted(samples, drawn)]]
        running = SampleAddresses(drawn.tolist(), addresses[np.searchsorted(samples, drawn)].tolist())
        found = replace(found, listing=lines, running=running, peaks=_blamed(leaks, peaks))
    return found
