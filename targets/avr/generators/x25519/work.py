"""The work space of X25519, and a writer of field operations on the named numbers in it."""

from collections.abc import Iterator

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.words import advance
from montleak.targets.avr.generators.x25519 import field
from montleak.targets.avr.generators.x25519.field import SIZE
from montleak.targets.avr.generators.x25519.swaps import POINTERS, Swap

BLINDER_BYTES = 17
"""The order is 2^255 ± a number of 128 bits, so a shorter multiple leaves the scalar's top bits bare."""
BLINDED_BYTES = BLINDER_BYTES + SIZE

INDEX, PROBE, _ARGUMENTS = POINTERS + 4, POINTERS + 5, POINTERS + 6
"""Offsets from Y: the byte and the bit of the ladder's next decision, and the copies of the arguments."""
HARDENING = ("blinder", "scale", "shares", "masks", "orders")
"""The further arguments of the hardened ladder."""

_POINTS = ("x2", "z2", "x3", "z3")
_TEMPORARIES = (
    ("A", "AA", "base"),
    ("B", "BB", "power"),
    ("C", "CB", "kept"),
    ("D", "DA", "eleventh"),
    ("E", "next"),
)
"""The names in one row share their room. Those in capitals are RFC 7748's, and the rest the inversion's."""
_OFFSETS = {
    name: field.WORK_BYTES + row * SIZE
    for row, names in enumerate([*zip(_POINTS), ("x1",), *_TEMPORARIES, ("k",)])
    for name in names
} | {"wide": field.WIDE}
_OPERATIONS = {"+": field.ADD, "-": field.SUBTRACT, "*": field.MULTIPLY}


def steps(swap: Swap) -> int:
    return 8 * BLINDED_BYTES if swap.hardened else 255


def scalar_bytes(swap: Swap) -> int:
    return -(-steps(swap) // 8)


def work_bytes(swap: Swap) -> int:
    return _OFFSETS["k"] + scalar_bytes(swap)


def arguments(swap: Swap) -> tuple[str, ...]:
    return "result", "scalar", "u", "work", *(HARDENING if swap.hardened else ())


class Work:
    """Writes code for which Y points to the work space. It uses the registers `byte` and `count`."""

    def __init__(self, asm: Asm, swap: Swap) -> None:
        self.asm, self.swap = asm, swap

    def slot(self, argument: str) -> int:
        """The offset from Y of an argument's copy."""
        return _ARGUMENTS + 2 * arguments(self.swap).index(argument)

    def point(self, pointer: str, name: str, distance: int = 0, *, swapped: bool = False) -> None:
        """Points a pair to a number or an argument. With `swapped`, it follows a swap of pointers."""
        slot = self.slot(name) if name in arguments(self.swap) else None
        if swapped and self.swap.by_pointer and name in _POINTS:
            point, coordinate = divmod(_POINTS.index(name), 2)
            slot, distance = POINTERS + 2 * point, distance + SIZE * coordinate
        if slot is None:
            self.asm(f"movw {pointer}L, YL", name)
            distance += _OFFSETS[name]
        else:
            self.asm(f"ldd {pointer}L, Y+{slot}", name)
            self.asm(f"ldd {pointer}H, Y+{slot + 1}")
        advance(self.asm, pointer, distance)

    def each_byte(self, count: int) -> Iterator[None]:
        """Writes a loop, and yields for its body. The loop's own instructions keep the carry flag."""
        self.asm(f"ldi count, {count}")
        self.asm.label("1")
        yield
        self.asm("dec count")
        self.asm("brne 1b")

    def copy(self, target: str, source: str, count: int = SIZE) -> None:
        """Leaves X past the copy, and its last byte in `byte`."""
        self.asm.remark(f"{target} = {source}")
        self.point("X", target)
        self.point("Z", source)
        for _ in self.each_byte(count):
            self.asm("ld byte, Z+")
            self.asm("st X+, byte")

    def append_zeros(self, count: int) -> None:
        self.asm("ldi byte, 0")
        for _ in self.each_byte(count):
            self.asm("st X+, byte")

    def assign(self, target: str, value: int) -> None:
        """For a value of one byte."""
        self.asm.remark(f"{target} = {value}")
        self.point("X", target)
        self.asm(f"ldi byte, {value}")
        self.asm("st X+, byte")
        self.append_zeros(SIZE - 1)

    def compute(self, *formulas: str, swapped: bool = False) -> None:
        """Each formula is `r = a + b`, `r = a - b`, `r = a * b`, `r = a24 * b` or `r = a mod p`."""
        for formula in formulas:
            target, _, a, operator, b = formula.split()
            if operator == "mod":
                function, operands = field.FREEZE, [a]
            elif a == "a24":
                function, operands = field.TIMES_A24, [b]
            elif (operator, a) == ("*", b):
                function, operands = field.SQUARE, [a]
            else:
                function, operands = _OPERATIONS[operator], [a, b]
            self.asm.remark(formula)
            for pointer, name in zip(("X", "Z", "factor"), (target, *operands), strict=False):
                self.point(pointer, name, swapped=swapped)
            self.asm(f"call {function}")
