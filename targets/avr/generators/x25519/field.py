"""Arithmetic modulo p = 2^255 − 19, on numbers of 32 bytes.

Each function takes a at Z and b at `factor`, and writes the result at X, which may be either. Y points to the
work space, and no other register is kept. None has a branch or an address that depends on the operands.

An operand may be any number of 32 bytes. A result is right modulo p and below 2p, and only `field_freeze`
reduces fully. Each function first works out the top byte, and replaces what lies above bit 254 by 19 times as
much at the bottom. That leaves room for the carry, so one pass is enough.
"""

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators import fast_product
from montleak.targets.avr.generators.cursor import Cursor
from montleak.targets.avr.generators.words import advance, extend_sign, named, pop_all, push_all, repeated
from montleak.targets.firmware.device import Device

SIZE, _A24 = 32, 121665
ADD, SUBTRACT, MULTIPLY, SQUARE = "field_add", "field_subtract", "field_multiply", "field_square"
TIMES_A24, FREEZE = "field_times_a24", "field_freeze"
_REDUCE, _TOP = "field_reduce", SIZE - 1

CALLER_BYTES = 32
"""The work space starts with so many bytes for the caller, who can reach them from Y by displacement."""
WIDE = CALLER_BYTES + max(fast_product.work_bytes(SIZE, squaring=each) for each in (False, True))
"""The offset of the product that is yet to be reduced."""
WORK_BYTES = WIDE + 2 * SIZE

_BANK = named("bank", 16)
_REGISTERS = {name: number for number, name in enumerate([*_BANK, "byte", "top", "carry", "sign"], start=2)}
_REGISTERS |= {"zero": 22, "constant": 23}


def _fold_top(asm: Asm, high: str) -> None:
    """Leaves 7 bits of high:top in `top`, and 19 times the rest in r1:r0."""
    asm("lsl top", "split the top byte at bit 255")
    asm(f"rol {high}")
    asm("lsr top")
    asm("ldi constant, 19")
    asm(f"mul {high}, constant", "2^255 = 19 (mod p)")


def _add_or_subtract(asm: Asm, first: str, later: str) -> None:
    """`first` and `later` are the chain's instruction without and with a carry."""
    subtracting, a, b = first == "sub", Cursor(asm, "Z"), Cursor(asm, "Y")
    push_all(asm, ["YL", "YH"])
    asm("movw YL, factorL")
    asm("clr zero")
    asm("clr carry")
    a.load("top", _TOP)
    b.load("byte", _TOP)
    asm(f"{first} top, byte")
    asm(f"{later} carry, zero")
    if subtracting:
        asm("subi top, 2", "set 2 aside, for the lower bytes to borrow")
        asm("sbci carry, 0")
    _fold_top(asm, "carry")
    asm("mov carry, r0")
    if subtracting:
        asm("subi top, -2")
    for start in range(0, SIZE, len(_BANK)):
        columns = dict(enumerate(_BANK, start))
        asm.remark(f"bytes {start} to {max(columns)}")
        for column, register in columns.items():
            asm(f"mov {register}, top") if column == _TOP else a.load(register, column)
        sign = "sign" if subtracting else "zero"
        if subtracting:
            extend_sign(asm, "sign", "carry")
        asm(f"add {_BANK[0]}, carry")
        for register in _BANK[1:]:
            asm(f"adc {register}, {sign}")
        if _TOP not in columns:
            asm(f"mov carry, {sign}")
            asm("adc carry, zero")
        for column, register in columns.items():
            if column != _TOP:
                b.load("byte", column)
            asm(f"{later if column > start else first} {register}, {'zero' if column == _TOP else 'byte'}")
            asm(f"st X+, {register}")
        if _TOP not in columns:
            asm(f"{later} carry, zero")
    pop_all(asm, ["YL", "YH"])
    asm("ret")


def _point_to_wide(asm: Asm) -> None:
    asm("movw ZL, YL", "Z points to the wide product")
    advance(asm, "Z", WIDE)


def multiply_wide(asm: Asm, *, squaring: bool = False) -> None:
    """Leaves the whole product of the numbers at X and `factor`, or the square of the first, at `WIDE`."""
    _point_to_wide(asm)
    advance(asm, "Y", CALLER_BYTES)
    asm(f"call {fast_product.function_name(SIZE, squaring=squaring)}")
    advance(asm, "Y", -CALLER_BYTES)


