"""The smallest products of the `fast` method, which need no work space.

Each writes the body of a `product_N` or `square_N` function: see `fast_product`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators import window
from montleak.targets.avr.generators.cursor import Cursor, FastCursor
from montleak.targets.avr.generators.words import add_bytes, extend_sign, pop_all, push_all

_YL = 28


@contextmanager
def _operands(asm: Asm) -> Iterator[list[Cursor]]:
    """Saves Y, and yields cursors to the factors u and v and to the product."""
    push_all(asm, ["YL", "YH"])
    asm("movw YL, factorL")
    asm.registers(**window.REGISTERS)
    asm("clr zero")
    yield [FastCursor(asm, pointer) for pointer in "XYZ"]
    pop_all(asm, ["YL", "YH"])


def _chain(asm: Asm, operation: str, total: Sequence[str], cursor: Cursor, start: int, note: str) -> None:
    """Adds or subtracts bytes in memory. `operation` is `add` or `sub`."""
    cursor.reach(start, len(total))
    for index, register in enumerate(total):
        cursor.load("byte", start + index, "" if index else note)
        asm(f"{('sbc' if operation == 'sub' else 'adc') if index else operation} {register}, byte")


def by_rows(asm: Asm, size: int) -> None:
    """Each row caches some bytes of u, and streams all of v past them."""
    with _operands(asm) as (u, v, out):
        for number, row in enumerate(window.even_parts(size, len(window.CACHE))):
            asm.label(f"product_{size}_row_{number}")
            sliding, cached = window.Window(asm, len(row)), f"u[{row.start}..{row[-1]}]"
            u.load_all(sliding.cache, row.start, f"cache = {cached}")
            if row.start:
                out.load_all(sliding.bytes, row.start, "window = the sum so far")
            for index in range(size):
                column = row.start + index
                v.load("byte", index, f"window += {cached} * v[{index}]")
                addend = (out, column) if row.start and column >= row.stop else None
                out.store(column, sliding.step(addend) if column else sliding.start(), f"column {column}")
            out.store_all(row.start + size, sliding.bytes, "the row's top columns")


def _add_diagonal(asm: Asm, sliding: window.Window, doubled: str) -> None:
    """Adds byte * (byte + c) to the window's top, and leaves 2 * byte + c in `doubled`.

    c is the top bit of the byte before, which doubling moves into this one.
    """
    high = sliding.take()
    asm(f"mov {doubled}, byte", "the diagonal: window += byte * (byte + c)")
    asm("lsl before", "c")
    asm(f"adc {doubled}, zero")
    asm(f"sbc {high}, {high}", "0xff if byte + c is 256, since byte * 256 is then 0xff00")
    asm(f"mul {doubled}, byte")
    add_bytes(asm, [sliding.bytes[-1], high], ["r0", "r1"])
    asm(f"add {doubled}, byte", "the cache gains a byte of 2u")
    sliding.bytes.append(high)


def square_by_rows(asm: Asm, size: int) -> None:
    """Byte j of u is multiplied by itself and by twice the bytes below it, so no sum needs doubling.

    Each row caches some bytes of 2u. Its cache and its window start empty, and grow by a byte a step.
    """
    u, out = FastCursor(asm, "X"), FastCursor(asm, "Z")
    asm.registers(**window.REGISTERS)
    asm("push YL")
    asm("clr zero")
    streamed = [window.REGISTERS["byte"], _YL]
    for number, row in enumerate(window.even_parts(size, len(window.CACHE))):
        asm.label(f"square_{size}_row_{number}")
        sliding = window.Window(asm, 0)
        if row.start:
            u.load(f"r{streamed[0]}", row.start - 1)
        else:
            asm(f"clr r{streamed[0]}")
        for index in range(row.start, size):
            if index in row:
                streamed.reverse()  # The last byte stays in its register, under the name `before`.
                asm.registers(byte=streamed[0], before=streamed[1])
            column = row.start + index
            u.load("byte", index, f"u[{index}]")
            out.reach(column)
            sliding.accumulate((out, column) if row.start else None)
            if index in row:
                _add_diagonal(asm, sliding, window.CACHE[index - row.start])
            out.store(column, sliding.slide(), f"column {column}")
        out.store_all(row.start + size, sliding.bytes, "the row's top columns")
    asm("pop YL")


def by_karatsuba_in_registers(asm: Asm, size: int) -> None:
    """One level of Karatsuba, for halves that fit the register cache.

    Some of its additions cost nothing, because the window starts from their sum instead of from zero.
    With x = 256^k, L = u0·v0, H = u1·v1 + L1 and D = (u1 − u0)·(v0 − v1), the four parts of the product are

        L0,    L0 + H0 + D0,    H0 + H1 + D1,    H1,

    with carries. D is found as a·b, for a = |u1 − u0| and b = ±(v0 − v1). The bytes of b are made one at a
    time, in two's complement, so a·x must be subtracted if b turns out negative.
    """
    k = size // 2
    with _operands(asm) as (u, v, out):
        sliding = window.Window(asm, k)
        for half, name in enumerate("LH"):
            asm.label(f"product_{size}_{'high' if half else 'low'}")
            u.load_all(sliding.cache, half * k, f"cache = u{half}")
            out.reach(half * size, k)
            for index in range(k):
                v.load("byte", half * k + index, f"window += u{half} * v[{half * k + index}]")
                lowest = sliding.step() if half or index else sliding.start()
                out.store(half * size + index, lowest, f"{name}0[{index}]")
        out.store_all(3 * k, sliding.bytes, "H1")

        asm.label(f"product_{size}_difference")
        asm.registers(sign=26, borrow=27, carries=27)
        _chain(asm, "sub", sliding.cache, u, 0, "u1 - u0")
        asm("sbc sign, sign", "0xff if that is negative")
        for index, register in enumerate(sliding.cache):
            asm(f"eor {register}, sign", "" if index else "a: negate under the mask")
            asm(f"{'sbc' if index else 'sub'} {register}, sign")

        asm.label(f"product_{size}_middle")
        sliding = window.Window(asm, k)
        out.load_all(sliding.bytes, 0, "window = L0")
        v.reach(0, k)
        asm("mov borrow, sign", "-d = ~(d - 1)")
        for index in range(k):
            v.load("r0", k + index, f"b[{index}]")
            v.load("byte", index)
            asm("lsr borrow")
            asm("sbc byte, r0")
            asm("sbc borrow, borrow")
            asm("eor byte, sign", f"window += a * b[{index}] + H0[{index}]")
            out.store(k + index, sliding.step((out, size + index)), f"column {k + index}")

        asm.label(f"product_{size}_combine")
        asm("eor sign, borrow", "0xff if b is negative")
        for index, (register, term) in enumerate(zip(sliding.bytes, sliding.cache, strict=True)):
            asm(f"and {term}, sign", "" if index else "then subtract a")
            asm(f"{'sbc' if index else 'sub'} {register}, {term}")
        asm("sbc carries, carries", "the third part's carries, from -1 to 2")
        _chain(asm, "add", sliding.bytes, out, size, "+ H0")
        asm("adc carries, zero")
        out.load_all(sliding.cache, 3 * k, "cache = H1")
        add_bytes(asm, sliding.bytes, sliding.cache)
        asm("adc carries, zero")
        out.store_all(size, sliding.bytes, "the third part")
        extend_sign(asm, "sign", "carries")
        add_bytes(asm, sliding.cache, ["carries", *["sign"] * (k - 1)])
        out.store_all(3 * k, sliding.cache, "the fourth part")
