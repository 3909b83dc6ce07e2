"""The last step of a Karatsuba level of the `fast` method: adding the middle term.

With x = 256^k, the result holds L + x²·H, and x·(L + H ∓ D) is added to it. Its four parts of k bytes become

    L0,    S + L0 ∓ D0,    S + H1 ∓ D1,    H1,

with carries, where S = L1 + H0 is computed once. The carry of S counts in the third part and in the fourth.
"""

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators import sweeps
from montleak.targets.avr.generators.cursor import FastCursor
from montleak.targets.avr.generators.sweeps import BANK, Add, AddSmall, Load, Number, Store, clear, sweep
from montleak.targets.avr.generators.words import add_bytes, extend_sign, named

MINUS = {"minus": 21}
"""For a product, this register is 0xff if D is subtracted and 0 if it is added. A square always subtracts."""

_PIECE = named("piece", 4)
_REGISTERS = {
    **sweeps.REGISTERS,
    **MINUS,
    **{"shared": 18, "outer": 19, "middle": 20, "again": 22, "sign": 23},
    **{name: number for number, name in enumerate(_PIECE, start=22)},
}
"""`shared`, `outer`, `middle` and `again` hold carries. `again` and `sign` are needed after the pieces."""

_SHARED_CARRY = AddSmall("shared", "zero", "again")


def _gather_carries(asm: Asm, *, squaring: bool) -> None:
    """Leaves the carry into the fourth part in `shared`, and its higher bytes in `sign`."""
    asm("add shared, outer", "all the carries, which may come to -1")
    asm("add shared, again")
    if squaring:
        asm("sub shared, middle")
    else:
        asm("add shared, middle")
        asm("add shared, minus")
    extend_sign(asm, "sign", "shared")


def _through_memory(asm: Asm, parts: list[Number], middle: list[Add], *, squaring: bool) -> None:
    l0, l1, h0, h1 = parts
    sweep(asm, l0.size, Load(l1), Add(h0, "shared"), Store(h0), Add(l0, "outer"), middle[0], Store(l1))
    asm("clr again", "H0 now stands for S")
    sweep(asm, l0.size, Load(h0), _SHARED_CARRY, Add(h1, "outer"), middle[1], Store(h0))
    _gather_carries(asm, squaring=squaring)
    asm("clr again")
    sweep(asm, h1.size, Load(h1), AddSmall("shared", "sign", "again"), Store(h1))


def _in_registers(asm: Asm, parts: list[Number], middle: list[Add], *, squaring: bool) -> None:
    """S stays in the bank, and H1 takes its place there, so every byte is loaded once."""
    l0, l1, h0, h1 = parts
    k, source, target = l0.size, l0.cursor, FastCursor(asm, "X")
    asm("movw XL, ZL")
    sweep(asm, k, Load(l1), Add(h0, "shared"))
    target.seek(k)
    source.reach(0, k)
    for start in range(0, k, len(_PIECE)):
        columns = range(start, min(k, start + len(_PIECE)))
        piece = _PIECE[: len(columns)]
        source.load_all(piece, start, "piece = L0 + S")
        asm("lsr outer")
        for register, column in zip(piece, columns, strict=True):
            asm(f"adc {register}, {BANK[column]}")
        asm("rol outer")
        middle[0].write(asm, columns, piece)
        target.store_all(k + start, piece, "the second part")

    asm("clr again")
    sweep(asm, k, _SHARED_CARRY, middle[1])
    fourth = ["term", *BANK][: h1.size]
    h1.reach(range(k))
    asm("lsr outer", "the third part: s + H1")
    for column, register in enumerate(BANK[:k]):
        if column < h1.size:
            source.load(fourth[column], h1.start + column)
        asm(f"adc {register}, {fourth[column] if column < h1.size else 'zero'}")
        target.store(h0.start + column, register)
    asm("rol outer")
    _gather_carries(asm, squaring=squaring)
    add_bytes(asm, fourth, ["shared", *["sign"] * (h1.size - 1)])
    target.store_all(h1.start, fourth, "the fourth part")


def write(asm: Asm, size: int, d: Number, *, squaring: bool) -> None:
    """Z points to the result, which has 2·size bytes. `d` is D, which has 2k."""
    k, out = d.size // 2, FastCursor(asm, "Z")
    parts = [
        Number(out, index * k, min(k, 2 * size - index * k), name)
        for index, name in enumerate(["L0", "L1", "H0", "H1"])
    ]
    halves = [Number(d.cursor, d.start + half * k, k, f"D{half}") for half in (0, 1)]
    asm.registers(**_REGISTERS)
    clear(asm, "zero", "shared", "outer")
    if squaring:
        asm("clr middle")
        middle = [Add(half, "middle", subtract=True) for half in halves]
    else:
        asm("mov middle, minus")
        asm("neg middle", "-D = (D ^ 0xff..ff) + 1")
        middle = [Add(half, "middle", "minus") for half in halves]
    (_in_registers if k <= len(BANK) else _through_memory)(asm, parts, middle, squaring=squaring)
