"""X25519: the Montgomery ladder of RFC 7748, section 5, and the inversion that ends it.

The hardened ladder adds Coron's scalar blinding and random projective coordinates (CHES 1999). RFC 7748 also
accepts a u on the curve's twist, where a multiple of the curve's order would change the result. So the device
first tests which group u lies in, and blinds with that group's order.
"""

from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators import fast_product
from montleak.targets.avr.generators.words import advance
from montleak.targets.avr.generators.x25519 import field
from montleak.targets.avr.generators.x25519.field import SIZE
from montleak.targets.avr.generators.x25519.swaps import CSWAP, POINT, POINTERS, REGISTERS, Swap
from montleak.targets.avr.generators.x25519.work import (
    BLINDER_BYTES,
    INDEX,
    PROBE,
    Work,
    arguments,
    scalar_bytes,
    steps,
)

X25519, SWAP_ALONE = "x25519", "cswap_alone"
_STEP, _SQUARINGS, _POWER = "ladder_step", "square_repeatedly", "power_2_250_minus_1"

_STEP_FORMULAS = {
    "step_sums": ["A = x2 + z2", "B = x2 - z2", "C = x3 + z3", "D = x3 - z3"],
    "step_add": [
        *("DA = D * A", "CB = C * B"),
        *("x3 = DA + CB", "x3 = x3 * x3"),
        *("z3 = DA - CB", "z3 = z3 * z3", "z3 = x1 * z3"),
    ],
    "step_double": [
        *("AA = A * A", "BB = B * B", "E = AA - BB"),
        "x2 = AA * BB",
        *("z2 = a24 * E", "z2 = AA + z2", "z2 = E * z2"),
    ],
}


def _square(work: Work, times: int) -> None:
    work.asm(f"ldi count, {times}")
    work.asm(f"call {_SQUARINGS}", f"next = next^(2^{times})")


def _squarings(work: Work) -> None:
    work.asm("push count")
    work.compute("next = next * next")
    work.asm("pop count")
    work.asm("dec count")
    work.asm(f"brne {_SQUARINGS}")


def _power(work: Work) -> None:
    """Bernstein's chain. Squaring base^(2^n − 1) m times, and multiplying by base^(2^m − 1), adds m to n."""
    work.compute("eleventh = base * base", "next = eleventh * eleventh", "next = next * next")
    work.compute("next = next * base", "eleventh = next * eleventh", "kept = eleventh * eleventh")
    work.compute("kept = kept * next")
    ones = {"kept": 5}
    for target, shifted, added in [
        ("kept", "kept", "kept"),
        *[("power", "kept", "kept"), ("power", "power", "power"), ("kept", "power", "kept")],
        *[("power", "kept", "kept"), ("power", "power", "power"), ("power", "power", "kept")],
    ]:
        work.asm.label(f"power_2_{ones[shifted] + ones[added]}")
        work.compute(f"next = {shifted} * {shifted}")
        _square(work, ones[added] - 1)
        work.compute(f"{target} = next * {added}")
        ones[target] = ones[shifted] + ones[added]


def _decode(work: Work) -> None:
    asm = work.asm
    asm.label("decode_scalar")
    work.copy("k", "scalar")
    asm("andi byte, 0x7f", "clamp: clear bit 255")
    asm("ori byte, 0x40", "set bit 254")
    asm("st -X, byte")
    advance(asm, "X", 1 - SIZE)
    asm("ld byte, X")
    asm("andi byte, 0xf8", "clear bits 0 to 2")
    asm("st X, byte")
    asm.label("decode_u")
    work.copy("x1", "u")
    asm("andi byte, 0x7f", "bit 255 is ignored")
    asm("st -X, byte")


