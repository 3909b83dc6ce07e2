"""Catalogue entries of the exponentiations: the HFIPS product under every schedule.

Base blinding is Kocher's: the device multiplies the base by a fresh `blinder` r, and the power by the
`unblinder` r^−exponent, a pair that comes with the key. Exponent blinding is Euclidean splitting by a fresh
`divisor`, which needs no group order and so suits every modulus.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import gcd

import numpy as np
from numpy.typing import NDArray

from montleak.targets.avr.generators import exponentiation as avr
from montleak.targets.avr.generators import hfips
from montleak.targets.avr.generators.words import WORD
from montleak.targets.catalogue import montgomery_blueprint
from montleak.targets.catalogue.montgomery import ENDINGS, HFIPS, LARGER_RADICES
from montleak.targets.catalogue.montgomery_blueprint import Ending
from montleak.targets.generators.exponentiation import DIGIT_LABELS, EXPONENTIATE, Layout
from montleak.targets.landmarks import Executed, Exponentiation, Landmarks, SavedCycles
from montleak.targets.montgomery_reference import Arithmetic
from montleak.targets.routine import Field, Routine, Rows, by_integers, to_ints, to_rows
from montleak.targets.schedule import SCHEDULES, Schedule
from montleak.targets.variant import Blueprint, Parameters, Variant

POWER_ENDINGS = [each for each in (*ENDINGS, *LARGER_RADICES) if not (each.buffer and each.buffer.fresh)]
_WINDOW = "0:50000"
"""The cycles that t-tests cover by default. At 256 bits they reach through the first exponent bit or two."""
_OPTIONS: dict[str, int | str] = {"schedule": SCHEDULES[0], "blind": "none", "exponent_bits": 64}


def _blinding_pair(modulus: int, size: int) -> list[Field]:
    def blinder(inputs: Rows) -> NDArray[np.uint8]:
        """Counts up from each drawn number to one that is invertible mod M. It stops by M − 1."""
        drawn = to_ints(inputs["blinder"])
        return to_rows((next(r for r in count(each) if gcd(r, modulus) == 1) for each in drawn), size)

    def unblinder(inputs: Rows) -> NDArray[np.uint8]:
        pairs = zip(to_ints(inputs["blinder"]), to_ints(inputs["exponent"]), strict=True)
        return to_rows((pow(r, -exponent, modulus) for r, exponent in pairs), size)

    return [Field(each.__name__, size, "fresh", modulus, derived=each) for each in (blinder, unblinder)]


@dataclass(frozen=True)
class Generators:
    """What an architecture supplies."""

    product: Callable[[Ending, Parameters], Blueprint]
    source: Callable[[Layout], str]
    pointer_bytes: int
    alignment: int
    operand_cycles: Callable[[Sequence[Executed]], NDArray[np.intp]]
    saved_cycles: SavedCycles | None = None


def _blueprint(generators: Generators, ending: Ending, parameters: Parameters) -> Blueprint:
    schedule = Schedule.from_options(parameters.options, parameters.bits)
    product = generators.product(ending, parameters)
    modulus, plain, size = parameters.modulus, parameters.size, ending.operand_bytes(parameters)
    scratch = ending.buffer.size(size) if ending.buffer else 0
    layout = Layout(
        schedule,
        product.operation.function,
        plain,
        size,
        scratch,
        generators.pointer_bytes,
        generators.alignment,
    )
    fields = [
        Field("base", plain, "public", below=modulus),
        Field("exponent", schedule.exponent_bytes, "secret", below=1 << schedule.exponent_bits),
        *(_blinding_pair(modulus, plain) if schedule.blind_base else []),
    ]
    if schedule.blind_exponent:
        fields.append(Field("divisor", layout.divisor_bytes, "fresh", below=1 << schedule.divisor_bits))
    radix = to_rows((pow(256, size * power, modulus) for power in (2 + schedule.blind_base, 1)), size)
    operation = Routine(
        EXPONENTIATE,
        tuple(layout.arguments),
        (*fields, Field("result", plain, "output")),
        by_integers(lambda base, exponent, **_: {"result": pow(base, exponent, modulus)}, result=plain),
        {**product.operation.constants, "radix": radix.tobytes()},
        {"work": layout.work_bytes},
    )
    sources = {f"exp-{schedule.name}.S": generators.source(layout), **product.sources}
    arithmetic = Arithmetic(modulus, size, ending.subtracts)
    products = Exponentiation(
        product.operation.function,
        schedule,
        arithmetic,
        WORD,
        generators.operand_cycles,
        DIGIT_LABELS[schedule.name],
        generators.saved_cycles,
    )
    landmarks = Landmarks(product.landmarks.step, products)
    return Blueprint(sources, operation, landmarks, product.radix_bits, _WINDOW)


def variant(generators: Generators, ending: Ending) -> Variant:
    summary = f"Modular exponentiation by HFIPS products, with {ending.title}"
    return Variant(f"exp-{ending.name}", summary, partial(_blueprint, generators, ending), options=_OPTIONS)


_AVR = Generators(
    partial(montgomery_blueprint.blueprint, HFIPS),
    avr.source,
    avr.POINTER_BYTES,
    avr.ALIGNMENT,
    hfips.operand_cycles,
)
VARIANTS = [variant(_AVR, ending) for ending in POWER_ENDINGS]
