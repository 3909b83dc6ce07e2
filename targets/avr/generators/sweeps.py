"""Unrolled sums of several long numbers, in one pass over memory (a *sweep*).

A sweep works on 16 bytes at a time, in a bank of registers: it loads them, adds the same bytes of each other
number, and stores them. Each addition keeps its carry, 0 or 1, in a register of its own between chunks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.cursor import Cursor
from montleak.targets.avr.generators.words import named

BANK = named("s", 16)
REGISTERS = {"term": 0, "zero": 1, **{name: number for number, name in enumerate(BANK, start=2)}}
"""r0 to r17, for `Asm.registers`. The caller must clear `zero`."""


@dataclass(frozen=True)
class Number:
    """`size` bytes in memory. Any byte above them is zero."""

    cursor: Cursor
    start: int
    size: int
    name: str

    def reach(self, columns: range) -> None:
        if columns.start < self.size:
            self.cursor.reach(self.start + columns.start, len(columns))


@dataclass(frozen=True)
class Load:
    number: Number

    def write(self, asm: Asm, columns: range) -> None:
        number = self.number
        number.cursor.load_all(BANK[: len(columns)], number.start + columns.start, f"s = {number.name}")


@dataclass(frozen=True)
class Store:
    number: Number

    def write(self, asm: Asm, columns: range) -> None:
        number = self.number
        number.cursor.store_all(number.start + columns.start, BANK[: len(columns)], f"{number.name} = s")


@dataclass(frozen=True)
class Add:
    number: Number
    carry: str
    mask: str | None = None
    """A register that every byte is XORed with first."""
    subtract: bool = False

    def write(self, asm: Asm, columns: range, bank: Sequence[str] = BANK) -> None:
        self.number.reach(columns)
        term = f"({self.number.name} ^ {self.mask})" if self.mask else self.number.name
        asm(f"lsr {self.carry}", f"s {'-' if self.subtract else '+'}= {term}")
        for register, column in zip(bank, columns, strict=False):
            if column < self.number.size:
                self.number.cursor.load("term", self.number.start + column)
                if self.mask:
                    asm(f"eor term, {self.mask}")
            source = "term" if column < self.number.size else self.mask or "zero"
            asm(f"{'sbc' if self.subtract else 'adc'} {register}, {source}")
        asm(f"rol {self.carry}")


@dataclass(frozen=True)
class AddSmall:
    """Adds the number whose lowest byte is in the register `low`, and whose other bytes equal `rest`."""

    low: str
    rest: str
    carry: str

    def write(self, asm: Asm, columns: range) -> None:
        asm(f"lsr {self.carry}", "s += carries from below")
        for register, column in zip(BANK, columns, strict=False):
            asm(f"adc {register}, {self.rest if column else self.low}")
        asm(f"rol {self.carry}")


def chunks(size: int) -> list[range]:
    """The byte positions that the bank holds in each round of a sweep. Only the first may be short."""
    return [range(max(0, end - len(BANK)), end) for end in range(size, 0, -len(BANK))][::-1]


def sweep(asm: Asm, size: int, *steps: Load | Store | Add | AddSmall) -> None:
    for columns in chunks(size):
        for step in steps:
            step.write(asm, columns)


def clear(asm: Asm, *registers: str) -> None:
    for register in registers:
        asm(f"clr {register}")