def _blind_scalar(work: Work) -> None:
    asm = work.asm
    asm.label("test_for_twist")
    asm.remark("base = u^3 + 486662 u^2 + u, which is a square unless u is on the twist")
    work.assign("A", 1)
    work.compute("A = x1 + A", "A = A * A", "B = a24 * x1", "B = B + B", "B = B + B", "A = A + B")
    work.compute("base = A * x1")
    asm(f"call {_POWER}")
    asm.remark("Euler's criterion: base^((p - 1) / 2) is -1 on the twist")
    work.compute("next = power * power", "next = next * next", "next = next * base")
    work.compute("next = next * next", "next = next * base", "next = next * next", "next = next mod p")

    asm.label("blind_scalar")
    work.copy("A", "blinder", BLINDER_BYTES)
    work.append_zeros(SIZE - BLINDER_BYTES)
    work.point("Z", "next", 1)
    asm("ld byte, Z", "0xff in -1, and 0 in 0 and 1")
    asm(f"andi byte, {SIZE}", "the twist's order follows the curve's")
    work.point("factor", "orders")
    asm("clr r1")
    asm("add factorL, byte")
    asm("adc factorH, r1")
    work.point("X", "A")
    field.multiply_wide(asm)
    asm.remark("k += blinder * order")
    work.point("X", "k", SIZE)
    work.append_zeros(scalar_bytes(work.swap) - SIZE)
    work.point("X", "k")
    work.point("Z", "wide")
    asm("clc")
    for _ in work.each_byte(scalar_bytes(work.swap)):
        asm("ld byte, X")
        asm("ld other, Z+")
        asm("adc byte, other")
        asm("st X+, byte")


def _find_swaps(work: Work) -> None:
    """Replaces k by the decisions of all steps, and in the hardened ladder by their first shares."""
    asm, size = work.asm, scalar_bytes(work.swap)
    asm.label("find_swaps")
    asm.remark("k ^= k >> 1: step t swaps if bits t and t + 1 of k differ")
    work.point("X", "k", size)
    if work.swap.hardened:
        work.point("Z", "shares", size)
    asm("clc")
    for _ in work.each_byte(size):
        asm("ld byte, -X")
        asm("mov other, byte")
        asm("ror other")
        if work.swap.hardened:
            asm("ld share, -Z")
            asm("eor byte, share")
        asm("eor byte, other")
        asm("st X, byte")


def _set_pointers(work: Work) -> None:
    if work.swap.by_pointer:
        for offset, name in (POINTERS, "x2"), (POINTERS + 2, "x3"):
            work.point("Z", name)
            work.asm(f"std Y+{offset}, ZL")
            work.asm(f"std Y+{offset + 1}, ZH")


def _first_points(work: Work) -> None:
    asm = work.asm
    asm.label("first_points")
    work.assign("z2", 0)
    if work.swap.hardened:
        work.copy("z3", "scale")
        asm("andi byte, 0x3f", "from 2^253 to below 2^254, so never a multiple of p")
        asm("ori byte, 0x20")
        asm("st -X, byte")
        work.copy("x2", "z3")
        work.compute("x3 = x1 * z3")
    else:
        work.assign("x2", 1)
        work.copy("x3", "x1")
        work.assign("z3", 1)
    _set_pointers(work)


def _load_bit(work: Work, register: str, name: str) -> None:
    work.point("Z", name)
    work.asm("add ZL, index")
    work.asm("adc ZH, r1")
    work.asm(f"ld {register}, Z")
    work.asm(f"and {register}, probe")


def _call_swap(work: Work) -> None:
    if not work.swap.by_pointer:
        work.point("Z", "x2")
    work.asm(f"call {CSWAP}")


