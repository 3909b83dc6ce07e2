"""Modular exponentiation, from the highest digit down, around `montgomery_multiply`.

Only square-and-multiply branches on the exponent. The other schedules choose by masks, and every address
and loop count in them is public.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from montleak.targets.generators.listing import Listing
from montleak.targets.schedule import WINDOW_BITS, Schedule

EXPONENTIATE, POWER = "exponentiate", "power"
DIGIT_LABELS = {
    "square-multiply": "test_bit",
    "always": "choose_by_bit",
    "ladder": "choose_by_bit",
    "window": "scan_table",
}
"""Where each schedule acts on a digit: at its branch, its first selection, or each entry of its table."""
_TABLE = 2**WINDOW_BITS
_INVERSE_BYTES = 4
"""The size of m0', which comes before M."""

Asm = TypeVar("Asm", bound=Listing)


@dataclass(frozen=True)
class Layout:
    """The function's arguments and its `work` buffer, which holds the arguments and then the temporaries."""

    schedule: Schedule
    product: str
    """The function that multiplies."""
    plain: int
    """Bytes of the modulus, the base and the result."""
    size: int
    """Bytes of a product's operand."""
    ending_bytes: int
    """The scratch space that the ending asks for."""
    pointer_bytes: int
    alignment: int
    """Every temporary's size is a multiple of this."""

    @property
    def title(self) -> str:
        return (
            f"Modular exponentiation by the schedule {self.schedule.name}. Every * is a Montgomery product."
        )

    @property
    def arguments(self) -> list[str]:
        names = ["result", "base", "exponent", "modulus", "work", "radix"]
        names += ["blinder", "unblinder"] * self.schedule.blind_base
        return names + ["divisor"] * self.schedule.blind_exponent

    @property
    def divisor_bytes(self) -> int:
        return -(-self.schedule.divisor_bits // 8)

    @cached_property
    def sizes(self) -> dict[str, int]:
        schedule = self.schedule
        sizes = dict.fromkeys(["acc", "x", "t", "u"], self.size) | {"ending": self.ending_bytes}
        if schedule.name == "ladder":
            sizes |= dict.fromkeys(["rung", "chosen"], self.size)
        if schedule.name == "window":
            sizes |= {f"table[{entry}]": self.size for entry in range(_TABLE)}
        if schedule.blind_exponent:
            # Twice a remainder needs one more bit than the divisor has.
            sizes |= dict.fromkeys(["remainder", "r"], schedule.divisor_bits // 8 + 1)
            sizes |= {"quotient": schedule.exponent_bytes, "kept": self.size}
        return {name: size + -size % self.alignment for name, size in sizes.items()}

    def offset(self, name: str | None) -> int:
        names = list(self.sizes)
        earlier = names if name is None else names[: names.index(name)]
        return self.pointer_bytes * len(self.arguments) + sum(self.sizes[each] for each in earlier)

    @property
    def work_bytes(self) -> int:
        return self.offset(None)


class Writer(ABC, Generic[Asm]):
    """Writes the schedules from steps that each architecture supplies.

    A number is named: it is a temporary or an argument of the `Layout`, or `one`, which follows `radix`.
    """

    def __init__(self, asm: Asm, layout: Layout) -> None:
        self.asm, self.layout, self.schedule, self.size = asm, layout, layout.schedule, layout.size

    @abstractmethod
    def copy(self, target: str, source: str, count: int | None = None) -> None:
        """Copies a number. With `count`, copies that many bytes and clears the rest of the target."""

    @abstractmethod
    def set_to_one(self, target: str) -> None:
        """The integer 1, not its Montgomery form."""

    @abstractmethod
    def multiply(self, target: str, a: str, b: str) -> None:
        """Calls the Montgomery product."""

    @abstractmethod
    def reduce_once(self, value: str, bound: str, count: int, distance: int = 0) -> None:
        """Subtracts the `count` bytes at `distance` into `bound`, unless `value` is less, with no branch."""

    @abstractmethod
    def jump(self, label: str) -> None:
        """Jumps within the function."""

    @abstractmethod
    def branch_if_bit_is_clear(self, label: str) -> None:
        """Takes the exponent's next bit, and branches on it."""

    @abstractmethod
    def choose_by_bit(self) -> None:
        """Takes the exponent's next bit, and makes it the mask for `select`."""

    @abstractmethod
    def select(self, target: str, if_set: str, if_clear: str) -> None:
        """Copies one of two numbers, under that mask."""

    @abstractmethod
    def look_up_digit(self) -> None:
        """Takes the exponent's next digit, and sets u = table[digit] by reading every entry."""

    @abstractmethod
    def counted(self, label: str) -> AbstractContextManager[None]:
        """A loop that runs once for each digit."""

    @abstractmethod
    def power(self, exponent: str, digits: int) -> None:
        """Calls `POWER`, which sets acc = x to the power of that many digits."""

    @abstractmethod
    def split_exponent(self) -> None:
        """Sets r = divisor, and divides the exponent by it into quotient and remainder, without a branch."""

    @abstractmethod
    def power_frame(self) -> AbstractContextManager[None]:
        """The function `POWER`, but for its body."""

    @abstractmethod
    def main_frame(self) -> AbstractContextManager[None]:
        """Saves registers and stores the arguments in `work`; afterwards, restores and returns."""

    def square_multiply(self) -> None:
        self.multiply("t", "acc", "acc")
        self.asm.label("test_bit")
        self.branch_if_bit_is_clear("skip_multiply")
        self.asm.label("multiply_by_base")
        self.multiply("acc", "t", "x")
        self.jump("2f")
        self.asm.label("skip_multiply")
        self.copy("acc", "t")
        self.asm.label("2")

    def always(self) -> None:
        self.multiply("t", "acc", "acc")
        self.multiply("u", "t", "x")
        self.asm.label("choose_by_bit")
        self.choose_by_bit()
        self.select("acc", "u", "t")

    def ladder(self) -> None:
        self.multiply("t", "acc", "rung")
        self.asm.label("choose_by_bit")
        self.choose_by_bit()
        self.select("chosen", "rung", "acc")
        self.multiply("u", "chosen", "chosen")
        self.asm.label("assign_rungs")
        self.select("acc", "t", "u")
        self.select("rung", "u", "t")

    def window(self) -> None:
        for _ in range(WINDOW_BITS // 2):
            self.multiply("t", "acc", "acc")
            self.multiply("acc", "t", "t")
        self.asm.label("read_digit")
        self.look_up_digit()
        self.asm.label("multiply_by_entry")
        self.copy("t", "acc")
        self.multiply("acc", "t", "u")

    def power_function(self) -> None:
        name = self.schedule.name
        with self.power_frame():
            self.copy("acc", "one")
            if name == "ladder":
                self.copy("rung", "x")
            if name == "window":
                self.asm.label("fill_table")
                self.copy("table[0]", "one")
                self.copy("table[1]", "x")
                for entry in range(2, _TABLE):
                    self.multiply(f"table[{entry}]", f"table[{entry - 1}]", "x")
            bodies = {"always": self.always, "ladder": self.ladder, "window": self.window}
            with self.counted("next_digit"):
                bodies.get(name, self.square_multiply)()

    def convert_in(self) -> None:
        """Puts the base in Montgomery form, blinding it if asked."""
        self.asm.label("convert_in")
        self.copy("t", "base", self.layout.plain)
        if self.schedule.blind_base:
            self.copy("acc", "blinder", self.layout.plain)
            self.multiply("u", "t", "acc")
        self.multiply("x", "u" if self.schedule.blind_base else "t", "radix")

    def take_powers(self) -> str:
        """Raises x to the exponent, and returns the name of the temporary that holds the power."""
        self.asm.label("take_power")
        if not self.schedule.blind_exponent:
            self.power("exponent", self.schedule.length)
            return "acc"
        remainder, divisor, quotient = self.schedule.passes
        self.power("remainder", remainder)
        self.copy("kept", "acc")
        self.power("r", divisor)
        self.copy("x", "acc")
        self.power("quotient", quotient)
        self.multiply("x", "acc", "kept")
        return "x"

    def convert_out(self, answer: str) -> None:
        """Leaves Montgomery form, unblinds if asked, and reduces fully."""
        self.asm.label("convert_out")
        if self.schedule.blind_base:
            self.copy("u", "unblinder", self.layout.plain)
        else:
            self.set_to_one("u")
        self.multiply("t", answer, "u")
        self.asm.label("reduce_result")
        self.reduce_once("t", "modulus", self.size, _INVERSE_BYTES)
        self.copy("result", "t", self.layout.plain)

    def source(self) -> str:
        about = (
            f"{EXPONENTIATE}({', '.join(self.layout.arguments)})\n"
            f"result = base ^ exponent mod M, for an exponent of {self.schedule.exponent_bits} bits.\n"
            f"modulus is as for {self.layout.product}, "
            f"and work is {self.layout.work_bytes} bytes of scratch space.\n"
            f"radix points to R^{2 + self.schedule.blind_base} mod M, followed by R mod M."
        )
        with self.asm.function(EXPONENTIATE, about), self.main_frame():
            if self.schedule.blind_exponent:
                self.asm.label("split_exponent")
                self.split_exponent()
            self.convert_in()
            self.convert_out(self.take_powers())
        self.power_function()
        return self.asm.text()
