"""The four conditional swaps of the X25519 ladder.

Each is the body of `cswap`, which exchanges the points (x2, z2) and (x3, z3) unless `choice` is 0. Y points
to the work space, and Z to the first point, which the second follows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.words import advance
from montleak.targets.avr.generators.x25519.field import SIZE

CSWAP = "cswap"
POINT = 2 * SIZE
POINTERS = 0
"""The offset from Y of the two points' addresses, where only those are swapped."""
REGISTERS = {"left": 18, "right": 19, "share": 20, "change": 21, "choice": 22, "count": 23, "mask": 24}
REGISTERS |= {"random": 25}
_UNROLLED = 4


def _each_pair(asm: Asm, label: str) -> Iterator[None]:
    """Writes a loop that loads a byte of each point, and stores both. It yields for the code in between."""
    asm("movw XL, ZL")
    advance(asm, "X", POINT)
    asm(f"ldi count, {POINT // _UNROLLED}")
    asm.label(label)
    for _ in range(_UNROLLED):
        asm("ld left, Z")
        asm("ld right, X")
        yield
    asm("dec count")
    asm(f"brne {label}")


def _widen(asm: Asm, bit: str) -> None:
    asm(f"neg {bit}")
    asm("sbc mask, mask", f"0xff unless {bit} is 0")


def _exchange_bits(asm: Asm) -> None:
    """Exchanges those bits of `left` and `right` that are set in `mask`."""
    asm("mov change, left")
    asm("eor change, right")
    asm("and change, mask")
    asm("eor left, change")
    asm("eor right, change")


def _swap_under_mask(asm: Asm, label: str) -> None:
    for _ in _each_pair(asm, label):
        _exchange_bits(asm)
        asm("st Z+, left")
        asm("st X+, right")


def _branching(asm: Asm) -> None:
    asm("tst choice")
    asm("breq swap_done")
    for _ in _each_pair(asm, "swap_bytes"):
        asm("st Z+, right")
        asm("st X+, left")
    asm.label("swap_done")


def _pointer(asm: Asm) -> None:
    _widen(asm, "choice")
    for offset, half in enumerate(["low", "high"], POINTERS):
        asm(f"ldd left, Y+{offset}", f"the {half} bytes of the two addresses")
        asm(f"ldd right, Y+{offset + 2}")
        _exchange_bits(asm)
        asm(f"std Y+{offset}, left")
        asm(f"std Y+{offset + 2}, right")


def _masked(asm: Asm) -> None:
    _widen(asm, "choice")
    _swap_under_mask(asm, "swap_bytes")


def _randomised(asm: Asm) -> None:
    """The decision is `choice` XOR `share`, and is never computed.

    Each makes a pass over the points, under its own mask XOR the byte `random`. So each pass exchanges a
    random half of the bits: the same half twice, which changes nothing, or one half and then the other.
    """
    for bit, label in ("choice", "swap_first_pass"), ("share", "swap_second_pass"):
        _widen(asm, bit)
        asm("eor mask, random")
        _swap_under_mask(asm, label)
        asm("clr mask", "or the next mask would overwrite it, and show their difference")
        advance(asm, "Z", -POINT)


@dataclass(frozen=True)
class Swap:
    name: str
    title: str
    write: Callable[[Asm], None]
    by_pointer: bool = False
    """The points stay in place, and the ladder reaches them through `POINTERS`."""
    hardened: bool = False
    """It takes `share` and `random` too. The ladder then blinds the scalar and the coordinates."""


SWAPS = (
    Swap("branching", "a branch around the swap", _branching),
    Swap("pointer", "a swap of two pointers", _pointer, by_pointer=True),
    Swap("masked", "a masked swap", _masked),
    Swap(
        "hardened", "a randomised swap, random coordinates and a blinded scalar", _randomised, hardened=True
    ),
)
