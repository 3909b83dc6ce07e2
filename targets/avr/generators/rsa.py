"""The RSA private-key operation by the Chinese remainder theorem (RFC 8017, section 5.1.2).

It raises the ciphertext to dq modulo q and to dp modulo p, and joins the two by Garner's formula. Apart from
the products' ending, only square-and-multiply and the textbook recombination branch on a secret.

Base blinding needs no inverse. With a random r, c' = c·r^e and c·r^(e−1) cost 19 products modulo n, and

    c'^(d−1) · c·r^(e−1) = c^d · r^(ed−e) · r^(e−1) = c^d.

The second factor goes in after the recombination, so that the recombination works on random numbers too.
"""

from math import gcd

from montleak.targets.avr.asm import CALL_SAVED, Asm
from montleak.targets.avr.generators import endings, hfips
from montleak.targets.avr.generators.exponentiation import REGISTERS, AvrWriter
from montleak.targets.avr.generators.fast import MONTGOMERY_SQUARE
from montleak.targets.avr.generators.rsa_layout import MULTIPLE_BYTES, RsaLayout
from montleak.targets.avr.generators.words import advance, named, pair, pop_all, push_all, repeated
from montleak.targets.schedule import WINDOW_BITS

DECRYPT, ADDITION = "rsa_decrypt", "add_p_if_negative"
_LOOK_UP = "look_up_digit"
_HALF, _RECOMBINE, _WIDE_PRODUCT = "power_modulo_prime", "recombine", "multiply_modulo_n"
_BLINDING_SQUARES = 16
"""e − 1 = 2^16."""
_BANK = named("bank", 16)
"""r2 to r17, while the table is scanned."""


