"""Joins a method of Montgomery multiplication and an ending into firmware.

    void montgomery_multiply(result, a, b, modulus [, work] [, the ending's buffer]);

`modulus` points to the word m0' = −1/M mod 2^32, followed by M. `a` and `b` may be the same buffer, and
`result` must overlap neither. Only a method that asks for `work` gets it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from montleak.targets import montgomery_reference as reference
from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators import endings
from montleak.targets.avr.generators.words import WORD, advance
from montleak.targets.firmware.device import Device
from montleak.targets.landmarks import Landmarks, Product, Step
from montleak.targets.routine import Field, Routine
from montleak.targets.variant import Blueprint, Parameters, Variant

PRODUCT, SUBTRACTION, SUBTRACTION_ALONE = "montgomery_multiply", "final_subtraction", "subtraction_entry"
_STACK_POINTER_PORT = 0x3D


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    write: Callable[[Asm, int], None]
    """`write(asm, size)` writes the code that leaves the unreduced product in `result`. `size` is in bytes.

    It finds the arguments in r25:r24 (result), r23:r22 (a), r21:r20 (b), r19:r18 (modulus) and r17:r16
    (work), and may change every register. It must end as `generators.endings` expects: X points to
    `result`, Z to M, and `carry` (r20) holds bit n.
    """
    work_bytes: Callable[[int], int] | None = None
    """The size of `work`, from the size of an operand."""
    write_helpers: Callable[[Asm, int], None] | None = None
    """Writes the functions that the method calls."""
    default_modulus: str = "auto"
    check: Callable[[Parameters], None] | None = None
    """Raises `InputError` for parameters that the method cannot take."""


@dataclass(frozen=True)
class Buffer:
    """Memory that an ending needs."""

    name: str
    size: Callable[[int], int]
    """Its size, from the size of an operand."""
    fresh: bool = False
    """It holds new random bytes in each call. Otherwise it is scratch space."""


@dataclass(frozen=True)
class Ending:
    name: str
    title: str
    write: Callable[[Asm, int], None] | None = None
    """`write(asm, size)` writes the body of `final_subtraction`. None if nothing is subtracted."""
    subtracts: reference.Decision | None = None
    buffer: Buffer | None = None
    extra_words: int = 0
    """By how many words the operands and the radix are longer than the modulus."""

    def operand_bytes(self, parameters: Parameters) -> int:
        return parameters.size + WORD * self.extra_words


def modulus_constant(modulus: int, size: int) -> bytes:
    """What the `modulus` argument points to."""
    inverse = reference.negated_inverse(modulus, 8 * WORD)
    return inverse.to_bytes(WORD, "little") + modulus.to_bytes(size, "little")


def _fetch_buffer_pointer(asm: Asm, register: int) -> None:
    """Reloads the ending's buffer pointer from the stack, where the prologue saved its registers."""
    depth = len(CALL_SAVED) - CALL_SAVED.index(register)
    asm(f"in YL, {_STACK_POINTER_PORT:#x}", "the last argument lies among the saved registers")
    asm(f"in YH, {_STACK_POINTER_PORT + 1:#x}")
    asm(f"ldd extraL, Y+{depth}")
    asm(f"ldd extraH, Y+{depth - 1}")


def _write_subtraction(asm: Asm, ending: Ending, size: int) -> None:
    assert ending.write
    asm.registers(**endings.REGISTERS)
    with asm.function(
        SUBTRACTION, f"Ends the product with {ending.title}.\nX points to z, Z to m, and carry is z[s]."
    ):
        ending.write(asm, size)
    with asm.function(SUBTRACTION_ALONE, f"Runs {SUBTRACTION} alone, on (z, modulus, carry)."):
        asm("movw XL, r24")
        asm("movw ZL, r22")
        advance(asm, "Z", WORD, "past m0'")
        asm(f"rjmp {SUBTRACTION}")


