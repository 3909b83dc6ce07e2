"""Catalogue entries and references of the plain and Karatsuba products."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from montleak.errors import InputError
from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators import fast_product, karatsuba, rps, unrolled, word_scanning
from montleak.targets.avr.generators.words import WORD
from montleak.targets.landmarks import Landmarks, Product, Step
from montleak.targets.routine import Field, Routine, by_integers
from montleak.targets.variant import Blueprint, Parameters, Variant

_LEAST_FLASH_PER_PRODUCT = 8
"""The fewest bytes that an unrolled multiplier spends on a byte product: a `mul` and three additions."""

Writer = Callable[[Asm, Parameters], tuple[Routine, Step | None]]


def _fields(size: int, squaring: bool) -> tuple[Field, ...]:
    operands = [Field("a", size, "secret" if squaring else "public")]
    operands += [] if squaring else [Field("b", size, "secret")]
    return *operands, Field("result", 2 * size, "output")


def _plain(function: str, size: int, *more_args: int, squaring: bool = False) -> tuple[Routine, None]:
    def product(a: int, b: int | None = None) -> dict[str, int]:
        return {"result": a * (a if b is None else b)}

    args: tuple[str | int, ...] = ("result", "a", *([] if squaring else ["b"]), *more_args)
    return Routine(function, args, _fields(size, squaring), by_integers(product, result=2 * size)), None


def plain_blueprint(sources: dict[str, str], function: str, size: int) -> Blueprint:
    """For `function(result, a, b)`."""
    return Blueprint(sources, _plain(function, size)[0], Landmarks(intermediate=Product("a", "b")))


def cache_size(parameters: Parameters, sizes: range, unit: str) -> int:
    cache = parameters.options["cache"]
    if str(cache) not in map(str, sizes):
        raise InputError(
            f"--cache must be a whole number from {sizes[0]} to {sizes[-1]}, not {cache}. "
            f"On the {parameters.device.name} it counts {unit}."
        )
    return int(cache)


def _unrolled(write: Callable[..., None], asm: Asm, parameters: Parameters) -> tuple[Routine, None]:
    size, device = parameters.size, parameters.device
    if _LEAST_FLASH_PER_PRODUCT * size**2 > device.flash_bytes:
        raise InputError(
            f"Unrolled for {parameters.bits} bits, the code does not fit the {device.flash_bytes // 1024} "
            f"KiB of flash of the {device.name}. Choose fewer --bits, or a loop such as mul-rps."
        )
    write(asm, size)
    return _plain(unrolled.MULTIPLY, size)


def _operand_caching(asm: Asm, parameters: Parameters) -> tuple[Routine, None]:
    cache = cache_size(parameters, unrolled.CACHE_SIZES, "bytes")
    return _unrolled(partial(unrolled.operand_caching, e=cache), asm, parameters)


def _hybrid(asm: Asm, parameters: Parameters) -> tuple[Routine, None]:
    word_scanning.multiply(asm, "hybrid_multiply", word_scanning.HYBRID, parameters.size)
    return _plain("hybrid_multiply", parameters.size)


def _rps(asm: Asm, parameters: Parameters, *, squaring: bool) -> tuple[Routine, None]:
    (rps.square if squaring else rps.multiply)(asm)
    return _plain(
        rps.SQUARE if squaring else rps.MULTIPLY, parameters.size, parameters.size, squaring=squaring
    )


def _fast(asm: Asm, parameters: Parameters, *, squaring: bool) -> tuple[Routine, None]:
    size = parameters.size
    routine, _ = _plain(fast_product.write_entry(asm, size, squaring=squaring), size, squaring=squaring)
    if work := fast_product.work_bytes(size, squaring=squaring):
        routine = replace(routine, args=(*routine.args, "work"), scratch={"work": work})
    return routine, None


def _negation_alone(size: int) -> Routine:
    def negation(difference: int, coin: int) -> dict[str, int]:
        return {"result": (-difference if coin else difference) % (1 << 8 * size), "bit": coin}

    fields = (
        Field("difference", size, "secret"),
        Field("coin", 1, "secret", below=2, by_value=True),
        Field("result", size, "output", overwrites="difference"),
    )
    reference = by_integers(negation, result=size, bit=1)
    return Routine(karatsuba.NEGATE_ALONE, ("difference", "coin"), fields, reference, coin="coin")


def _karatsuba(asm: Asm, parameters: Parameters, *, squaring: bool, masked: bool) -> tuple[Routine, Step]:
    size = parameters.size
    low_bytes, high_bytes = (WORD * words for words in karatsuba.half_words(size))

    def negative(operand: int) -> int:
        high, low = divmod(operand, 1 << 8 * low_bytes)
        return int(high < low << 8 * (high_bytes - low_bytes))

    def product(a: int, b: int | None = None) -> dict[str, int]:
        """The product, and the secret bits: whether the secret's difference is negated, and whether D is."""
        if b is None:
            return {"result": a * a, "bit": negative(a)}
        return {"result": a * b, "bit": negative(b) | (negative(a) == negative(b)) << 8}

    karatsuba.write(asm, size, squaring=squaring, masked=masked)
    operation = Routine(
        karatsuba.SQUARE if squaring else karatsuba.MULTIPLY,
        ("result", "a", *([] if squaring else ["b"]), "work"),
        _fields(size, squaring),
        by_integers(product, result=2 * size, bit=1 if squaring else 2),
        scratch={"work": karatsuba.work_bytes(size)},
    )
    return operation, Step(karatsuba.NEGATE, "conditional negation", _negation_alone(high_bytes))


def _variant(name: str, summary: str, write: Writer, **options: int) -> Variant:
    def generate(parameters: Parameters) -> Blueprint:
        asm = Asm(f"{summary}.", parameters.device)
        operation, step = write(asm, parameters)
        product = Product("a", "b") if len(operation.inputs) == 2 else None
        return Blueprint({f"{name}.S": asm.text()}, operation, Landmarks(step, product))

    return Variant(name, summary, generate, default_modulus=None, options=options)


VARIANTS = [
    _variant(
        "mul-operand-scanning",
        "Product by unrolled operand scanning",
        partial(_unrolled, unrolled.operand_scanning),
    ),
    _variant(
        "mul-product-scanning",
        "Product by unrolled product scanning",
        partial(_unrolled, unrolled.product_scanning),
    ),
    _variant("mul-hybrid", "Product by looped hybrid scanning", _hybrid),
    _variant("mul-operand-caching", "Product by unrolled operand caching", _operand_caching, cache=10),
    _variant("mul-rps", "Product by looped reverse product scanning", partial(_rps, squaring=False)),
    _variant("sqr-rps", "Square by looped reverse product scanning", partial(_rps, squaring=True)),
    _variant("mul-fast", "Product by unrolled Karatsuba and cached rows", partial(_fast, squaring=False)),
    _variant("sqr-fast", "Square by unrolled Karatsuba and cached rows", partial(_fast, squaring=True)),
    *(
        _variant(
            f"karatsuba{'-sqr' if squaring else ''}-{how}",
            f"{'Square' if squaring else 'Product'} by subtractive Karatsuba over RPS, with a {how} negation",
            partial(_karatsuba, squaring=squaring, masked=how == "masked"),
        )
        for squaring in (False, True)
        for how in ("branching", "masked")
    ),
]
