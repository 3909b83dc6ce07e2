"""Building blocks of the looped multipliers: loads and stores of 32-bit words, pointer arithmetic, loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from montleak.targets.avr.asm import Asm

WORD = 4
"""Bytes in a word."""

Word = Sequence[str]
"""A word as four registers or four memory operands, lowest byte first."""


def named(prefix: str, count: int = WORD) -> list[str]:
    """Numbered register names: prefix0, prefix1 and so on."""
    return [f"{prefix}{index}" for index in range(count)]


def upward(pointer: str) -> Word:
    """The word at `pointer`, with post-increment."""
    return [f"{pointer}+"] * WORD


def downward(pointer: str) -> Word:
    """The word below `pointer`, with pre-decrement. Its highest byte is accessed first."""
    return [f"-{pointer}"] * WORD


def at(pointer: str, offset: int = 0) -> Word:
    """The word `offset` bytes above Y or Z, by displacement. The pointer does not change."""
    return [f"{pointer}+{offset + index}" if offset + index else pointer for index in range(WORD)]


def load(asm: Asm, register: str, source: str, note: str = "") -> None:
    asm(f"{'ldd' if source[-1].isdigit() else 'ld'} {register}, {source}", note)


def _in_order(registers: Word, places: Word) -> list[tuple[str, str]]:
    pairs = list(zip(registers, places, strict=True))
    return pairs[::-1] if places[0].startswith("-") else pairs


def load_word(asm: Asm, registers: Word, source: Word, note: str = "") -> None:
    for index, (register, place) in enumerate(_in_order(registers, source)):
        load(asm, register, place, "" if index else note)


def store_word(asm: Asm, target: Word, registers: Word, note: str = "") -> None:
    for index, (register, place) in enumerate(_in_order(registers, target)):
        asm(f"{'std' if place[-1].isdigit() else 'st'} {place}, {register}", "" if index else note)


def add_bytes(asm: Asm, total: Sequence[str], terms: Sequence[str], note: str = "") -> None:
    """total += terms, as one carry chain. If `terms` is shorter, the register `zero` stands for the rest."""
    for index, register in enumerate(total):
        term = terms[index] if index < len(terms) else "zero"
        asm(f"{'adc' if index else 'add'} {register}, {term}", "" if index else note)


def extend_sign(asm: Asm, mask: str, source: str) -> None:
    asm(f"mov {mask}, {source}", "0xff if that is negative")
    asm(f"lsl {mask}")
    asm(f"sbc {mask}, {mask}")


def pair(name: str, number: int) -> dict[str, int]:
    """Names for a 16-bit value, in the style of XL and XH: pass them to `Asm.registers`."""
    return {f"{name}L": number, f"{name}H": number + 1}


def add_pair(asm: Asm, total: str, term: str, note: str = "") -> None:
    asm(f"add {total}L, {term}L", note)
    asm(f"adc {total}H, {term}H")


def subtract_pair(asm: Asm, total: str, term: str, note: str = "") -> None:
    asm(f"sub {total}L, {term}L", note)
    asm(f"sbc {total}H, {term}H")


def advance(asm: Asm, name: str, distance: int, note: str = "") -> None:
    """Adds a constant to a pair in r16 to r31, in two cycles. It changes the carry flag."""
    if name in ("X", "Y", "Z") and 0 < abs(distance) < 64:
        asm(f"{'adiw' if distance > 0 else 'sbiw'} {name}L, {abs(distance)}", note)
    elif distance:
        asm(f"subi {name}L, lo8({-distance})", note)
        asm(f"sbci {name}H, hi8({-distance})")


def repeat_until(asm: Asm, label: str, moving: str, stop: str, most_bytes: int, note: str = "") -> None:
    """Jumps back to `label` until two pairs are equal. Within 256 bytes, comparing low bytes is enough."""
    asm(f"cpse {moving}L, {stop}L", note)
    asm(f"rjmp {label}")
    if most_bytes > 256:
        asm(f"cpse {moving}H, {stop}H")
        asm(f"rjmp {label}")


def repeat_unless_zero(asm: Asm, label: str) -> None:
    """Does what `brne label` does, for a label that is too far away for a branch."""
    asm("breq 9f")
    asm(f"rjmp {label}")
    asm.label("9")


@contextmanager
def repeated(asm: Asm, label: str, counter: str, times: int | str) -> Iterator[None]:
    """A counted loop around a body of any length. `times`, at least 1, is a number or a register."""
    asm(f"{'ldi' if isinstance(times, int) else 'mov'} {counter}, {times}")
    asm.label(label)
    yield
    asm(f"dec {counter}")
    repeat_unless_zero(asm, label)


def push_all(asm: Asm, registers: Sequence[str], note: str = "") -> None:
    for index, register in enumerate(registers):
        asm(f"push {register}", "" if index else note)


def pop_all(asm: Asm, registers: Sequence[str], note: str = "") -> None:
    """Undoes `push_all`, into the same or other registers."""
    for index, register in enumerate(reversed(registers)):
        asm(f"pop {register}", "" if index else note)