def _product(asm: Asm, *, squaring: bool) -> None:
    push_all(asm, ["XL", "XH"])
    asm("movw XL, ZL")
    multiply_wide(asm, squaring=squaring)
    pop_all(asm, ["XL", "XH"])
    asm(f"rjmp {_REDUCE}")


def _reduce(asm: Asm) -> None:
    wide = Cursor(asm, "Z")
    _point_to_wide(asm)
    asm("clr zero")
    asm("ldi constant, 38")
    wide.load("byte", SIZE + _TOP)
    asm("mul byte, constant", "2^256 = 38 (mod p)")
    wide.load("top", _TOP)
    asm("add top, r0")
    asm("adc r1, zero")
    _fold_top(asm, "r1")
    asm("movw carry, r0", "two bytes, with the high one in sign")
    asm("ldi constant, 38")
    for column in range(_TOP):
        wide.load("byte", SIZE + column, f"low[{column}] + 38 * high[{column}] + carry")
        asm("mul byte, constant")
        wide.load("byte", column)
        asm("add byte, r0")
        asm("adc r1, zero")
        asm("add byte, carry")
        asm("mov carry, r1")
        asm(f"adc carry, {'zero' if column else 'sign'}")
        asm("st X+, byte")
    asm("add top, carry", "at most 127 + 39")
    asm("st X, top")
    asm("ret")


def _times_a24(asm: Asm) -> None:
    """121665 is 0x01db41, so a byte of a takes two multiplications."""
    total = _BANK[:4]
    push_all(asm, ["XL", "XH"])
    asm("movw XL, ZL")
    _point_to_wide(asm)
    asm(f"ldi constant, {_A24 & 0xFF:#04x}")
    asm(f"ldi top, {_A24 >> 8 & 0xFF:#04x}")
    for register in "zero", *total:
        asm(f"clr {register}")
    for column in range(SIZE):
        asm("ld byte, X+", f"sum += {_A24} * a[{column}]")
        for factor, terms in ("constant", ["r0", "r1", "byte", "zero"]), ("top", ["r0", "r1", "zero"]):
            asm(f"mul byte, {factor}")
            for index, (register, term) in enumerate(zip(total[-len(terms) :], terms, strict=True)):
                asm(f"{'adc' if index else 'add'} {register}, {term}")
        asm(f"st Z+, {total[0]}")
        asm(f"clr {total[0]}")
        total = [*total[1:], total[0]]
    for register in total[:3] + ["zero"] * (SIZE - 3):
        asm(f"st Z+, {register}")
    pop_all(asm, ["XL", "XH"])
    asm(f"rjmp {_REDUCE}")


def _freeze(asm: Asm) -> None:
    def add_carry(label: str, *, store: bool) -> None:
        asm("clc")
        with repeated(asm, label, "constant", SIZE):
            asm("ld byte, Z+")
            asm("adc byte, carry")
            asm("ldi carry, 0")
            if store:
                asm("st X+, byte")

    asm("ldi carry, 19", "a + 19 reaches 2^255 if a is p or more")
    add_carry("freeze_compare", store=False)
    asm("lsl byte")
    asm("sbc carry, carry")
    asm("andi carry, 19", "in that case, add 19 and drop bit 255")
    advance(asm, "Z", -SIZE)
    add_carry("freeze_subtract", store=True)
    asm("andi byte, 0x7f")
    asm("st -X, byte")
    asm("ret")


def source(device: Device) -> str:
    asm = Asm(
        "Arithmetic modulo p = 2^255 - 19. The result goes to X, a is at Z and b at factor.\n"
        "Y points to work space. A result is below 2p, and only field_freeze reduces fully.",
        device,
    )
    asm.registers(**_REGISTERS, **fast_product.FACTOR)
    with asm.function(ADD, "a + b"):
        _add_or_subtract(asm, "add", "adc")
    with asm.function(SUBTRACT, "a - b"):
        _add_or_subtract(asm, "sub", "sbc")
    with asm.function(TIMES_A24, f"{_A24} * a"):
        _times_a24(asm)
    with asm.function(MULTIPLY, "a * b"):
        _product(asm, squaring=False)
    with asm.function(SQUARE, "a * a"):
        _product(asm, squaring=True)
    with asm.function(_REDUCE, "The 64 bytes of the wide product, as low + 38 * high."):
        _reduce(asm)
    with asm.function(FREEZE, "a mod p, for a below 2p."):
        _freeze(asm)
    for squaring in False, True:
        for size in sorted(fast_product.sizes_called(SIZE, squaring=squaring), reverse=True):
            fast_product.write_function(asm, size, squaring=squaring)
    return asm.text()
