"""AVR instructions for the steps of an exponentiation. `targets.generators.exponentiation` orders them."""

from collections.abc import Iterator
from contextlib import contextmanager

from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators.words import WORD, pair, repeat_unless_zero
from montleak.targets.generators.exponentiation import POWER, Layout, Writer
from montleak.targets.schedule import WINDOW_BITS

POINTER_BYTES, ALIGNMENT = 2, 1
REGISTERS = {
    **pair("modulus", 2),
    **pair("cursor", 4),
    **pair("left", 6),
    **{"probe": 8, "choice": 9, "entry": 10, "steps": 18, "byte": 19, "other": 20, "keep": 21},
}


class AvrWriter(Writer[Asm]):
    def point(self, register: int, name: str, distance: int = 0) -> None:
        """Points a pair to a number in `work`, to an argument, or to `one`, which follows `radix`."""
        asm, arguments = self.asm, self.layout.arguments
        if name == "one":
            name, distance = "radix", distance + self.size
        if name in arguments:
            asm(f"ldd r{register}, Y+{2 * arguments.index(name)}", name)
            asm(f"ldd r{register + 1}, Y+{2 * arguments.index(name) + 1}")
        else:
            asm(f"movw r{register}, YL", name)
            distance += self.layout.offset(name)
        self.move(register, distance)

    def move(self, register: int, distance: int) -> None:
        if distance:
            self.asm(f"subi r{register}, lo8({-distance})")
            self.asm(f"sbci r{register + 1}, hi8({-distance})")

    def each_byte(self, count: int, **pointers: str) -> Iterator[None]:
        """Writes a loop over `count` bytes, with X and Z at the named numbers and the carry clear at first.

        It yields once for each unrolled copy of the body. The loop's own instructions keep the carry.
        """
        for pointer, name in pointers.items():
            self.point({"X": 26, "Z": 30}[pointer], name)
        unrolled = WORD if count % WORD == 0 else 1
        self.asm(f"ldi steps, lo8({count // unrolled})")
        self.asm("clc")
        self.asm.label("1")
        for _ in range(unrolled):
            yield
        self.asm("dec steps")
        self.asm("brne 1b")

    def copy(self, target: str, source: str, count: int | None = None) -> None:
        self.asm.remark(f"{target} = {source}")
        for _ in self.each_byte(count or self.size, X=target, Z=source):
            self.asm("ld byte, Z+")
            self.asm("st X+, byte")
        for _ in range(self.layout.sizes.get(target, count) - count if count else 0):
            self.asm("st X+, r1")

    def multiply(self, target: str, a: str, b: str) -> None:
        self.asm.remark(f"{target} = {a} * {b}")
        for register, name in (24, target), (22, a), (20, b):
            self.point(register, name)
        self.asm("movw r18, modulusL")
        if self.layout.ending_bytes:
            self.point(16, "ending")
        self.asm(f"call {self.layout.product}")

    def overwrite_under_mask(self, **pointers: str) -> None:
        """Copies the number at Z to X if `keep` is 0xff, and changes nothing if it is 0."""
        for _ in self.each_byte(self.size, **pointers):
            self.asm("ld byte, X")
            self.asm("ld other, Z+")
            self.asm("eor other, byte")
            self.asm("and other, keep")
            self.asm("eor byte, other")
            self.asm("st X+, byte")

    def select(self, target: str, if_set: str, if_clear: str) -> None:
        self.copy(target, if_clear)
        self.asm.remark(f"{target} = {if_set} if the bit is set")
        self.asm("mov keep, choice")
        self.overwrite_under_mask(X=target, Z=if_set)

    def reduce_once(self, value: str, bound: str, count: int, distance: int = 0) -> None:
        asm = self.asm
        asm.remark(f"{value} -= {bound}, unless it is less")
        self.point(30, bound, distance)
        for _ in self.each_byte(count, X=value):
            asm("ld byte, X+")
            asm("ld other, Z+")
            asm("cpc byte, other")
        asm("sbc keep, keep")
        asm("com keep")
        self.point(30, bound, distance)
        for _ in self.each_byte(count, X=value):
            asm("ld byte, X")
            asm("ld other, Z+")
            asm("and other, keep")
            asm("sbc byte, other")
            asm("st X+, byte")

    def count_from(self, times: int) -> None:
        self.asm(f"ldi r24, lo8({times})")
        self.asm(f"ldi r25, hi8({times})")
        self.asm("movw leftL, r24")

    @contextmanager
    def counted(self, label: str) -> Iterator[None]:
        self.asm.label(label)
        yield
        self.asm("movw r24, leftL")
        self.asm("sbiw r24, 1")
        self.asm("movw leftL, r24")
        repeat_unless_zero(self.asm, label)

    def next_bit(self) -> None:
        """Reads the exponent's next bit into the carry flag."""
        asm = self.asm
        asm("movw ZL, cursorL", "the exponent's next bit")
        asm("ld byte, Z")
        asm("and byte, probe")
        asm("bst probe, 0", "the probe wraps round into the byte below")
        asm("lsr probe")
        asm("bld probe, 7")
        asm("sbc cursorL, r1")
        asm("sbc cursorH, r1")
        asm("neg byte", "carry = the bit")

    def branch_if_bit_is_clear(self, label: str) -> None:
        self.next_bit()
        self.asm(f"brcc {label}")

    def jump(self, label: str) -> None:
        self.asm(f"rjmp {label}")

    def choose_by_bit(self) -> None:
        self.next_bit()
        self.asm("sbc choice, choice", "0xff if it is set, else 0")

    def next_digit(self) -> None:
        """Reads the exponent's next digit into `choice`."""
        self.asm("clr choice")
        for _ in range(WINDOW_BITS):
            self.next_bit()
            self.asm("rol choice")

    def look_up_digit(self) -> None:
        asm = self.asm
        self.next_digit()
        asm.remark("u = table[digit], reading every entry")
        asm("clr entry")
        self.point(30, "table[0]")
        asm.label("scan_table")
        asm("mov keep, choice")
        asm("eor keep, entry")
        asm("subi keep, 1")
        asm("sbc keep, keep", "0xff for the digit's entry, else 0")
        self.overwrite_under_mask(X="u")
        asm("inc entry")
        asm(f"sbrs entry, {WINDOW_BITS}")
        asm("rjmp scan_table")

    def power(self, exponent: str, digits: int) -> None:
        top = digits * self.schedule.digit_bits - 1
        self.asm.remark(f"acc = x to the power of {exponent}")
        self.point(24, exponent, top // 8)
        self.asm("movw cursorL, r24")
        self.asm(f"ldi byte, {1 << top % 8:#04x}")
        self.asm("mov probe, byte")
        self.count_from(digits)
        self.asm(f"rcall {POWER}")

    def split_exponent(self) -> None:
        asm, sizes, top = self.asm, self.layout.sizes, self.schedule.divisor_bits - 1
        self.copy("quotient", "exponent", sizes["quotient"])
        self.copy("r", "divisor", self.layout.divisor_bytes)
        self.point(30, "r", top // 8)
        asm("ld byte, Z")
        asm(f"ori byte, {1 << top % 8:#04x}", "the divisor has its full length")
        asm("st Z, byte")
        for _ in self.each_byte(sizes["remainder"], X="remainder"):
            asm("st X+, r1")
        self.count_from(8 * sizes["quotient"])
        with self.counted("divide"):
            self.point(26, "quotient")
            self.point(30, "remainder")
            asm("clc", "shift the quotient's top bit into the remainder")
            for name, pointer in ("quotient", "X"), ("remainder", "Z"):
                asm(f"ldi steps, lo8({sizes[name]})")
                asm.label("1")
                asm(f"ld byte, {pointer}")
                asm("rol byte")
                asm(f"st {pointer}+, byte")
                asm("dec steps")
                asm("brne 1b")
            self.reduce_once("remainder", "r", sizes["remainder"])
            self.point(26, "quotient")
            asm("ld byte, X")
            asm("sub byte, keep", "the quotient's new bit")
            asm("st X, byte")

    def set_to_one(self, target: str) -> None:
        for _ in self.each_byte(self.size, X=target):
            self.asm("st X+, r1")
        self.point(26, target)
        self.asm("ldi byte, 1", f"{target} = 1")
        self.asm("st X, byte")

    @contextmanager
    def power_frame(self) -> Iterator[None]:
        about = "acc = x to the power of `left` digits, the first of which starts at bit `probe` of `cursor`."
        with self.asm.function(POWER, about):
            yield
            self.asm("ret")

    @contextmanager
    def main_frame(self) -> Iterator[None]:
        asm, arguments = self.asm, self.layout.arguments
        asm.save(CALL_SAVED)
        asm(f"movw YL, r{24 - 2 * arguments.index('work')}", "Y points to work throughout")
        for index, name in enumerate(arguments):
            asm(f"std Y+{2 * index}, r{24 - 2 * index}", name)
            asm(f"std Y+{2 * index + 1}, r{25 - 2 * index}")
        if "modulus" in arguments:
            asm("movw modulusL, r18")
        yield
        asm.restore(CALL_SAVED)
        asm("ret")


def source(layout: Layout) -> str:
    asm = Asm(layout.title)
    asm.registers(**REGISTERS)
    return AvrWriter(asm, layout).source()