class _Writer(AvrWriter):
    layout: RsaLayout

    def point(self, register: int, name: str, distance: int = 0) -> None:
        if name in self.layout.parts:
            whole, offset = self.layout.parts[name]
            self.point(register, whole, offset + distance)
        elif name == "modulus":
            self.asm(f"movw r{register}, modulusL", "this prime's constants")
            self.move(register, distance)
        else:
            super().point(register, name, distance)

    def multiply(self, target: str, a: str, b: str) -> None:
        asm = self.asm
        asm.remark(f"{target} = {a} * {b}")
        if self.layout.ending_bytes:
            self.point(16, "ending")
            asm("movw r14, r16")
        for register, name in (24, target), (22, a), *([(20, b)] if a != b else []):
            self.point(register, name)
        asm("movw r18, modulusL")
        self.point(16, "product_work")
        asm(f"call {MONTGOMERY_SQUARE if a == b else self.layout.product}")

    def multiply_modulo_n(self, target: str, a: str, b: str) -> None:
        self.asm.remark(f"{target} = {a} * {b} modulo n")
        for register, name in (24, target), (22, a), (20, b), (18, "n_inverse"):
            self.point(register, name)
        self.asm(f"call {_WIDE_PRODUCT}")

    def add_product(self, total: str, a: str, b: str, b_bytes: int) -> None:
        """A plain product in rows. `total` and `a` have a prime's length, and `total` grows by `b_bytes`."""
        asm, length = self.asm, self.layout.plain
        asm.remark(f"{total} += {a} times {b}, as integers")
        asm.registers(**pair("next", 24), factor=22, high=23, rows=17, zero=16)
        asm("clr zero")
        self.point(24, b)
        self.point(30, total)
        with repeated(asm, f"add_row_to_{total}", "rows", b_bytes):
            asm("movw XL, nextL")
            asm("ld factor, X+")
            asm("movw nextL, XL")
            asm("clr high")
            for _ in self.each_byte(length, X=a):
                asm("ld byte, X+")
                asm("mul byte, factor")
                asm("ld byte, Z")
                for term in "byte", "high":
                    asm(f"add r0, {term}")
                    asm("adc r1, zero")
                asm("st Z+, r0")
                asm("mov high, r1")
            asm("st Z, high")
            advance(asm, "Z", 1 - length, "the next row starts a byte higher")
        asm("clr r1")

    def subtract(self, total: str, term: str) -> None:
        """It leaves the borrow in the carry flag."""
        self.asm.remark(f"{total} -= {term}")
        for _ in self.each_byte(self.layout.plain, X=total, Z=term):
            self.asm("ld byte, X")
            self.asm("ld other, Z+")
            self.asm("sbc byte, other")
            self.asm("st X+, byte")

    def add(self, total: str, term: str, *, under_mask: bool) -> None:
        self.asm.remark(f"{total} += {term}{' & keep' if under_mask else ''}")
        for _ in self.each_byte(self.layout.plain, X=total, Z=term):
            self.asm("ld byte, X")
            self.asm("ld other, Z+")
            if under_mask:
                self.asm("and other, keep")
            self.asm("adc byte, other")
            self.asm("st X+, byte")

    def add_if_negative(self, total: str, term: str) -> None:
        self.asm("sbc keep, keep", "0xff if the difference is negative, else 0")
        self.add(total, term, under_mask=True)

    def clear_lowest_bit(self, name: str) -> None:
        self.point(30, name)
        self.asm("ld byte, Z")
        self.asm("andi byte, 0xfe", f"{name} -= 1, since it is odd")
        self.asm("st Z, byte")

    def fill_table(self) -> None:
        self.asm.label("fill_table")
        self.copy("table[0]", "one")
        self.copy("table[1]", "x")
        for entry in range(2, 2**WINDOW_BITS):
            factors = (entry - 1, 1) if entry % 2 else (entry // 2, entry // 2)
            self.multiply(f"table[{entry}]", *(f"table[{each}]" for each in factors))

    def look_up_function(self) -> None:
        """Each pass gathers some columns of all entries in registers, at four cycles a byte."""
        asm, bank = self.asm, _BANK[: gcd(self.size, len(_BANK))]
        kept = [f"r{number}" for number in range(2, 2 + len(bank))]
        with asm.function(_LOOK_UP, "u = table[the exponent's next digit], reading every entry."):
            self.next_digit()
            asm.registers(**{name: number for number, name in enumerate(bank, 2)})
            asm.registers(digit=22, countdown=23, passes=24)
            asm("mov digit, choice")
            push_all(asm, kept)
            self.point(26, "u")
            self.point(30, "table[0]")
            with repeated(asm, "scan_columns", "passes", self.size // len(bank)):
                for register in bank:
                    asm(f"clr {register}")
                asm("mov countdown, digit")
                with repeated(asm, "scan_table", "steps", 2**WINDOW_BITS):
                    asm("subi countdown, 1")
                    asm("sbc keep, keep", "0xff for the digit's entry, else 0")
                    for register in bank:
                        asm("ld byte, Z+")
                        asm("and byte, keep")
                        asm(f"or {register}, byte")
                    advance(asm, "Z", self.size - len(bank), "the same columns of the next entry")
                for register in bank:
                    asm(f"st X+, {register}")
                advance(asm, "Z", len(bank) - 2**WINDOW_BITS * self.size, "the next columns of table[0]")
            pop_all(asm, kept)
            asm("ret")

    def power_function(self) -> None:
        """The window starts from its first digit's entry, and squares wherever it can."""
        if self.schedule.name != "window":
            super().power_function()
            return
        with self.power_frame():
            self.fill_table()
            self.asm.label("first_digit")
            self.asm(f"rcall {_LOOK_UP}")
            self.copy("acc", "u")
            self.count_from(self.schedule.length - 1)
            with self.counted("next_digit"):
                for target, source in ("t", "acc"), ("acc", "t"), ("t", "acc"), ("x", "t"):
                    self.multiply(target, source, source)
                self.asm.label("multiply_by_entry")
                self.asm(f"rcall {_LOOK_UP}")
                self.multiply("acc", "x", "u")
        self.look_up_function()

    def half_function(self) -> None:
        asm, layout = self.asm, self.layout
        with asm.function(_HALF, "t = input ^ exponent, modulo the prime whose constants are at `modulus`."):
            if layout.blind_base:
                self.clear_lowest_bit("exponent")
            if layout.blind_exponent:
                asm.label("blind_exponent")
                self.copy("t", "prime")
                self.clear_lowest_bit("t")
                self.add_product("exponent", "t", "multiple", MULTIPLE_BYTES)
            asm.label("reduce_input")
            asm.remark("input = low + W * high, and u = -W * high modulo the prime")
            self.copy("t", "input_high", layout.plain)
            self.multiply("u", "t", "fold")
            self.reduce_once("u", "prime", self.size)
            self.copy("t", "input", layout.plain)
            self.reduce_once("t", "prime", self.size)
            self.subtract("t", "u")
            self.add_if_negative("t", "prime")
            asm.label("convert_in")
            self.multiply("x", "t", "radix")
            asm.label("take_power")
            self.power("exponent", self.schedule.length)
            asm.label("convert_out")
            self.set_to_one("u")
            self.multiply("t", "acc", "u")
            self.reduce_once("t", "prime", self.size)
            asm("ret")

    def recombination_functions(self, *, branching: bool) -> None:
        asm, plain = self.asm, self.layout.plain
        about = "Garner's formula, for p > q and t = m_p: joined = m_q + q * ((m_p - m_q) / q mod p)."
        with asm.function(_RECOMBINE, about):
            self.subtract("t", "m_q")
            asm(f"rcall {ADDITION}")
            asm.label("divide_by_q")
            self.multiply("u", "t", "coefficient")
            self.reduce_once("u", "prime", self.size)
            asm.label("multiply_by_q")
            self.copy("joined", "m_q", plain)
            self.add_product("joined", "q", "u", plain)
            asm("ret")
        with asm.function(ADDITION, "t += p, if the carry flag holds a borrow."):
            if branching:
                asm("brcc 2f", "the difference is not negative")
                asm.label("add_p")
                self.add("t", "p", under_mask=False)
                asm.label("2")
            else:
                self.add_if_negative("t", "p")
            asm("ret")

    def blind_base(self) -> None:
        self.asm.label("blind_base")
        self.asm.remark("blinder is r in Montgomery form, and result is scratch space until the end")
        self.copy("blinded", "blinder", 2 * self.layout.plain)
        self.count_from(_BLINDING_SQUARES // 2)
        with self.counted("square_blinder"):
            self.multiply_modulo_n("result", "blinded", "blinded")
            self.multiply_modulo_n("blinded", "result", "result")
        self.asm.label("make_blinding_pair")
        self.multiply_modulo_n("result", "ciphertext", "blinded")
        self.multiply_modulo_n("blinded", "result", "blinder")
        self.multiply_modulo_n("unblinder", "result", "n_radix")

    def wide_product_function(self) -> None:
        asm, size = self.asm, 2 * self.layout.plain
        about = f"{_WIDE_PRODUCT}(result, a, b, modulus)\nA looped Montgomery product, with a masked ending."
        asm.registers(carry=endings.CARRY)
        with asm.function(_WIDE_PRODUCT, about):
            asm.save(CALL_SAVED)
            hfips.multiply(asm, size)
            asm("clr r1")
            asm.restore(CALL_SAVED)
            asm.registers(**endings.REGISTERS)
            endings.masked(asm, size)

    def half(self, prime: str) -> None:
        self.asm.label(f"half_{prime}")
        self.copy("exponent", f"d{prime}", self.layout.plain)
        if self.layout.blind_exponent:
            self.copy("multiple", f"{prime}_multiple", MULTIPLE_BYTES)
        self.point(24, f"{prime}_constants")
        self.asm("movw modulusL, r24")
        self.asm(f"rcall {_HALF}")

    def rsa_source(self, *, branching: bool) -> str:
        asm, layout = self.asm, self.layout
        about = (
            f"{DECRYPT}({', '.join(layout.arguments)})\n"
            f"result = ciphertext ^ d mod n, for n = p * q of {16 * layout.plain} bits.\n"
            f"precomputed holds {', '.join(layout.precomputed)}.\n"
            f"work is {layout.work_bytes} bytes of scratch space."
        )
        with asm.function(DECRYPT, about), self.main_frame():
            if layout.blind_base:
                self.blind_base()
            self.half("q")
            self.copy("m_q", "t", layout.plain)
            self.half("p")
            asm(f"rcall {_RECOMBINE}")
            if layout.blind_base:
                asm.label("unblind")
                self.multiply_modulo_n("result", "joined", "unblinder")
                self.reduce_once("result", "n", 2 * layout.plain)
        self.recombination_functions(branching=branching)
        self.half_function()
        self.power_function()
        if layout.blind_base:
            self.wide_product_function()
        return asm.text()


def source(layout: RsaLayout, *, branching: bool) -> str:
    """With `branching`, the recombination adds p under a branch. Otherwise it adds p under a mask."""
    asm = Asm(f"RSA-CRT by the schedule {layout.schedule.name}. Every * is a Montgomery product.")
    asm.registers(**REGISTERS)
    return _Writer(asm, layout).rsa_source(branching=branching)
