"""The `fast` method: montleak's own Montgomery product, for any odd modulus.

It multiplies first (`fast_product`) and then reduces T = a·b in rows. A row finds up to eight bytes of the
quotient Q while the low bytes of M are cached, then caches those bytes of Q and streams the rest of M past
them. A long reduction is split into two half-size reductions and two half-size products, so that it gains
from Karatsuba too.

`reduce_N` adds Q·M[0..N−1] to the 2N bytes at Z, and leaves Q in place of the low half, which has become
zero. X points to the modulus argument and Y to work space. The T flag brings a carry into byte N, and takes
the carry out of byte 2N − 1. Nothing here branches, and no address depends on data.
"""

from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators import fast_product, sweeps, window
from montleak.targets.avr.generators.cursor import Cursor, FastCursor
from montleak.targets.avr.generators.sweeps import Add, AddSmall, Load, Number, Store, clear, sweep
from montleak.targets.avr.generators.words import WORD, advance, pop_all, push_all

MONTGOMERY_SQUARE = "montgomery_square"
_SAVED_Z, _SAVED_X, _CARRY_IN, _CARRY_KEPT, _PRODUCT = 0, 2, 4, 5, 6
"""Offsets in a recursion level's frame, which lies in the work space above those of the levels below."""


def _is_halved(size: int) -> bool:
    """Whether to reduce by halves, which was measured to be faster than rows at these sizes. All are even."""
    return size == 64 or size > 72


