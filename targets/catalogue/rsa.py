"""Catalogue entries of RSA-CRT: the `fast` product and square under every schedule and ending.

The primes are the secret. The host works out from them what a card would when a key is loaded.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import gcd

import numpy as np
from numpy.typing import NDArray

from montleak.errors import InputError
from montleak.targets.avr.generators import exponentiation, fast, rsa
from montleak.targets.avr.generators.rsa_layout import MULTIPLE_BYTES, RsaLayout
from montleak.targets.avr.generators.words import WORD
from montleak.targets.catalogue import moduli, montgomery_blueprint
from montleak.targets.catalogue.exponentiation import POWER_ENDINGS
from montleak.targets.catalogue.montgomery_blueprint import Ending, Method
from montleak.targets.catalogue.rsa_keys import PUBLIC_EXPONENT, PrivateKey, draw_primes
from montleak.targets.generators.exponentiation import DIGIT_LABELS
from montleak.targets.landmarks import Landmarks, RsaCrt
from montleak.targets.montgomery_reference import negated_inverse
from montleak.targets.routine import Field, Routine, Rows, by_integers, to_ints, to_rows
from montleak.targets.schedule import Schedule
from montleak.targets.variant import Blueprint, Parameters, Variant

FEWEST_BITS = 512
_METHOD = Method(
    "fast", "unrolled Karatsuba, with a square", fast.multiply, fast.work_bytes, fast.write_helpers_and_square
)
_WINDOW = "0:50000"
"""The cycles that t-tests cover by default."""


def _packed(sizes: dict[str, int], **values: int) -> int:
    """The values, one after another in memory, as one number."""
    data = b"".join(values[name].to_bytes(size, "little") for name, size in sizes.items())
    return int.from_bytes(data, "little")


def _unpacked(sizes: dict[str, int], number: int) -> dict[str, int]:
    values = {}
    for name, size in sizes.items():
        number, values[name] = divmod(number, 256**size)
    return values


def _precomputed(layout: RsaLayout, key: PrivateKey) -> int:
    radix, half = 256**layout.size, 256**layout.plain

    def constants(prime: int) -> int:
        return _packed(
            layout.prime_constants,
            inverse=negated_inverse(prime, 8 * WORD),
            prime=prime,
            radix=radix**2 % prime,
            one=radix % prime,
            fold=-half * radix % prime,
        )

    return _packed(
        layout.precomputed,
        q_constants=constants(key.q),
        p_constants=constants(key.p),
        coefficient=radix * pow(key.q, -1, key.p) % key.p,
        n_inverse=negated_inverse(key.n, 8 * WORD),
        n=key.n,
        n_radix=half**4 % key.n,
    )


def _operation(layout: RsaLayout) -> Routine:
    plain = layout.plain

    def from_key(value: Callable[[PrivateKey], int], size: int) -> Callable[[Rows], NDArray[np.uint8]]:
        def derive(inputs: Rows) -> NDArray[np.uint8]:
            pairs = list(zip(to_ints(inputs["p"]), to_ints(inputs["q"]), strict=True))
            values = {pair: value(PrivateKey.checked(*pair, 8 * plain)) for pair in set(pairs)}
            return to_rows((values[pair] for pair in pairs), size)

        return derive

    def decrypt(ciphertext: int, p: int, q: int, random: int = 0, **_: int) -> dict[str, int]:
        if gcd(_unpacked(layout.random, random).get("blinder", 1), p * q) > 1:
            raise InputError("The blinder at the end of random must not be 0, or a multiple of p or q.")
        return {"result": PrivateKey(p, q).decrypt(ciphertext)}

    precomputed = sum(layout.precomputed.values())
    fields = (
        Field("ciphertext", 2 * plain, "public"),
        Field("n", 2 * plain, "public", derived=from_key(lambda key: key.n, 2 * plain)),
        Field("p", plain, "secret"),
        Field("q", plain, "secret"),
        Field("dp", plain, "secret", derived=from_key(lambda key: key.dp, plain)),
        Field("dq", plain, "secret", derived=from_key(lambda key: key.dq, plain)),
        Field(
            "precomputed", precomputed, "secret", derived=from_key(partial(_precomputed, layout), precomputed)
        ),
        *([Field("random", sum(layout.random.values()), "fresh")] if layout.random else []),
        Field("result", 2 * plain, "output"),
    )
    return Routine(
        rsa.DECRYPT,
        tuple(layout.arguments),
        fields,
        by_integers(decrypt, result=2 * plain),
        scratch={"work": layout.work_bytes},
        draw=partial(draw_primes, plain),
    )


def _digits(layout: RsaLayout, inputs: Rows) -> NDArray[np.uint8]:
    columns, rows = {name: to_ints(values) for name, values in inputs.items()}, []
    for values in zip(*columns.values(), strict=True):
        trace = dict(zip(columns, values, strict=True))
        random = _unpacked(layout.random, trace.get("random", 0))
        exponents = [
            trace[f"d{prime}"] - layout.blind_base + random.get(f"{prime}_multiple", 0) * (trace[prime] - 1)
            for prime in "qp"
        ]
        rows.append([digit for each in exponents for digit in layout.schedule.digits(each)])
    return np.array(rows, np.uint8)


def _blueprint(ending: Ending, parameters: Parameters) -> Blueprint:
    bits = parameters.bits // 2
    if parameters.bits < FEWEST_BITS or bits % moduli.WORD_BITS:
        raise InputError(
            f"For RSA, --bits must be a multiple of {2 * moduli.WORD_BITS} from {FEWEST_BITS} to "
            f"{moduli.MAX_BITS}, not {parameters.bits}."
        )
    asked = Schedule.from_options({**parameters.options, "exponent_bits": bits}, bits)
    # The code takes its modulus as data. This one is only for running the final subtraction alone.
    half = replace(parameters, bits=bits, modulus=moduli.rsa_like(bits))
    product, size = montgomery_blueprint.blueprint(_METHOD, ending, half), ending.operand_bytes(half)
    layout = RsaLayout(
        Schedule(asked.name, bits + 8 * MULTIPLE_BYTES * asked.blind_exponent),
        product.operation.function,
        half.size,
        size,
        ending.buffer.size(size) if ending.buffer else 0,
        exponentiation.POINTER_BYTES,
        exponentiation.ALIGNMENT,
        fast.work_bytes(size),
        asked.blind_base,
        asked.blind_exponent,
    )
    sources = {"rsa-crt.S": rsa.source(layout, branching=ending.name == "conditional"), **product.sources}
    landmark = RsaCrt(
        PUBLIC_EXPONENT,
        layout.schedule,
        8 * size,
        layout.product,
        fast.MONTGOMERY_SQUARE,
        rsa.ADDITION,
        DIGIT_LABELS[asked.name],
        partial(_digits, layout),
        exponent_offset=int(asked.blind_base),
    )
    return Blueprint(
        sources, _operation(layout), Landmarks(product.landmarks.step, landmark), 8 * size, _WINDOW
    )


VARIANTS = [
    Variant(
        f"rsa-crt-{ending.name}",
        f"RSA decryption by the CRT and fast products, with {ending.title}",
        partial(_blueprint, ending),
        default_modulus=None,
        options={
            "schedule": "square-multiply" if ending.name == "conditional" else "window",
            "blind": "none",
        },
        default_bits=FEWEST_BITS,
    )
    for ending in POWER_ENDINGS
]