def product_source(method: Method, ending: Ending, size: int, device: Device | None = None) -> str:
    """The assembly file, for operands of `size` bytes. It does not depend on the modulus."""
    asm = Asm(f"Montgomery multiplication: {method.title},\nwith {ending.title}.", device)
    names = ["result", "a", "b", "modulus", *(["work"] if method.work_bytes else [])]
    names += [ending.buffer.name] if ending.buffer else []
    about = (
        f"{PRODUCT}({', '.join(names)})\n"
        f"result = a * b / 2^{8 * size} mod M, on s = {size // WORD} words of 32 bits.\n"
        "modulus points to m0' = -1/M mod 2^32, followed by M. result must not overlap a or b."
    )
    asm.registers(carry=endings.CARRY)
    with asm.function(PRODUCT, about):
        asm.save(CALL_SAVED)
        method.write(asm, size)
        asm("clr r1")
        if ending.buffer:
            asm.registers(**endings.REGISTERS)
            _fetch_buffer_pointer(asm, 26 - 2 * len(names))
        if ending.write:
            asm(f"rcall {SUBTRACTION}")
        asm.label("restore_registers")
        asm.restore(CALL_SAVED)
        asm("ret")
    if ending.write:
        _write_subtraction(asm, ending, size)
    if method.write_helpers:
        method.write_helpers(asm, size)
    return asm.text()


def blueprint(method: Method, ending: Ending, parameters: Parameters) -> Blueprint:
    if method.check:
        method.check(parameters)
    size = ending.operand_bytes(parameters)
    sources = {f"{method.name}-{ending.name}.S": product_source(method, ending, size, parameters.device)}
    return describe(sources, ending, parameters, method.work_bytes(size) if method.work_bytes else 0)


def describe(
    sources: dict[str, str], ending: Ending, parameters: Parameters, work_bytes: int = 0
) -> Blueprint:
    """What the sources compute and where their landmarks are, which is the same on every architecture."""
    modulus, size, buffer = parameters.modulus, ending.operand_bytes(parameters), ending.buffer
    constants = {"modulus": modulus_constant(modulus, size)}
    work = {"work": work_bytes} if work_bytes else {}
    last = [buffer.name] if buffer else []
    fresh = [Field(buffer.name, buffer.size(size), "fresh")] if buffer and buffer.fresh else []
    scratch = {buffer.name: buffer.size(size)} if buffer and not buffer.fresh else {}
    operation = Routine(
        PRODUCT,
        ("result", "a", "b", "modulus", *work, *last),
        (
            Field("a", size, "public", below=modulus),
            Field("b", size, "secret", below=modulus),
            *fresh,
            Field("result", size, "output"),
        ),
        reference.product_reference(modulus, 8 * size, ending.subtracts),
        constants,
        work | scratch,
    )
    step = None
    if ending.subtracts:
        # If the ending compares Z with M, keep the low bits below M, so that the coin alone decides.
        compares = ending.subtracts(modulus, modulus, 8 * size)
        alone = Routine(
            SUBTRACTION_ALONE,
            ("z", "modulus", "coin", *last),
            (
                Field("z", size, "secret", below=modulus if compares else None),
                Field("coin", 1, "secret", below=2, by_value=True),
                *fresh,
                Field("result", size, "output", overwrites="z"),
            ),
            reference.subtraction_reference(modulus, 8 * size, ending.subtracts),
            constants,
            scratch,
            coin="coin",
        )
        step = Step(SUBTRACTION, "final subtraction", alone)
    return Blueprint(sources, operation, Landmarks(step, Product("a", "b", modulus)), 8 * size)


def variant(method: Method, ending: Ending) -> Variant:
    return Variant(
        f"{method.name}-{ending.name}",
        f"Montgomery product by {method.title}, with {ending.title}",
        lambda parameters: blueprint(method, ending, parameters),
        method.default_modulus,
    )
