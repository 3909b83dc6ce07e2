"""Landmarks: what a target declares about its code, so that checks and attacks can find their way in it.

Built-in variants and target files declare the same types. An attack uses nothing else of a target: it
never looks for a label, a field name or an instruction of its own accord.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from montleak.targets.montgomery_reference import Arithmetic
from montleak.targets.routine import Routine, Rows
from montleak.targets.schedule import Schedule
from montleak.targets.weierstrass import Curve


@dataclass(frozen=True)
class Step:
    """A function that is called once for each secret decision, such as whether to subtract the modulus.

    The operation's reference gives the decisions, under `BIT`.
    """

    function: str
    title: str
    """Its name in a sentence, such as "final subtraction"."""
    alone: Routine | None = None
    """An entry point that runs the step and little else, with the decision set by its `coin` field."""
    secret: Callable[[list[int], Mapping[str, bytes]], dict[str, bytes]] | None = None
    """From the decision of every call and the trace's public inputs to the secret fields that they spell."""


@dataclass(frozen=True)
class Product:
    """The intermediate value is the product of two input fields, one known and one secret."""

    known: str
    secret: str
    modulus: int | None = None
    """Set for a Montgomery product."""


@dataclass(frozen=True)
class Bytewise:
    """There is one intermediate value for each byte of a secret, and it depends on no other secret."""

    secret: str
    weights: Callable[[Rows, int, NDArray[np.uint8]], NDArray[np.int16]]
    """From the public fields, a byte's index and traces × guesses of it, to the value's Hamming weights."""


class Executed(NamedTuple):
    """One instruction of a run."""

    cycle: int
    phase: str | None
    """The last label before it."""
    text: str


SavedCycles = Callable[[NDArray[np.uint8], NDArray[np.uint8]], NDArray[np.int64]]
"""From arrays whose last axis holds the bytes of a and of b, to the cycles that their product saves."""


@dataclass(frozen=True)
class Exponentiation:
    """The intermediate values are the Montgomery products that raise a known base to a secret exponent."""

    product: str
    """The function that multiplies."""
    schedule: Schedule
    arithmetic: Arithmetic
    word_bytes: int
    """The product handles its operands this many bytes at a time."""
    operand_cycles: Callable[[Sequence[Executed]], NDArray[np.intp]]
    """From the instructions of one product to the cycles in which it loads a and b and stores z.

    The shape is (a, b, z) × bytes × repeats.
    """
    digit: str
    """The label at which it acts on each digit: once, or for each entry of a table."""
    saved_cycles: SavedCycles | None = None
    """Set if the processor's multiplier ends early on small words."""
    base: str = "base"
    exponent: str = "exponent"
    result: str = "result"
    blinder: str = "blinder"
    divisor: str = "divisor"
    """The names of the fields. The last two exist only under blinding."""


@dataclass(frozen=True)
class Signature:
    """The intermediate values are those of ECDSA: the multiples of G on the way to nonce·G, and r·key."""

    curve: Curve
    step: str
    """The function that is called once for each bit of the scalar, from the top down."""
    scalar_bits: int | None
    """The number of those calls. None if they begin after the scalar's highest set bit."""
    shares: Callable[[Rows], list[list[int]]]
    """For each trace, the numbers whose bits the step handles. Their XOR, the scalar, is the nonce mod n."""
    key_product: Routine
    """The function that multiplies the key by r, with fields of those names. The operation calls it once."""
    digest: str = "digest"
    key: str = "key"
    nonce: str = "nonce"
    public_key: str = "public_key"
    r: str = "r"
    s: str = "s"
    """The names of the fields. The public key is x and then y."""


@dataclass(frozen=True)
class RsaCrt:
    """The intermediate values are those of RSA decryption by the CRT: modulo q, and then modulo p > q."""

    public_exponent: int
    schedule: Schedule
    """Of each of the two exponentiations."""
    radix_bits: int
    """The Montgomery radix of their products is 2 to this power."""
    product: str
    square: str
    """The functions that multiply and square."""
    addition: str
    """The function that adds p in Garner's recombination, if the difference of the halves is negative."""
    digit: str
    """As in `Exponentiation`."""
    digits: Callable[[Rows], NDArray[np.uint8]]
    """From all inputs to the digits of both exponents, traces × digits."""
    exponent_offset: int = 0
    """An exponent plus this is the inverse of e, modulo its prime less 1."""
    ciphertext: str = "ciphertext"
    n: str = "n"
    p: str = "p"
    q: str = "q"
    """The names of the fields."""


@dataclass(frozen=True)
class Landmarks:
    step: Step | None = None
    intermediate: Product | Bytewise | Exponentiation | RsaCrt | Signature | None = None
    """A value that the code computes, and that an attacker can predict from a guess of part of the secret."""
