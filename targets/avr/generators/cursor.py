"""Addresses memory in unrolled code, where the generator knows each pointer's offset at every instruction."""

from collections.abc import Sequence

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.words import advance, load

_DISPLACEMENTS, _SEEK_CYCLES = 64, 2


class Cursor:
    """Tracks how far X, Y or Z has moved from the start of its buffer.

    X has no displacement mode, so it moves with each access. Y and Z move only when a byte is out of the
    displacement's range.
    """

    def __init__(self, asm: Asm, pointer: str, offset: int = 0) -> None:
        self._asm, self.pointer, self.offset = asm, pointer, offset
        self._walks = pointer == "X"

    def seek(self, offset: int, note: str = "") -> None:
        """Moves the pointer. This changes the carry flag."""
        advance(self._asm, self.pointer, offset - self.offset, note)
        self.offset = offset

    def reach(self, start: int, count: int = 1) -> None:
        """Moves the pointer now if need be, so that accessing `count` bytes from `start` changes no flag."""
        in_range = self.offset <= start <= self.offset + _DISPLACEMENTS - count
        if self.pointer == "X" or not in_range or (self._walks and count > _SEEK_CYCLES):
            self.seek(start)

    def _operand(self, offset: int, *, stay: bool = False) -> str:
        if offset < self.offset and not self._walks:
            self.seek(max(0, offset + 1 - _DISPLACEMENTS))  # The next byte may well lie lower still.
        self.reach(offset)
        if offset == self.offset and self._walks and not stay:
            self.offset += 1
            return f"{self.pointer}+"
        return f"{self.pointer}+{offset - self.offset}" if offset > self.offset else self.pointer

    def load(self, register: str, offset: int, note: str = "") -> None:
        load(self._asm, register, self._operand(offset), note)

    def peek(self, register: str, offset: int, note: str = "") -> None:
        """Loads a byte that is about to be overwritten, so the pointer does not move past it."""
        load(self._asm, register, self._operand(offset, stay=True), note)

    def store(self, offset: int, register: str, note: str = "") -> None:
        place = self._operand(offset)
        self._asm(f"{'std' if place[-1].isdigit() else 'st'} {place}, {register}", note)

    def load_all(self, registers: Sequence[str], start: int, note: str = "") -> None:
        self.reach(start, len(registers))
        for index, register in enumerate(registers):
            self.load(register, start + index, "" if index else note)

    def store_all(self, start: int, registers: Sequence[str], note: str = "") -> None:
        self.reach(start, len(registers))
        for index, register in enumerate(registers):
            self.store(start + index, register, "" if index else note)

    def load_pair(self, name: str, offset: int, note: str = "") -> None:
        self.load(f"{name}L", offset, note)
        self.load(f"{name}H", offset + 1)

    def store_pair(self, offset: int, name: str, note: str = "") -> None:
        self.store(offset, f"{name}L", note)
        self.store(offset + 1, f"{name}H")


class FastCursor(Cursor):
    """On an XMEGA a displacement costs a cycle more than a post-increment, so there Y and Z move like X."""

    def __init__(self, asm: Asm, pointer: str, offset: int = 0) -> None:
        super().__init__(asm, pointer, offset)
        self._walks |= asm.xmega
