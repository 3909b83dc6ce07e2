"""The textbook's scalar multiplication: double and add, from the nonce's highest set bit down.

It leaks twice. The nonce's length and weight decide the time, and each set bit shows as an addition.
The point (x, y, z) has Jacobian coordinates, and stands for (x/z², y/z³).
"""

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.ecdsa.loops import next_bit, read_bit, start_at_top
from montleak.targets.avr.generators.ecdsa.modular import Formulas

STEP = "add_if_set"


def _write_doubling(asm: Asm, compute: Formulas) -> None:
    with asm.function("double_point", "(x, y, z) = 2 (x, y, z), on a curve with a = -3."):
        compute("t1 = z * z; t2 = x - t1; t1 = x + t1; t3 = t1 * t2; t1 = t3 + t3")
        compute("t1 = t1 + t3", "the slope m = 3 (x^2 - z^4)")
        compute("t2 = y + y; t3 = t2 * z")
        compute.copy("z", "t3")
        compute("t3 = t2 * y; t2 = x * t3; t2 = t2 + t2", "s = 4 x y^2")
        compute("x = t1 * t1; x = x - t2; x = x - t2", "m^2 - 2 s")
        compute("t2 = t2 - x; y = t1 * t2; t1 = t3 * t3; y = y - t1; y = y - t1", "m (s - x) - 8 y^4")
        asm("ret")


def _write_addition(asm: Asm, compute: Formulas) -> None:
    about = (
        "(x, y, z) += G if the nonce's bit is set.\n"
        "The nonce is below n, so the point is never G or -G here, on which this formula fails."
    )
    with asm.function(STEP, about):
        read_bit(asm)
        asm("brne add_generator", "a branch on the secret")
        asm("ret")
        asm.label("add_generator")
        compute("t1 = z * z; t2 = t1 * z; t3 = t1 * generator_x; t3 = t3 - x", "the run h")
        compute("t1 = t2 * generator_y; t1 = t1 - y", "the rise v")
        compute("t2 = z * t3")
        compute.copy("z", "t2")
        compute("t2 = t3 * t3; t4 = t2 * t3; t3 = t2 * x", "x h^2")
        compute("x = t1 * t1; x = x - t4; x = x - t3; x = x - t3", "v^2 - h^3 - 2 x h^2")
        compute("t2 = t4 * y; t3 = t3 - x; y = t1 * t3; y = y - t2", "v (t3 - x) - y h^3")
        asm("ret")


def write(asm: Asm, compute: Formulas, nonce_bits: int) -> None:
    """Writes `multiply_generator`."""
    with asm.function("multiply_generator", "x / z is the x coordinate of nonce * G."):
        compute.copy("x", "generator_x")
        compute.copy("y", "generator_y")
        compute.copy("z", "field_one")
        start_at_top(asm, "nonce", nonce_bits)
        asm.label("skip_leading_zeros")
        read_bit(asm)
        asm("brne next_nonce_bit", "a short nonce takes fewer rounds")
        next_bit(asm, "skip_leading_zeros")
        compute.copy("z", "zero")
        asm("ret", "the nonce is 0")
        asm.label("double_and_add")
        asm("rcall double_point")
        asm(f"rcall {STEP}")
        asm.label("next_nonce_bit")
        next_bit(asm, "double_and_add")
        compute("t1 = z * z")
        compute.copy("z", "t1")
        asm("ret")
    _write_doubling(asm, compute)
    _write_addition(asm, compute)
