"""The product and the square of the `fast` method: unrolled subtractive Karatsuba, down to `fast_leaf`.

Each size has its own function. `product_N` multiplies the N bytes at X by the N bytes at `factor` into the
2N bytes at Z, and `square_N` squares the N bytes at X. Y points to work space. They keep Y and the T flag,
and no other register. They have no branch, and no address depends on the operands: the signs of the
differences act only through masks.

Pass `squaring=True` for a square, and give the `Asm` its device, so that an XMEGA gets its fastest code.
"""

from collections.abc import Callable
from functools import partial

from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators import fast_combine, fast_leaf, sweeps
from montleak.targets.avr.generators.cursor import Cursor, FastCursor
from montleak.targets.avr.generators.sweeps import Add, Load, Number, Store
from montleak.targets.avr.generators.words import advance, pair

_LARGEST_PRODUCT, _LARGEST_SQUARE = 22, 36
"""Above this many bytes, a level of Karatsuba through memory saves more than it costs."""

_IN_REGISTERS = (12, 14, 16)
"""The sizes at which a level of Karatsuba inside the registers is faster than rows."""

FACTOR = pair("factor", 24)
_SAVED_Z, _SAVED_X, _SAVED_FACTOR, _SAVED_MASK, _MIDDLE = 0, 2, 4, 6, 7
"""Offsets in a recursion level's frame, which lies in the work space above those of the levels below."""


def _halves(size: int) -> tuple[int, int]:
    return size - size // 2, size // 2


def _is_leaf(size: int, squaring: bool) -> bool:
    return size <= (_LARGEST_SQUARE if squaring else _LARGEST_PRODUCT)


def function_name(size: int, *, squaring: bool = False) -> str:
    return f"{'square' if squaring else 'product'}_{size}"


def work_bytes(size: int, *, squaring: bool = False) -> int:
    """A square needs no more than a product."""
    low = _halves(size)[0]
    return 0 if _is_leaf(size, squaring) else work_bytes(low, squaring=squaring) + _MIDDLE + 2 * low


def sizes_called(size: int, *, squaring: bool = False) -> set[int]:
    """`size`, and the size of every function that its function calls. A square calls only squares."""
    halves = () if _is_leaf(size, squaring) else _halves(size)
    return {size}.union(*(sizes_called(half, squaring=squaring) for half in halves))


def _absolute_difference(asm: Asm, size: int, name: str, target: Number, mask: str) -> None:
    """target = |low half − high half| of the number at X. `mask` is 0xff if the high half is larger."""
    low, high = _halves(size)
    source = Cursor(asm, "X")
    *stored, kept = sweeps.chunks(low)
    asm(f"clr {mask}")
    for columns in *stored, kept:
        Load(Number(source, 0, low, f"{name}0")).write(asm, columns)
        Add(Number(source, low, high, f"{name}1"), mask, subtract=True).write(asm, columns)
        if columns is not kept:
            Store(target).write(asm, columns)
    asm(f"neg {mask}", "0xff if that is negative")
    asm(f"movw XL, {target.cursor.pointer}L")
    advance(asm, "X", target.start - target.cursor.offset)
    for column in range(low):
        register = sweeps.BANK[column - kept.start] if column in kept else "term"
        if column not in kept:
            asm("ld term, X")
        asm(f"eor {register}, {mask}", "" if column else "negate under the mask")
        asm(f"{'sbc' if column else 'sub'} {register}, {mask}")
        asm(f"st X+, {register}")


