"""ECDSA signing: r = x(nonce·G) mod n and s = (digest + r·key) / nonce mod n.

    void ecdsa_sign(r, s, digest, key, nonce [, scalar_blinder, scalar_mask, scale, blinder]);

The caller supplies the nonce, and must sign again with another if r or s is 0.
"""

from dataclasses import dataclass

from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators.ecdsa import double_add, ladder, modular
from montleak.targets.avr.generators.ecdsa.ladder import Scalar
from montleak.targets.avr.generators.ecdsa.loops import CURSOR, for_each_byte
from montleak.targets.avr.generators.ecdsa.modular import Field, Formulas
from montleak.targets.avr.generators.ecdsa.variables import Variables, point_to
from montleak.targets.avr.generators.words import pair
from montleak.targets.firmware.device import Device
from montleak.targets.weierstrass import Curve

SIGN, KEY_PRODUCT = "ecdsa_sign", "multiply_by_key"


@dataclass(frozen=True)
class Design:
    title: str
    curve: Curve
    field: Field
    order: Field
    scalar: Scalar | None
    """The ladder's. None for double and add."""

    @property
    def blinded(self) -> bool:
        return bool(self.scalar and self.scalar.blinded)

    @property
    def random_bytes(self) -> dict[str, int]:
        """The size of each random argument. `scale` and `blinder` are too short to reach their primes."""
        if not (self.scalar and self.blinded):
            return {}
        return {
            "scalar_blinder": self.scalar.blinder_bytes,
            "scalar_mask": self.scalar.size,
            "scale": self.field.size - 1,
            "blinder": self.field.size - 1,
        }

    @property
    def inputs(self) -> dict[str, int]:
        """The size of each argument after r and s."""
        return dict.fromkeys(("digest", "key", "nonce"), self.order.size) | self.random_bytes


def _declare_constants(variables: Variables, design: Design) -> None:
    curve, field, order = design.curve, design.field, design.order
    constants = {"field_one": (1, "1"), "generator_x": (curve.generator[0], "G's x")}
    constants |= (
        {"four_b": (4 * curve.b, "4 b")} if design.scalar else {"generator_y": (curve.generator[1], "G's y")}
    )
    for name, (value, about) in constants.items():
        variables.constant(field.size, name, field.montgomery(value), f"{about}, times R mod p")
    variables.constant(order.size, "order_r2", order.montgomery(order.montgomery(1)), "R^2 mod n")
    variables.constant(order.size, "zero", 0, "0")
    variables.constant(order.size, "one", 1, "A product by this takes a factor R off.")


def _load_arguments(asm: Asm, variables: Variables, design: Design) -> None:
    asm.label("load_arguments")
    asm("movw r_pointerL, r24")
    asm("movw s_pointerL, r22")
    for index, (name, size) in enumerate(design.inputs.items()):
        factor = name in ("scale", "blinder")
        padding = design.order.size - size if factor else 0
        variables.declare(size + padding, name)
        asm(f"movw ZL, r{20 - 2 * index}", name)
        point_to(asm, 26, name)
        with for_each_byte(asm, size):
            asm("ld r24, Z+")
            asm("st X+, r24")
        if factor:
            for _ in range(padding):
                asm("st X+, r1")
            asm(f"lds r24, {name}")
            asm("ori r24, 1", "never 0")
            asm(f"sts {name}, r24")


def _compute_r(asm: Asm, variables: Variables, design: Design) -> None:
    field, order = Formulas(asm, design.field, variables), Formulas(asm, design.order, variables)
    asm.label("compute_r")
    asm("call multiply_generator")
    field.invert("t1", "z")
    field("t2 = x * t1; r = t2 * one", "the affine x")
    for at in range(design.field.size, design.order.size):
        asm(f"sts r + {at}, r1", "n is longer than p")
    order("r = r + zero", "mod n")


def _compute_s(asm: Asm, variables: Variables, design: Design) -> None:
    compute = Formulas(asm, design.order, variables)
    asm.label("compute_s")
    if design.blinded:
        asm.remark("s = (b digest + (b r) key) / (b nonce), where b is the blinder over R")
        compute("t3 = blinder * r; t4 = blinder * digest; t5 = blinder * nonce")
    known, digest, nonce = ("t3", "t4", "t5") if design.blinded else ("r", "digest", "nonce")
    asm.remark(f"t1 = {known} * key")
    for register, name in (24, "t1"), (22, known), (20, "key"):
        point_to(asm, register, name)
    asm(f"rcall {KEY_PRODUCT}")
    compute(f"t2 = {digest} * one; t1 = t1 + t2", "the numerator over R")
    compute(f"t2 = {nonce} * order_r2")
    compute.invert("t3", "t2")
    compute("t2 = t3 * order_r2", "R^2 over the denominator")
    compute("s = t1 * t2")


def _write_sign(asm: Asm, variables: Variables, design: Design) -> None:
    asm.registers(**pair("r_pointer", 2), **pair("s_pointer", 4))
    with asm.function(SIGN, f"{SIGN}(r, s, {', '.join(design.inputs)})"):
        asm.save(CALL_SAVED)
        _load_arguments(asm, variables, design)
        _compute_r(asm, variables, design)
        _compute_s(asm, variables, design)
        asm.label("store_signature")
        for name in "r", "s":
            asm(f"movw XL, {name}_pointerL")
            point_to(asm, 30, name)
            asm("call order_copy")
        asm.restore(CALL_SAVED)
        asm("ret")
    with asm.function(KEY_PRODUCT, "The one product that takes the key. --window can name it."):
        asm("call order_multiply")
        asm("ret")


def sources(design: Design, device: Device) -> tuple[dict[str, str], int]:
    """The assembly files, and the bytes of SRAM that their variables take."""
    variables, curve = Variables(), design.curve
    _declare_constants(variables, design)
    asm = Asm(f"{design.title}, on {curve.name}.\nIn a formula, * is a Montgomery product.")
    _write_sign(asm, variables, design)
    asm.registers(**CURSOR)
    compute = Formulas(asm, design.field, variables)
    if design.scalar:
        ladder.write(asm, compute, variables, design.field, design.scalar)
    else:
        double_add.write(asm, compute, curve.n.bit_length())
    files = {"ecdsa.S": asm.text()}
    for field, letter in (design.field, "p"), (design.order, "n"):
        asm = Asm(f"Arithmetic modulo m = {letter} = {field.prime:#x}.", device)
        files[f"ecdsa-{field.name}.S"] = modular.source(asm, field, variables)
    return files | {"ecdsa-variables.S": variables.source()}, variables.total_bytes
