"""Scalar multiplication by Montgomery's ladder, on x coordinates alone (Brier and Joye, PKC 2002).

The points R0 = (x : z) and R1 = (x1 : z1) always differ by G. The formulas hold for every such pair, the
point at infinity included, so no scalar is a special case. No branch and no address depends on the scalar.
"""

from dataclasses import dataclass

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.ecdsa.loops import CURSOR, for_each_bit, for_each_byte, start_at_top
from montleak.targets.avr.generators.ecdsa.modular import Field, Formulas
from montleak.targets.avr.generators.ecdsa.variables import Variables, point_to
from montleak.targets.avr.generators.words import WORD

STEP, SWAP, SWAP_ALONE = "ladder_step", "swap_points", "swap_entry"
COORDINATES = ("x", "z", "x1", "z1")
_REGISTERS = {"first": 18, "second": 19, "difference": 20, "mask": 21, "factor": 22, "high": 23}


@dataclass(frozen=True)
class Scalar:
    """What the ladder multiplies by: the nonce plus a multiple of the order n, which gives the same point.

    Unless it is `blinded`, the multiple is n or 2n, whichever makes the sum one bit longer than n.
    """

    order: Field
    blinded: bool

    @property
    def blinder_bytes(self) -> int:
        """The top half of n is mostly runs of 0 or 1, so a shorter blinder leaves nonce bits bare."""
        return self.order.prime.bit_length() // 16 + 2

    @property
    def bits(self) -> int:
        return self.order.prime.bit_length() + (8 * self.blinder_bytes if self.blinded else 1)

    @property
    def size(self) -> int:
        return self.order.size + (self.blinder_bytes if self.blinded else 1)

    def shares(self, nonce: int, scalar_blinder: int = 0, scalar_mask: int = 0) -> list[int]:
        """The numbers on whose bits the ladder swaps. Their XOR is the scalar."""
        n = self.order.prime
        if self.blinded:
            mask = scalar_mask % (1 << self.bits)
            return [(nonce + scalar_blinder * n) ^ mask, mask]
        return [nonce + n if (nonce + n).bit_length() == self.bits else nonce + 2 * n]


def _write_row(asm: Asm, scalar: Scalar) -> None:
    with asm.function("add_order", "Adds factor * n to the bytes at X."):
        point_to(asm, 30, f"order_modulus + {WORD}")
        asm("clr high")
        asm("clr difference", "stands for 0 while mul uses r1")
        with for_each_byte(asm, scalar.order.size):
            asm("ld second, Z+")
            asm("mul second, factor")
            asm("ld first, X")
            for term in "high", "first":
                asm(f"add r0, {term}")
                asm("adc r1, difference")
            asm("st X+, r0")
            asm("mov high, r1")
        asm("clr r1")
        asm("ld first, X")
        asm("add first, high")
        asm("st X, first")
        asm("ret")


def _fix_length(asm: Asm, scalar: Scalar) -> None:
    asm.label("fix_length")
    asm("ldi factor, 1", "scalar += n")
    point_to(asm, 26, "scalar")
    asm("rcall add_order")
    top_byte, top_bit = divmod(scalar.bits - 1, 8)
    asm(f"lds first, scalar + {top_byte}")
    asm("com first")
    asm(f"bst first, {top_bit}")
    asm("bld factor, 0", "and once more if its top bit is still clear")
    point_to(asm, 26, "scalar")
    asm("rcall add_order")


def _blind(asm: Asm, scalar: Scalar) -> None:
    asm.label("blind_scalar")
    for at in range(scalar.blinder_bytes):
        asm(f"lds factor, scalar_blinder + {at}", "" if at else "scalar += scalar_blinder * n")
        point_to(asm, 26, f"scalar + {at}")
        asm("rcall add_order")
    asm.label("share_scalar")
    point_to(asm, 26, "scalar")
    point_to(asm, 30, "scalar_mask")
    with for_each_byte(asm, scalar.size):
        asm("ld first, X")
        asm("ld second, Z+")
        asm("eor first, second")
        asm("st X+, first", "from here on the scalar is scalar ^ scalar_mask")