def _by_karatsuba(asm: Asm, size: int, *, squaring: bool) -> None:
    (low, high), name = _halves(size), function_name(size, squaring=squaring)
    frame, v = work_bytes(low, squaring=squaring), "u" if squaring else "v"
    work, out = FastCursor(asm, "Y"), FastCursor(asm, "Z")
    saved = {"Z": frame + _SAVED_Z, "X": frame + _SAVED_X}
    if not squaring:
        saved["factor"] = frame + _SAVED_FACTOR

    def call(length: int, note: str) -> None:
        work.seek(0)
        asm(f"call {function_name(length, squaring=squaring)}", note)

    asm.registers(**sweeps.REGISTERS, **fast_combine.MINUS, u_mask=18)
    for pointer, offset in saved.items():
        work.store_pair(offset, pointer)
    if low > high:
        asm("clr zero")
    asm.label(f"{name}_differences")
    _absolute_difference(asm, size, "u", Number(out, 0, low, "u0 - u1"), "u_mask")
    if not squaring:
        asm("movw XL, factorL")
        _absolute_difference(asm, size, "v", Number(out, low, low, "v0 - v1"), "minus")
        asm("eor minus, u_mask")
        asm("com minus", "0xff if D is to be subtracted")
        work.store(frame + _SAVED_MASK, "minus")

    asm.label(f"{name}_halves")
    advance(asm, "X", -low, "back to the last difference")
    if not squaring:
        asm("movw factorL, XL")
        advance(asm, "X", -low)
    asm("movw ZL, YL")
    advance(asm, "Z", frame + _MIDDLE - work.offset)
    call(low, f"D = |u0 - u1| * |{v}0 - {v}1|")
    for start, length, note in (0, low, f"L = u0 * {v}0"), (low, high, f"H = u1 * {v}1"):
        for pointer, offset in saved.items():
            work.load_pair(pointer, offset)
            advance(asm, pointer, 2 * start if pointer == "Z" else start)
        call(length, note)

    asm.label(f"{name}_combine")
    work.load_pair("Z", frame + _SAVED_Z)
    if not squaring:
        work.load("minus", frame + _SAVED_MASK)
    fast_combine.write(asm, size, Number(work, frame + _MIDDLE, 2 * low, "D"), squaring=squaring)
    work.seek(0)


def write_function(asm: Asm, size: int, *, squaring: bool = False) -> None:
    write: Callable[[Asm, int], None]
    if not _is_leaf(size, squaring):
        write, how = partial(_by_karatsuba, squaring=squaring), "by a level of subtractive Karatsuba"
    elif squaring:
        write, how = fast_leaf.square_by_rows, "in rows of cached bytes of 2u"
    elif size in _IN_REGISTERS:
        write, how = fast_leaf.by_karatsuba_in_registers, "by subtractive Karatsuba in registers"
    else:
        write, how = fast_leaf.by_rows, "in rows of cached bytes"
    what, where = ("u * u", "u") if squaring else ("u * v", "u, factor to v")
    about = f"Z[0..{2 * size - 1}] = {what}, {how}.\nX points to {where} and Y to work space."
    asm.registers(**FACTOR)
    with asm.function(function_name(size, squaring=squaring), about):
        write(asm, size)
        asm("ret")


def write_entry(asm: Asm, size: int, *, squaring: bool) -> str:
    """Writes a function that C can call, and all that it needs. Returns its name."""
    name, arguments = ("fast_square", "a") if squaring else ("fast_multiply", "a, b")
    needs_work = work_bytes(size, squaring=squaring) > 0
    about = (
        f"{name}(result, {arguments}{', work' if needs_work else ''})\n"
        f"result = a * {arguments[-1]}, on {size} bytes. result must not overlap an operand."
    )
    asm.registers(**FACTOR)
    with asm.function(name, about):
        asm.save(CALL_SAVED)
        asm("movw ZL, r24", "result")
        asm("movw XL, r22", "a")
        if not squaring:
            asm("movw factorL, r20", "b")
        if needs_work:
            asm(f"movw YL, r{20 if squaring else 18}", "work")
        asm(f"call {function_name(size, squaring=squaring)}")
        asm("clr r1")
        asm.restore(CALL_SAVED)
        asm("ret")
    for length in sorted(sizes_called(size, squaring=squaring), reverse=True):
        write_function(asm, length, squaring=squaring)
    return name
