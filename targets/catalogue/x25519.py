"""Catalogue entries of X25519, one for each conditional swap."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from montleak.targets.avr.generators.x25519 import field, ladder, work
from montleak.targets.avr.generators.x25519.field import SIZE
from montleak.targets.avr.generators.x25519.swaps import CSWAP, POINT, SWAPS, Swap
from montleak.targets.catalogue import x25519_reference as curve
from montleak.targets.landmarks import Landmarks, Step
from montleak.targets.routine import BIT, Field, Routine, Rows, by_integers, to_ints, to_rows
from montleak.targets.variant import Blueprint, Parameters, Variant

_WINDOW = "0:60000"
"""The cycles that t-tests cover by default. They begin with the scalar's clamping."""
_HARDENING = (
    Field("blinder", work.BLINDER_BYTES, "fresh"),
    Field("scale", SIZE, "fresh"),
    Field("shares", work.BLINDED_BYTES, "fresh"),
    Field("masks", 8 * work.BLINDED_BYTES, "fresh"),
)


def _public_key(inputs: Rows) -> NDArray[np.uint8]:
    """The firmware never reads it. It is what an attacker tests a guess against."""
    scalars = to_ints(inputs["scalar"])
    keys = {scalar: curve.x25519(scalar, curve.BASE_POINT) for scalar in set(scalars)}
    return to_rows((keys[scalar] for scalar in scalars), SIZE)


def _reference(swap: Swap, inputs: Rows) -> Rows:
    scalars, points = to_ints(inputs["scalar"]), to_ints(inputs["u"])
    multipliers = [curve.clamp(scalar) for scalar in scalars]
    if swap.hardened:
        blindings = zip(multipliers, to_ints(inputs["blinder"]), points, strict=True)
        multipliers = [k + blinder * curve.group_order(u) for k, blinder, u in blindings]
    return {
        "result": to_rows(map(curve.x25519, scalars, points), SIZE),
        BIT: np.array([curve.swaps(each, work.steps(swap)) for each in multipliers], np.uint8),
    }


def _scalar(swap: Swap, decisions: list[int], public: Mapping[str, bytes]) -> dict[str, bytes]:
    multiplier = curve.multiplier_of(decisions)
    if swap.hardened:
        multiplier %= curve.group_order(int.from_bytes(public["u"], "little"))
    return {"scalar": curve.clamp(multiplier).to_bytes(SIZE, "little")}


def _swap_alone(swap: Swap) -> Routine:
    def swapped(points: int, coin: int, **_: int) -> dict[str, int]:
        second, first = divmod(points, 1 << 8 * POINT)
        moved = coin and not swap.by_pointer
        return {"swapped": first << 8 * POINT | second if moved else points, BIT: coin}

    points, coin = Field("points", 2 * POINT, "secret"), Field("coin", 1, "secret", below=2, by_value=True)
    inputs, args = [points, coin], ["points", "coin", "work"]
    if swap.hardened:
        # Only the coin's shares reach the device. If it split the coin itself, that would show in the power.
        inputs[1:] = [
            replace(coin, role="fresh"),
            Field("share", 1, "fresh", below=2, by_value=True),
            Field("choice", 1, "secret", by_value=True, derived=lambda rows: rows["coin"] ^ rows["share"]),
            Field("random", 1, "fresh", by_value=True),
        ]
        args[1:] = ["choice", "work", "share", "random"]
    return Routine(
        ladder.SWAP_ALONE,
        tuple(args),
        (*inputs, Field("swapped", 2 * POINT, "output", overwrites="points")),
        by_integers(swapped, swapped=2 * POINT, bit=1),
        scratch={"work": field.CALLER_BYTES},
        coin="coin",
    )


def _blueprint(swap: Swap, parameters: Parameters) -> Blueprint:
    fields = (
        Field("scalar", SIZE, "secret"),
        Field("u", SIZE, "public"),
        Field("public_key", SIZE, "public", derived=_public_key),
        *(_HARDENING if swap.hardened else ()),
        Field("result", SIZE, "output"),
    )
    orders = to_rows([curve.CURVE_ORDER, curve.TWIST_ORDER], SIZE).tobytes()
    operation = Routine(
        ladder.X25519,
        work.arguments(swap),
        fields,
        partial(_reference, swap),
        {"orders": orders} if swap.hardened else {},
        {"work": work.work_bytes(swap)},
    )
    sources = {
        f"x25519-{swap.name}.S": ladder.source(swap),
        "field25519.S": field.source(parameters.device),
    }
    step = Step(CSWAP, "conditional swap", _swap_alone(swap), partial(_scalar, swap))
    return Blueprint(sources, operation, Landmarks(step), window=_WINDOW, secrets_only=True)


def _variant(swap: Swap) -> Variant:
    summary = f"X25519 with {swap.title}"
    return Variant(f"x25519-{swap.name}", summary, partial(_blueprint, swap), own_modulus=lambda _: curve.P)


VARIANTS = [_variant(swap) for swap in SWAPS]
