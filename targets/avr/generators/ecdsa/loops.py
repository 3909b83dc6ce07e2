"""Loops over the bytes and over the bits of a number."""

from collections.abc import Iterator
from contextlib import contextmanager

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.ecdsa.variables import point_to

CURSOR = {"cursorL": 14, "cursorH": 15, "probe": 16, "bytes_left": 17}
"""A place in a number: `cursor` points to a byte, and `probe` has one bit set."""


def start_at_top(asm: Asm, variable: str, bits: int) -> None:
    """Puts the cursor on the highest of a number's `bits`."""
    top_byte, top_bit = divmod(bits - 1, 8)
    point_to(asm, 30, f"{variable} + {top_byte}")
    asm("movw cursorL, ZL")
    asm(f"ldi probe, {1 << top_bit:#04x}")
    asm(f"ldi bytes_left, {top_byte + 1}")


def read_bit(asm: Asm) -> None:
    """Sets the zero flag if the bit under the cursor is clear."""
    asm("movw ZL, cursorL")
    asm("ld r24, Z")
    asm("and r24, probe")


def next_bit(asm: Asm, label: str) -> None:
    """Moves the cursor down and jumps to `label`, or falls through after bit 0. Every jump takes as long."""
    asm("bst probe, 0", "on to the next bit")
    asm("lsr probe")
    asm("bld probe, 7", "the probe wraps round into the byte below")
    asm("sbc cursorL, r1")
    asm("sbc cursorH, r1")
    asm("sbrc probe, 7")
    asm("dec bytes_left")
    asm("cpse bytes_left, r1")
    asm(f"rjmp {label}")


@contextmanager
def for_each_bit(asm: Asm, label: str, variable: str, bits: int) -> Iterator[None]:
    """A loop over a number's lowest `bits`, from the top down."""
    start_at_top(asm, variable, bits)
    asm.label(label)
    yield
    next_bit(asm, label)


@contextmanager
def for_each_byte(asm: Asm, count: int) -> Iterator[None]:
    """A loop that counts in r25, and keeps the carry."""
    asm(f"ldi r25, {count}")
    asm.label("1")
    yield
    asm("dec r25")
    asm("brne 1b")
