"""The figures that the papers give for the methods in the catalogue. A `Figure` is for the ATmega128."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from montleak.targets.catalogue.variants import VARIANTS

Counted = Literal["call", "body"]
"""`call` is the whole routine through `ret`. `body` leaves out saving and restoring registers, and `ret`."""

LIU_GROSSSCHAEDL = "Liu and Großschädl"
SEO = "Seo et al."
LIU_SEO = "Liu, Seo, Großschädl and Kim"
HUTTER_WENGER = "Hutter and Wenger"
HUTTER_SCHWABE = "Hutter and Schwabe"


@dataclass(frozen=True)
class Figure:
    variant: str
    bits: int
    cycles: int
    counted: Counted
    paper: str
    code_bytes: int | None = None
    options: Mapping[str, int] = field(default_factory=dict)
    """Those of the variant's own options that differ from their defaults."""


def _series(
    variant: str,
    paper: str,
    counted: Counted,
    sizes: tuple[int, ...],
    *cycles: int,
    code: int | tuple[int, ...] | None = None,
    **options: int,
) -> list[Figure]:
    code_bytes = code if isinstance(code, tuple) else (code,) * len(sizes)
    rows = zip(sizes, cycles, code_bytes, strict=True)
    return [Figure(variant, bits, count, counted, paper, size, options) for bits, count, size in rows]


_CURVES = (160, 192, 224, 256)
_LOOPS = (*_CURVES, 384, 512)
_UNROLLED = (160, 192, 256, 512)


def _montgomery(variant: str, *cycles: int) -> list[Figure]:
    return _series(variant, LIU_GROSSSCHAEDL, "call", (*_CURVES, 512, 768, 1024), *cycles)


def _unrolled(
    variant: str, *cycles: int, code: tuple[int, ...] | None = None, **options: int
) -> list[Figure]:
    return _series(variant, HUTTER_WENGER, "body", _UNROLLED[: len(cycles)], *cycles, code=code, **options)


FIGURES = (
    *_montgomery("hfips-masked", 6080, 8539, 11420, 14723, 56339, 124964, 220596),
    *_montgomery("hsps-masked", 6648, 9171, 12110, 15465, 57281, 125722, 221044),
    *_montgomery("hcios-masked", 7140, 9983, 13310, 17121, 65033, 143922, 253787),
    *_montgomery("hsos-masked", 7921, 10956, 14500, 18553, 69301, 152626, 268788),
    *_montgomery("hcihs-masked", 8127, 11385, 15197, 19563, 74435, 164764, 290549),
    *_montgomery("hfios-masked", 8216, 11660, 15716, 20384, 79760, 178315, 316018),
    *_series("opf-cioc-masked", SEO, "body", _CURVES, 3116, 4288, 5650, 7258),
    *_series("opf-cicoc-masked", SEO, "body", _CURVES, 3116, 4288, 5668, 7250),
    *_unrolled("mul-operand-scanning", 5427, 7759, 13671, 53959),
    *_unrolled("mul-product-scanning", 3957, 5613, 9789, 38013),
    # Every code size here is from table 2 of Liu, Seo, Großschädl and Kim.
    *_unrolled("mul-operand-caching", 2395, 3469, 6123, 24317, code=(3778, 5436, 9558, 37884)),
    *_unrolled("mul-operand-caching", 2513, 3577, 6339, cache=8),
    *_unrolled("mul-operand-caching", 2965, 4255, 7531, cache=4),
    *_unrolled("mul-operand-caching", 3915, 5611, 9915, cache=2),
    *_series("mul-hybrid", LIU_GROSSSCHAEDL, "body", _LOOPS[:1], 2778, code=940),
    *_series("mul-hybrid", LIU_SEO, "body", _LOOPS[1:], 4004, 5398, 7000, 15488, 27304, code=940),
    *_series("mul-rps", LIU_SEO, "body", _LOOPS, 2690, 3831, 5170, 6707, 14835, 26131, code=918),
    *_series("sqr-rps", LIU_SEO, "body", _LOOPS, 1795, 2457, 3218, 4078, 8508, 14522, code=844),
    Figure("karatsuba-masked", 1024, 85000, "call", LIU_SEO),
    Figure("karatsuba-sqr-masked", 1024, 48000, "call", LIU_SEO),
    # Their version without a branch, as Liu, Seo, Großschädl and Kim tabulate it.
    Figure("mul-fast", 256, 4961, "body", HUTTER_SCHWABE),
)

RECORD = "hfips-masked"
"""The fastest published Montgomery product for a general modulus. It is the baseline of `RADIX_OVERHEADS`."""

RADIX_OVERHEADS = {
    "hfips-hachez": {512: 10.9, 768: 7.3, 1024: 5.5, 2048: 2.7},
    "hfips-walter": {512: 24.0, 768: 15.9, 1024: 11.9, 2048: 5.9},
}
"""Hachez and Quisquater's predicted cost over a product with a final subtraction, in per cent, by bits."""


def published_figure(
    variant: str, bits: int, options: Mapping[str, int | str] | None = None
) -> Figure | None:
    """The paper's figure for a target, if there is one. `options` may include defaults."""
    defaults = VARIANTS[variant].options if variant in VARIANTS else {}
    chosen = {name: value for name, value in (options or {}).items() if value != defaults.get(name)}
    return next((f for f in FIGURES if (f.variant, f.bits, f.options) == (variant, bits, chosen)), None)


ARM7_PRODUCTS: dict[str, dict[int, int | None]] = {
    "mul-operand-scanning": {160: 493, 192: 699, 256: 1219},
    "mul-product-scanning": {160: 357, 192: 506, 256: 882},
    "mul-hybrid": {160: None, 192: 424, 256: 726},
    "mul-operand-caching": {160: 281, 192: 392, 256: 700},
}
"""Hutter and Wenger's Table 7, by bits. It charges a `umull` 4 cycles."""


def with_full_words(cycles: int, bits: int) -> int:
    """Corrects such a count: a `umull` takes 6 cycles unless the top byte of its last operand is zero."""
    return cycles + 2 * (bits // 32) ** 2


ARM7_RADIX_OVERHEADS = {
    "hachez": {512: (8.5, 6.3), 768: (5.6, 4.3), 1024: (4.2, 3.3), 2048: (2.1, 1.6)},
    "walter": {512: (17.7, 17.6), 768: (11.7, 11.9), 1024: (8.8, 9.0), 2048: (4.4, 4.5)},
}
"""Hachez and Quisquater's costs on an ARM7M in per cent, by ending and bits: as predicted for a product
(Table 2), and as measured for an exponentiation (Table 3)."""
