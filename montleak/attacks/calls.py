"""Finds the calls of a step in the victim's trace, and cuts out their samples.

Where the firmware always makes them in the same cycles, the attacker's own run of it says where they are.
Elsewhere each is found where the samples best match how that call starts in the attacker's own traces,
within the distances that were seen there. No decision is used as a label.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from montleak._resources import require_memory
from montleak.analysis.signal.occurrences import find_occurrences
from montleak.attacks.attacker import Attacker
from montleak.capture.traces import Traces
from montleak.errors import InputError

_MOST_CALLS, _LONGEST_CALL, _COPIES_HELD = 1 << 20, 1 << 16, 4
_LEAD_CYCLES, _TAIL_CYCLES, _PATTERN_CYCLES = 16, 4, 256
"""A call's samples begin with the code that leads to it, and end when its last power pulse has died away."""


def _cut(pieces: Iterable[NDArray[np.int16]], starts: NDArray[np.intp], width: int) -> NDArray[np.int16]:
    """Traces × calls × `width` samples from each of `starts`. Beyond a trace's end they are 0."""
    windows, origin = np.zeros((*starts.shape, width), np.int16), 0
    for piece in pieces:
        offsets = starts - origin
        for trace, call in np.argwhere((offsets > -width) & (offsets < piece.shape[1])):
            at = offsets[trace, call]
            part = piece[trace, max(0, at) : at + width]
            windows[trace, call, max(0, -at) :][: len(part)] = part
        origin += piece.shape[1]
    return windows


class CallFinder:
    """`function` is called once for each of the `decisions`. `traces` is how many the attacker runs."""

    def __init__(self, attacker: Attacker, function: str, decisions: int, traces: int) -> None:
        self._attacker, time_base, simulator = attacker, attacker.time_base, attacker.simulator
        rows = simulator.call.pack(attacker.own_inputs(traces))
        cycles = simulator.visits(rows, function, range(_MOST_CALLS))
        spans = time_base.samples_from(cycles)
        lengths = spans[..., 1] - spans[..., 0]
        for count in {spans.shape[1], *np.count_nonzero(lengths, axis=1).tolist()} - {decisions}:
            raise InputError(
                f"The hooks give {decisions:,} decisions, and a trace has {count:,} calls of "
                f"{function}. It must be called once for each, and each call must have a sample."
            )
        callers = simulator.addresses_at(rows, cycles[..., 0] - 1)
        self.sites = callers[0] * (callers == callers[0]).all()
        """The address that each call is made from. All are 0 if that depends on the inputs."""
        lead = min(int(_LEAD_CYCLES * time_base.rate), spans.min())
        self._starts = spans[..., 0] - lead
        self._width = int(min(_LONGEST_CALL, lead + lengths.max() + int(_TAIL_CYCLES * time_base.rate)))
        self.last_cycle = int(cycles.max())
        self._moving = bool((self._starts != self._starts[0]).any())
        # A call may be too short to recognise under noise, so its pattern begins in the code before it.
        reach, gaps = int(_PATTERN_CYCLES * time_base.rate), self._starts[:, 1:] - spans[:, :-1, 1]
        self._margin = int(np.clip(gaps.min(initial=self._starts.min()) // 2, 0, reach)) * self._moving
        self._pattern_width = self._margin + lead + min(lengths.min(), reach)
        size = 2 * _COPIES_HELD * self._starts.size * (self._margin + self._width)
        require_memory(size, f"Holding the calls of {function}", "Use --decimate, or a shorter step.")

    @cached_property
    def _own_with_margin(self) -> NDArray[np.int16]:
        pieces = self._attacker.capture(len(self._starts), slice(int(self._starts.max()) + self._width))[1]
        return _cut(pieces, self._starts - self._margin, self._margin + self._width)

    @property
    def own(self) -> NDArray[np.int16]:
        """The calls on the attacker's own device: traces × calls × samples."""
        return self._own_with_margin[..., self._margin :]

    def _distances(self) -> list[tuple[int, int]]:
        """The least and the most samples to each pattern from the one before, or from the trace's start."""
        gaps = np.diff(self._starts, prepend=self._margin)
        least, most = gaps.min(axis=0), gaps.max(axis=0)
        if (least[1:] < most[1:]).any():
            # A few traces do not show every distance at every call.
            least[1:], most[1:] = least[1:].min(), most[1:].max()
        return list(zip(least.tolist(), most.tolist(), strict=True))

    def windows(self, view: Traces) -> NDArray[np.int16]:
        """The calls in the first trace of `view`: calls × samples."""
        pieces: Iterable[NDArray[np.int16]] = view.source.pieces(range(1))
        starts = self._starts[0]
        if self._moving:
            pieces = [np.hstack(list(pieces))]
            patterns = self._own_with_margin[..., : self._pattern_width].mean(axis=0)
            starts = find_occurrences(pieces[0][0], patterns, self._distances()) + self._margin
        return np.asarray(_cut(pieces, starts[None], self._width)[0])
