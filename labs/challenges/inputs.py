"""The targets and the secret inputs that several labs share."""

import numpy as np
from numpy.typing import NDArray

from montleak.labs.secrets import Secrets
from montleak.labs.tasks import Bench, Setting
from montleak.labs.traces import Traces
from montleak.targets.catalogue.moduli import PRIMES
from montleak.targets.catalogue.variants import find_variant
from montleak.targets.devices import DEFAULT_DEVICE, find_device
from montleak.targets.routine import Rows, to_rows
from montleak.targets.variant import Parameters

P256, P64 = PRIMES["p256"], 2**64 - 59
SUBTRACTION = {"variant": "hfips-masked", "window": "final_subtraction"}
PRODUCT = {"variant": "mul-product-scanning", "bits": 64}


def operands(secrets: Secrets, count: int, bound: int = P256) -> Rows:
    return {name: secrets.rows(name, count, bound) for name in "ab"}


def outputs(variant: str, modulus: int, inputs: Rows) -> Rows:
    """What a 256-bit variant must compute, without running it."""
    parameters = Parameters(256, modulus, find_device(DEFAULT_DEVICE))
    return find_variant(variant).generate(parameters).operation.reference(inputs)


def hamming_weights(rows: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.asarray(np.unpackbits(rows[..., None], axis=-1).sum(axis=-1), np.int64)


def exponent(bits: int, secrets: Secrets) -> int:
    """Its top bit and its lowest are 1."""
    return secrets.number("exponent", 1 << bits) | 1 << bits - 1 | 1


def powers(setting: Setting, bits: int, count: int, names: str, secrets: Secrets, bench: Bench) -> Traces:
    """Runs under `exponent`. `names` must not hold the result: its discrete logarithm would be easy."""
    exponents = to_rows([exponent(bits, secrets)] * count, bits // 8)
    inputs = {"base": secrets.rows("base", count, P64), "exponent": exponents}
    return bench.record(secrets, {**setting, "modulus": P64, "exponent_bits": bits}, inputs, *names.split())


def odd_factor(secrets: Secrets) -> int:
    return secrets.number("b", 2**64) | 1


def products(setting: Setting, count: int, names: str, secrets: Secrets, bench: Bench) -> Traces:
    """Products of a random a and `odd_factor`. `names` must not hold both a and the result."""
    inputs = {"a": secrets.rows("a", count, 2**64), "b": to_rows([odd_factor(secrets)] * count, 8)}
    return bench.record(secrets, {**PRODUCT, **setting}, inputs, *names.split())