def _write_masked_swap(asm: Asm, size: int) -> None:
    with asm.function("conditional_swap", "Swaps R0 and R1 if the byte at Z has the probe's bit set."):
        asm("ld mask, Z")
        asm("and mask, probe")
        asm("neg mask")
        asm("sbc mask, mask", "0xff if it is set, else 0")
        for ours, theirs in ("x", "x1"), ("z", "z1"):
            point_to(asm, 26, ours)
            point_to(asm, 30, theirs)
            with for_each_byte(asm, size):
                asm("ld first, X")
                asm("ld second, Z")
                asm("mov difference, first")
                asm("eor difference, second")
                asm("and difference, mask")
                asm("eor first, difference")
                asm("eor second, difference")
                asm("st X+, first")
                asm("st Z+, second")
        asm("sub mask, mask", "the next mask must not meet this one, here or in the carry")
        asm("ret")


def _write_swaps(asm: Asm, scalar: Scalar) -> None:
    with asm.function(SWAP, "Swaps R0 and R1 if the scalar's bit under the cursor is set."):
        asm("movw ZL, cursorL")
        asm("rcall conditional_swap")
        if scalar.blinded:
            asm("movw ZL, cursorL", "and again, by the bit's other share")
            asm("subi ZL, lo8(scalar)")
            asm("sbci ZH, hi8(scalar)")
            asm("subi ZL, lo8(-(scalar_mask))")
            asm("sbci ZH, hi8(-(scalar_mask))")
            asm("rcall conditional_swap")
        asm("ret")
    with asm.function(SWAP_ALONE, f"Runs {SWAP} alone, on the scalar's lowest bit."):
        asm.save(CURSOR.values())
        start_at_top(asm, "scalar", 1)
        asm(f"rcall {SWAP}")
        asm.restore(CURSOR.values())
        asm("ret")


def _write_step(asm: Asm, compute: Formulas) -> None:
    about = "(R0, R1) becomes (2 R0, R0 + R1) if the scalar's bit is clear, and else (R0 + R1, 2 R1)."
    with asm.function(STEP, about):
        asm(f"rcall {SWAP}")
        asm.label("add_points")
        compute("t1 = x * z1; t2 = x1 * z; t3 = x * x1; t4 = z * z1")
        compute("t5 = t1 + t2; t1 = t1 - t2; z1 = t1 * t1", "(x z1 - x1 z)^2")
        compute("t3 = t3 - t4; t3 = t3 - t4; t3 = t3 - t4; t1 = t5 * t3")
        compute("t1 = t1 + t1", "2 (x z1 + x1 z) (x x1 - 3 z z1)")
        compute("t2 = t4 * t4; t3 = four_b * t2; t1 = t1 + t3", "plus 4 b (z z1)^2")
        compute("t2 = generator_x * z1; x1 = t1 - t2", "less G's x times the new z1")
        asm.label("double_point")
        compute("t1 = x * x; t2 = z * z; t3 = x * z; t4 = t2 + t2; t4 = t4 + t2")
        compute("t5 = t1 + t4; t1 = t1 - t4; t4 = four_b * t2")
        compute("x = t5 * t5; t5 = t4 * t3; x = x - t5; x = x - t5", "(x^2 + 3 z^2)^2 - 8 b x z^3")
        compute("t5 = t3 * t1; t5 = t5 + t5; t5 = t5 + t5; t1 = t4 * t2")
        compute("z = t5 + t1", "4 x z (x^2 - 3 z^2) + 4 b z^4")
        asm.label("swap_back")
        asm(f"rcall {SWAP}")
        asm("ret")


def write(asm: Asm, compute: Formulas, variables: Variables, field: Field, scalar: Scalar) -> None:
    """Writes `multiply_generator`. If the scalar is blinded, `scale` randomises the coordinates too."""
    variables.declare(scalar.size, "scalar")
    asm.registers(**_REGISTERS)
    with asm.function("multiply_generator", "x / z is the x coordinate of nonce * G."):
        asm.remark("scalar = nonce")
        point_to(asm, 26, "scalar")
        point_to(asm, 30, "nonce")
        asm("call order_copy")
        with for_each_byte(asm, scalar.size - scalar.order.size):
            asm("st X+, r1")
        (_blind if scalar.blinded else _fix_length)(asm, scalar)
        asm.label("start_ladder")
        scale = "scale" if scalar.blinded else "field_one"
        asm.remark("R0 is the point at infinity, and R1 is G")
        compute.copy("x", scale)
        compute.copy("z", "zero")
        compute(f"x1 = generator_x * {scale}")
        compute.copy("z1", scale)
        with for_each_bit(asm, "each_bit", "scalar", scalar.bits):
            asm(f"rcall {STEP}")
        asm("ret")
    _write_step(asm, compute)
    _write_swaps(asm, scalar)
    _write_masked_swap(asm, field.size)
    _write_row(asm, scalar)
