"""Remembers the calls of a long routine, since a check asks about the same few many times."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from montleak import _engine

LONG_CYCLES = 1 << 18
"""A routine is long if a call of its first batch takes more."""
_MOST_BYTES, _PATHS_HELD = 1 << 24, 8


class _Call(NamedTuple):
    outputs: NDArray[np.uint8]
    cycles: int
    path: int
    """A hash of its path, or 0 if that is not known."""


class Runs:
    """Runs packed inputs with no power model."""

    def __init__(self, program: _engine.Program, threads: int) -> None:
        self._program, self._threads = program, threads
        self.long: bool | None = None
        """None until something has run."""
        self._calls: dict[bytes, _Call] = {}
        self._first_on_path: dict[int, bytes] = {}
        self._path = lru_cache(_PATHS_HELD)(partial(_engine.Path, program))

    def run(self, rows: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.uint64]]:
        """The outputs and the cycles of each row."""
        if self.long is False or not rows.size:
            return self._program.run(rows, self._threads)
        keys = [row.tobytes() for row in rows]
        calls = {key: self._calls[key] for key in keys if key in self._calls}
        if new := {key: number for number, key in enumerate(keys) if key not in calls}:
            numbers = list(new.values())
            try:
                (outputs, cycles), paths = self._program.run_with_paths(rows[numbers], self._threads)
            except _engine.CoreFault as fault:
                if fault.args[0] == "runaway":
                    fault.args = (*fault.args[:2], numbers[fault.args[2]])
                raise
            calls.update(zip(new, map(_Call, outputs, cycles.tolist(), paths.tolist()), strict=True))
            self.long = self.long or bool(cycles.max() > LONG_CYCLES)
            if self.long and len(self._calls) * (rows.shape[1] + outputs.shape[1]) < _MOST_BYTES:
                self._calls |= calls
        found = [calls[key] for key in keys]
        return np.array([each.outputs for each in found]), np.array(
            [each.cycles for each in found], np.uint64
        )

    def _path_hash(self, row: bytes) -> int:
        return self._calls[row].path if row in self._calls else 0

    def known_to_share_a_path(self, rows: NDArray[np.uint8]) -> bool:
        paths = {self._path_hash(row.tobytes()) for row in rows} if self._calls else {0}
        return len(paths) == 1 and 0 not in paths

    def path(self, row: bytes) -> _engine.Path:
        if known := self._path_hash(row):
            row = self._first_on_path.setdefault(known, row)
        return self._path(row)
