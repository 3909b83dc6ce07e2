"""Catalogue entries of ECDSA signing. All three share their field arithmetic, which is constant-time."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from montleak.targets.avr.generators import fast, hfips, opf
from montleak.targets.avr.generators.ecdsa import double_add, ladder, modular, signing
from montleak.targets.avr.generators.ecdsa.signing import KEY_PRODUCT, SIGN, Design
from montleak.targets.landmarks import Landmarks, Signature, Step
from montleak.targets.routine import BIT, Field, Routine, Rows, by_integers, to_ints, to_rows
from montleak.targets.variant import Blueprint, Parameters, Variant
from montleak.targets.weierstrass import OPF160, P256, Curve, find_curve

_TITLES = {
    "textbook": "ECDSA signing by double and add, from the nonce's highest set bit",
    "ladder": "ECDSA signing by a constant-time ladder with a masked swap",
    "hardened": "ECDSA signing by a ladder, with blinding throughout and each swap in two shares",
}
_FAST = modular.Product(fast.multiply, fast.work_bytes, fast.write_helpers)
_OPF = modular.Product(opf.multiplier(opf.consecutive_rows), opf.work_bytes)
_WINDOW = "0:50000"
"""The cycles that t-tests cover by default. They take in the key, the nonce and the start of the loop."""


def _design(kind: str, curve: Curve) -> Design:
    field = modular.Field("field", curve.p, _OPF if curve is OPF160 else _FAST)
    order = modular.Field("order", curve.n, modular.Product(hfips.multiply))
    scalar = None if kind == "textbook" else ladder.Scalar(order, blinded=kind == "hardened")
    return Design(_TITLES[kind], curve, field, order, scalar)


def _operation(design: Design) -> Routine:
    curve, size, coordinate = design.curve, design.order.size, design.field.size

    def public_key(inputs: Rows) -> NDArray[np.uint8]:
        points = (curve.times_generator(key) or (0, 0) for key in to_ints(inputs["key"]))
        return to_rows((x | y << 8 * coordinate for x, y in points), 2 * coordinate)

    def sign(digest: int, key: int, nonce: int, **_: int) -> dict[str, int]:
        return dict(zip("rs", curve.sign(digest, key, nonce), strict=True))

    fields = (
        Field("digest", size, "public", below=1 << curve.n.bit_length()),
        Field("key", size, "secret", below=curve.n),
        Field("nonce", size, "secret", below=curve.n, ephemeral=True),
        *(Field(name, count, "fresh") for name, count in design.random_bytes.items()),
        Field("public_key", 2 * coordinate, "public", derived=public_key),
        Field("r", size, "output"),
        Field("s", size, "output"),
    )
    return Routine(SIGN, ("r", "s", *design.inputs), fields, by_integers(sign, r=size, s=size))


def _landmark(design: Design) -> Signature:
    size, n, scalar = design.order.size, design.curve.n, design.scalar

    def shares(inputs: Rows) -> list[list[int]]:
        names = [name for name in ("nonce", "scalar_blinder", "scalar_mask") if name in inputs]
        rows = zip(*(to_ints(inputs[name]) for name in names), strict=True)
        return [scalar.shares(*row) if scalar else list(row) for row in rows]

    # The product borrows the buffers of the operation's fields.
    key_product = Routine(
        KEY_PRODUCT,
        ("digest", "r", "key"),
        (Field("r", size, "public", n), Field("key", size, "secret", n), Field("digest", size, "output")),
        by_integers(lambda r, key: {"digest": r * key * pow(256, -size, n) % n}, digest=size),
    )
    step = ladder.STEP if scalar else double_add.STEP
    return Signature(design.curve, step, scalar.bits if scalar else None, shares, key_product)


def _swap(design: Design) -> Step | None:
    """The ladder's swap, which `bit-tvla` and `bivariate` run alone."""
    if not design.scalar:
        return None
    size, names = design.field.size, ladder.COORDINATES
    fields = [Field(name, size, "secret", design.curve.p, variable=name) for name in names]
    if design.blinded:
        # The firmware gets only the coin's two shares.
        fields += [
            Field("coin", 1, "fresh", below=2),
            Field("mask", 1, "fresh", variable="scalar_mask"),
            Field("share", 1, "secret", variable="scalar", derived=lambda rows: rows["coin"] ^ rows["mask"]),
        ]
    else:
        fields.append(Field("coin", 1, "secret", below=2, variable="scalar"))
    fields += [Field(f"new_{name}", size, "output", overwrites=name) for name in names]

    def swapped(inputs: Rows) -> Rows:
        coin, pairs = inputs["coin"], zip(names, names[2:] + names[:2], strict=True)
        return {BIT: coin} | {
            f"new_{own}": np.where(coin, inputs[other], inputs[own]) for own, other in pairs
        }

    alone = Routine(ladder.SWAP_ALONE, (), tuple(fields), swapped, coin="coin")
    return Step(ladder.SWAP, "ladder's swap", alone)


def _blueprint(kind: str, parameters: Parameters) -> Blueprint:
    design = _design(kind, find_curve(parameters.options["curve"]))
    sources, variable_bytes = signing.sources(design, parameters.device)
    landmarks = Landmarks(_swap(design), _landmark(design))
    return Blueprint(sources, _operation(design), landmarks, window=_WINDOW, variable_bytes=variable_bytes)


VARIANTS = [
    Variant(
        f"ecdsa-{kind}",
        title,
        partial(_blueprint, kind),
        options={"curve": P256.name},
        own_modulus=lambda options: find_curve(options["curve"]).p,
    )
    for kind, title in _TITLES.items()
]