def _ladder(work: Work) -> None:
    """Bit 0 of k is 0, so the swap that ends the RFC's ladder never acts, and is left out."""
    asm, (index, bit) = work.asm, divmod(steps(work.swap) - 1, 8)
    asm(f"ldi index, {index}", "the byte and the bit of the first decision")
    asm(f"ldi probe, {1 << bit:#04x}")
    asm.label("ladder")
    asm(f"std Y+{INDEX}, index")
    asm(f"std Y+{PROBE}, probe")
    asm("clr r1")
    _load_bit(work, "choice", "k")
    if work.swap.hardened:
        work.point("X", "masks")
        asm("ld random, X+", "this also keeps the two shares from meeting on the bus")
        asm(f"std Y+{work.slot('masks')}, XL")
        asm(f"std Y+{work.slot('masks') + 1}, XH")
        _load_bit(work, "share", "shares")
    _call_swap(work)
    asm(f"call {_STEP}")
    asm(f"ldd index, Y+{INDEX}")
    asm(f"ldd probe, Y+{PROBE}")
    asm("bst probe, 0", "the probe wraps round into the byte below")
    asm("lsr probe")
    asm("bld probe, 7")
    asm("sbci index, 0")
    asm("brcc ladder")


def _to_affine(work: Work) -> None:
    work.asm.label("invert")
    work.asm.remark("1 / z2 = z2^(p - 2), and p - 2 = (2^250 - 1) * 2^5 + 11")
    work.copy("base", "z2")
    work.asm(f"call {_POWER}")
    work.compute("next = power * power")
    _square(work, 4)
    work.compute("next = next * eleventh")
    work.asm.label("encode")
    work.compute("x2 = x2 * next", "result = x2 mod p")


def _main(work: Work) -> None:
    asm, names = work.asm, arguments(work.swap)
    asm.save(CALL_SAVED)
    asm(f"movw YL, r{24 - 2 * names.index('work')}", "Y points to work throughout")
    for number, name in enumerate(names):
        asm(f"std Y+{work.slot(name)}, r{24 - 2 * number}", name)
        asm(f"std Y+{work.slot(name) + 1}, r{25 - 2 * number}")
    _decode(work)
    if work.swap.hardened:
        _blind_scalar(work)
    _find_swaps(work)
    _first_points(work)
    _ladder(work)
    _to_affine(work)
    asm("clr r1")
    asm.restore(CALL_SAVED)


def _swap_alone(work: Work) -> None:
    """The arguments are points, choice and work, and for the hardened swap also share and random."""
    asm, saved = work.asm, [28, 29]
    asm.save(saved)
    asm("movw YL, r20")
    if work.swap.by_pointer:
        for offset in POINTERS, POINTERS + 2:
            asm(f"std Y+{offset}, r24")
            asm(f"std Y+{offset + 1}, r25")
            asm(f"subi r24, lo8({-POINT})")
            asm(f"sbci r25, hi8({-POINT})")
    else:
        asm("movw ZL, r24")
    if work.swap.hardened:
        asm("mov share, r18")
        asm("mov random, r16")
    asm(f"call {CSWAP}")
    asm.restore(saved)


def source(swap: Swap) -> str:
    asm = Asm(f"X25519 (RFC 7748), with {swap.title}.")
    asm.registers(**REGISTERS, **fast_product.FACTOR, byte=18, other=19, index=18, probe=19)
    work = Work(asm, swap)
    with asm.function(X25519, f"void {X25519}({', '.join(arguments(swap))})"):
        _main(work)
        asm("ret")
    decision = "exactly one of choice and share is 0" if swap.hardened else "choice is not 0"
    with asm.function(CSWAP, f"Exchanges the points (x2, z2) and (x3, z3) if {decision}."):
        swap.write(asm)
        asm("ret")
    with asm.function(_STEP, "Adds the two points into (x3, z3), and doubles (x2, z2)."):
        for label, formulas in _STEP_FORMULAS.items():
            asm.label(label)
            work.compute(*formulas, swapped=True)
        asm("ret")
    with asm.function(_POWER, "power = base^(2^250 - 1), and eleventh = base^11."):
        _power(work)
        asm("ret")
    with asm.function(_SQUARINGS, "next = next^(2^count)"):
        _squarings(work)
        asm("ret")
    with asm.function(SWAP_ALONE, "The swap by itself, on two given points, with a coin for its decision."):
        _swap_alone(work)
        asm("ret")
    return asm.text()