def _levels(size: int) -> list[int]:
    return [size, *(_levels(size // 2) if _is_halved(size) else [])]


def _frame(size: int) -> int:
    """The offset of this level's frame in the work space."""
    return max(fast_product.work_bytes(size // 2), _reduction_bytes(size // 2))


def _reduction_bytes(size: int) -> int:
    return _frame(size) + _PRODUCT + size if _is_halved(size) else 0


def _offset_of_t(size: int) -> int:
    return max(fast_product.work_bytes(size), _reduction_bytes(size))


def work_bytes(size: int) -> int:
    return _offset_of_t(size) + 2 * size


def _widths(size: int) -> list[int]:
    return [len(row) for row in window.even_parts(size, len(window.CACHE))]


def _start_rows(asm: Asm) -> None:
    asm.registers(**window.REGISTERS, inverse=28)
    asm("clr zero")
    asm("ld inverse, X", "-1/M mod 256")
    advance(asm, "X", WORD, "on to M")


def _row(asm: Asm, size: int, width: int, *, last: bool) -> None:
    """Clears `width` bytes at Z. The last row writes to the address on the stack, through Y."""
    name = "last_row" if last else f"reduction_row_{width}"
    modulus, t, sliding = Cursor(asm, "X"), FastCursor(asm, "Z"), window.Window(asm, width)

    def store(column: int, register: str) -> None:
        if last:
            asm(f"st Y+, {register}", f"z[{column - width}]")
        else:
            t.store(column, register, f"t[{column}]")

    asm.label(f"{name}_quotient")
    modulus.load_all(sliding.cache, 0, f"cache = m[0..{width - 1}]")
    t.load_all(sliding.bytes, 0, f"window = t[0..{width - 1}]")
    for index in range(width):
        asm(f"mul {sliding.bytes[0]}, inverse", f"q[{index}] = window * -1/M mod 256")
        asm("mov byte, r0")
        t.store(index, "byte", f"window += m[0..{width - 1}] * q[{index}]")
        sliding.step()

    asm.label(f"{name}_modulus")
    if last:
        pop_all(asm, ["YL", "YH"], "result")
    if size > width:
        t.load_all(sliding.cache, 0, f"cache = q[0..{width - 1}]")
    for index in range(width, size):
        modulus.load("byte", index, f"window += q[0..{width - 1}] * m[{index}]")
        store(index, sliding.step((t, index)))

    asm.label(f"{name}_top")
    t.reach(size, width)
    asm("bld byte, 0", "the carry of the row before")
    asm("lsr byte")
    for column, register in enumerate(sliding.bytes, start=size):
        (t.load if last else t.peek)("byte", column)
        asm(f"adc {register}, byte")
        store(column, register)
    asm("rol byte")
    asm("bst byte, 0", "the carry for the next row")
    modulus.seek(0)
    if not last:
        t.seek(width)


def _reduce_by_rows(asm: Asm, size: int) -> None:
    asm("push YL")
    _start_rows(asm)
    for width in _widths(size):
        asm(f"call reduction_row_{width}")
    asm("pop YL")


def _reduce_by_halves(asm: Asm, size: int) -> None:
    k, frame, work = size // 2, _frame(size), FastCursor(asm, "Y")
    asm.registers(**sweeps.REGISTERS, **fast_product.FACTOR, chain=18, small=19, again=20)

    def part(t: Cursor, index: int, parts: int = 1) -> Number:
        return Number(t, index * k, parts * k, f"T from byte {index * k}")

    def clear_half(half: int) -> Cursor:
        """Finds one half of Q, and leaves P = that half × the high half of M. Z then points to T."""
        asm.label(f"reduce_{size}_half_{half}")
        work.seek(0)
        asm(f"call reduce_{k}", f"T += Q{half} * M0")
        work.load_pair("X", frame + _SAVED_Z)
        advance(asm, "X", half * k)
        work.load_pair("factor", frame + _SAVED_X)
        advance(asm, "factor", WORD + k)
        work.seek(0)
        asm("movw ZL, YL")
        advance(asm, "Z", frame + _PRODUCT)
        asm(f"call product_{k}", f"P = Q{half} * M1")
        work.load_pair("Z", frame + _SAVED_Z)
        clear(asm, "zero", "chain")
        return FastCursor(asm, "Z")

    work.store_pair(frame + _SAVED_Z, "Z")
    work.store_pair(frame + _SAVED_X, "X")
    asm("clr chain")
    asm("bld chain, 0")
    work.store(frame + _CARRY_IN, "chain")
    asm("clt")

    t = clear_half(0)
    middle = part(t, 1, 2)
    sweep(asm, size, Load(middle), Add(Number(work, frame + _PRODUCT, size, "P"), "chain"), Store(middle))
    work.store(frame + _CARRY_KEPT, "chain", f"belongs to byte {3 * k}")
    work.load_pair("X", frame + _SAVED_X)
    t.seek(k)

    t = clear_half(1)
    low, high = (Add(Number(work, frame + _PRODUCT + half * k, k, f"P{half}"), "chain") for half in (0, 1))
    asm("bld chain, 0", f"the two carries into byte {3 * k}")
    work.load("small", frame + _CARRY_KEPT)
    asm("add small, chain")
    work.load("chain", frame + _CARRY_IN)
    asm("clr again")
    sweep(asm, k, Load(part(t, 2)), low, Store(part(t, 2)))
    sweep(asm, k, Load(part(t, 3)), high, AddSmall("small", "zero", "again"), Store(part(t, 3)))
    asm("or chain, again", "at most one of them is set")
    asm("bst chain, 0")
    work.seek(0)


def _point_to_t(asm: Asm, size: int) -> None:
    asm("movw ZL, YL")
    advance(asm, "Z", _offset_of_t(size))


def _find_t(asm: Asm, size: int, *, squaring: bool = False) -> None:
    asm.registers(**fast_product.FACTOR)
    asm("movw YL, r16", "work space")
    push_all(asm, ["r24", "r25", "r18", "r19"], "result and modulus")
    asm("movw XL, r22")
    if not squaring:
        asm("movw factorL, r20")
    _point_to_t(asm, size)
    asm(f"call {fast_product.function_name(size, squaring=squaring)}", f"T = a * {'a' if squaring else 'b'}")


def multiply(asm: Asm, size: int) -> None:
    _find_t(asm, size)
    asm.label("reduce")
    _point_to_t(asm, size)
    pop_all(asm, ["XL", "XH"], "modulus")
    asm("clt")
    if not _is_halved(size):
        _start_rows(asm)
        *first, last = _widths(size)
        for width in first:
            asm(f"call reduction_row_{width}")
        _row(asm, size, last, last=True)
        asm("movw ZL, XL")
        asm("movw XL, YL")
    else:
        asm(f"call reduce_{size}")
        asm.label("copy_result")
        pop_all(asm, ["XL", "XH"], "result")
        _point_to_t(asm, size)
        advance(asm, "Z", size)
        for index in range(size):
            asm("ld r0, Z+")
            asm("st X+, r0", f"z[{index}]")
        Cursor(asm, "Y").load_pair("Z", _frame(size) + _SAVED_X)
        advance(asm, "Z", WORD)
    advance(asm, "X", -size)
    asm("clr carry")
    asm("bld carry, 0")


def write_helpers(asm: Asm, size: int) -> None:
    *halved, by_rows = _levels(size)
    products = fast_product.sizes_called(size).union(*(fast_product.sizes_called(n // 2) for n in halved))
    for length in sorted(products, reverse=True):
        fast_product.write_function(asm, length)
    for length in [*halved, by_rows] if halved else []:
        about = f"Z[0..{2 * length - 1}] += Q * M[0..{length - 1}]. Q replaces the low half, now all zero."
        with asm.function(f"reduce_{length}", about):
            (_reduce_by_halves if length in halved else _reduce_by_rows)(asm, length)
            asm("ret")
    for width in sorted(set(_widths(by_rows)[: None if halved else -1])):
        about = (
            f"Clears {width} bytes at Z with a multiple of the {by_rows} bytes at X, and moves Z past them."
        )
        asm.registers(**window.REGISTERS, inverse=28)
        with asm.function(f"reduction_row_{width}", about):
            _row(asm, by_rows, width, last=False)
            asm("ret")


def write_helpers_and_square(asm: Asm, size: int) -> None:
    """Adds a Montgomery square, which shares the product's reduction and ending."""
    about = (
        f"{MONTGOMERY_SQUARE} takes the product's arguments, and ignores b. It joins the product at `reduce`."
    )
    with asm.function(MONTGOMERY_SQUARE, about):
        asm.save(CALL_SAVED)
        _find_t(asm, size, squaring=True)
        asm("jmp reduce")
    for length in sorted(fast_product.sizes_called(size, squaring=True), reverse=True):
        fast_product.write_function(asm, length, squaring=True)
    write_helpers(asm, size)
