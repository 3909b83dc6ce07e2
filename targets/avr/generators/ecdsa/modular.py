"""Constant-time arithmetic modulo a prime, and a writer of formulas that calls it.

ECDSA needs it twice: as `field_*` modulo p, and as `order_*` modulo n. Numbers are global variables, and
every result is below the prime.
"""

from collections.abc import Callable
from dataclasses import dataclass

from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators import endings
from montleak.targets.avr.generators.ecdsa.loops import CURSOR, for_each_bit, read_bit
from montleak.targets.avr.generators.ecdsa.variables import Variables, point_to
from montleak.targets.avr.generators.words import WORD, advance, pop_all, push_all
from montleak.targets.montgomery_reference import negated_inverse

_OPERATIONS = {"*": "multiply", "+": "add", "-": "subtract"}


@dataclass(frozen=True)
class Product:
    """A method of Montgomery multiplication. `catalogue.montgomery_blueprint.Method` explains the parts."""

    write: Callable[[Asm, int], None]
    work_bytes: Callable[[int], int] | None = None
    write_helpers: Callable[[Asm, int], None] | None = None


@dataclass(frozen=True)
class Field:
    """The numbers modulo `prime`. Its functions and variables start with `name`."""

    name: str
    prime: int
    product: Product

    @property
    def size(self) -> int:
        """The bytes of a number: whole words, as the products need."""
        return -(-self.prime.bit_length() // (8 * WORD)) * WORD

    def montgomery(self, value: int) -> int:
        """value · R, where the radix R is 256^size."""
        return (value << 8 * self.size) % self.prime


class Formulas:
    """Writes the calls for statements such as `t1 = x * z`, with +, - or a Montgomery product."""

    def __init__(self, asm: Asm, field: Field, variables: Variables) -> None:
        self._asm, self._field, self._variables = asm, field, variables

    def __call__(self, statements: str, note: str = "") -> None:
        """Semicolons part the statements. `note` says what they come to."""
        asm = self._asm
        for statement in statements.split(";"):
            result, _, a, sign, b = statement.split()
            assert sign != "*" or result not in (a, b), "a product must not overwrite its operand"
            self._variables.declare(self._field.size, result)
            last = statement == statements.rpartition(";")[2]
            asm.remark(f"{statement.strip():<26} {note if last else ''}".rstrip())
            for register, name in (24, result), (22, a), (20, b):
                point_to(asm, register, name)
            asm(f"call {self._field.name}_{_OPERATIONS[sign]}")

    def copy(self, result: str, source: str) -> None:
        self._variables.declare(self._field.size, result)
        self._asm.remark(f"{result} = {source}")
        point_to(self._asm, 26, result)
        point_to(self._asm, 30, source)
        self._asm(f"call {self._field.name}_copy")

    def invert(self, result: str, source: str) -> None:
        """From source·R to R/source. It takes 0 to 0."""
        self.copy("power_base", source)
        self._asm(f"call {self._field.name}_invert")
        self.copy(result, "power")


def _each_word(asm: Asm, size: int, *instructions: str) -> None:
    asm("clc")
    with endings.for_each_word(asm, size):
        for instruction in instructions * WORD:
            asm(instruction)


def _write_reduction(asm: Asm, field: Field) -> None:
    name, size = field.name, field.size
    with asm.function(f"{name}_reduce", "z = z mod m, for z < 2m. X points to z, and carry is its top bit."):
        point_to(asm, 30, f"{name}_modulus + {WORD}")
        _each_word(asm, size, "ld z_i, X", "ld m_i, Z+", "sbc z_i, m_i", "st X+, z_i")
        asm("sbc carry, r1", "0xff if z - m is negative, else 0")
        asm.label(f"{name}_add_back")
        advance(asm, "X", -size)
        point_to(asm, 30, f"{name}_modulus + {WORD}")
        _each_word(asm, size, "ld z_i, X", "ld m_i, Z+", "and m_i, carry", "adc z_i, m_i", "st X+, z_i")
        asm("ret")


def _write_sums(asm: Asm, field: Field) -> None:
    for sign, mnemonic in ("+", "adc"), ("-", "sbc"):
        function = f"{field.name}_{_OPERATIONS[sign]}"
        with asm.function(function, f"{function}(result, a, b): result = a {sign} b mod m."):
            push_all(asm, ["YL", "YH"])
            asm("movw XL, r24")
            asm("movw YL, r22")
            asm("movw ZL, r20")
            _each_word(asm, field.size, "ld z_i, Y+", "ld m_i, Z+", f"{mnemonic} z_i, m_i", "st X+, z_i")
            pop_all(asm, ["YL", "YH"])
            if sign == "+":
                asm("clr carry")
                asm("rol carry")
                advance(asm, "X", -field.size)
                asm(f"rjmp {field.name}_reduce")
            else:
                asm("sbc carry, carry", "0xff if that is negative")
                asm(f"rjmp {field.name}_add_back")


def _write_product(asm: Asm, field: Field, variables: Variables) -> None:
    name, product = field.name, field.product
    about = (
        f"{name}_multiply(result, a, b): result = a * b / R mod m, with R = 2^{8 * field.size}.\n"
        "One of a and b must be below m, and result must overlap neither."
    )
    with asm.function(f"{name}_multiply", about):
        asm.save(CALL_SAVED)
        point_to(asm, 18, f"{name}_modulus")
        if product.work_bytes:
            variables.declare(product.work_bytes(field.size), "product_work")
            point_to(asm, 16, "product_work")
        product.write(asm, field.size)
        asm("clr r1")
        asm.label("restore_registers")
        asm.restore(CALL_SAVED)
        asm(f"call {name}_reduce")
        asm("ret")
    if product.write_helpers:
        product.write_helpers(asm, field.size)


def _write_inversion(asm: Asm, field: Field, variables: Variables) -> None:
    name, compute = field.name, Formulas(asm, field, variables)
    variables.constant(field.size, f"{name}_exponent", field.prime - 2, "m - 2")
    asm.registers(**CURSOR)
    with asm.function(
        f"{name}_invert", "power = power_base^(m - 2), its inverse by Fermat's little theorem."
    ):
        asm.save(CURSOR.values())
        compute.copy("power", "power_base")
        with for_each_bit(asm, "exponent_bit", f"{name}_exponent", field.prime.bit_length() - 1):
            compute("square = power * power")
            read_bit(asm)
            asm("breq 2f", "the exponent is public")
            compute("power = square * power_base")
            asm("rjmp 3f")
            asm.label("2")
            compute.copy("power", "square")
            asm.label("3")
        asm.restore(CURSOR.values())
        asm("ret")


def source(asm: Asm, field: Field, variables: Variables) -> str:
    name, size = field.name, field.size
    modulus = field.prime << 8 * WORD | negated_inverse(field.prime, 8 * WORD)
    variables.constant(WORD + size, f"{name}_modulus", modulus, "-1/m mod 2^32, and then m")
    asm.registers(**endings.REGISTERS)
    with asm.function(f"{name}_copy", "Copies the number at Z to X."):
        _each_word(asm, size, "ld z_i, Z+", "st X+, z_i")
        asm("ret")
    _write_reduction(asm, field)
    _write_sums(asm, field)
    _write_inversion(asm, field, variables)
    _write_product(asm, field, variables)
    return asm.text()
