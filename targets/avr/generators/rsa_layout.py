"""Where the numbers of an RSA private-key operation lie: in its arguments and in its `work` buffer."""

from dataclasses import dataclass
from functools import cached_property

from montleak.targets.avr.generators.words import WORD
from montleak.targets.generators.exponentiation import Layout

MULTIPLE_BYTES = 8
"""Of the random r in a blinded exponent, dp + r·(p − 1)."""

_ARGUMENTS = ["result", "ciphertext", "p", "q", "dp", "dq", "precomputed", "work"]


@dataclass(frozen=True)
class RsaLayout(Layout):
    """`plain` counts the bytes of a prime. `schedule` is that of one half, and has no blinding of its own."""

    product_bytes: int
    """The work space that a product asks for."""
    blind_base: bool
    blind_exponent: bool

    @property
    def arguments(self) -> list[str]:
        return _ARGUMENTS + ["random"] * bool(self.random)

    @property
    def prime_constants(self) -> dict[str, int]:
        """The sizes of what is precomputed for each prime. With R the Montgomery radix and W = 256^plain:

        −1/M mod 2^32, the prime M, R² mod M, R mod M, and −W·R mod M.
        """
        return {"inverse": WORD, **dict.fromkeys(["prime", "radix", "one", "fold"], self.size)}

    @property
    def precomputed(self) -> dict[str, int]:
        """The sizes of the parts of that argument. `coefficient` is R/q mod p."""
        sizes = dict.fromkeys(["q_constants", "p_constants"], sum(self.prime_constants.values()))
        wide = {"n_inverse": WORD, "n": 2 * self.plain, "n_radix": 2 * self.plain}
        return sizes | {"coefficient": self.size} | (wide if self.blind_base else {})

    @property
    def random(self) -> dict[str, int]:
        """The sizes of the parts of that argument."""
        multiples = dict.fromkeys(["q_multiple", "p_multiple"], MULTIPLE_BYTES) if self.blind_exponent else {}
        return multiples | ({"blinder": 2 * self.plain} if self.blind_base else {})

    @cached_property
    def parts(self) -> dict[str, tuple[str, int]]:
        """For a number that is part of another: that other, and the offset in it."""
        wholes = {"modulus": self.prime_constants, "precomputed": self.precomputed, "random": self.random}
        parts = {"input": ("blinded" if self.blind_base else "ciphertext", 0)}
        parts["joined"] = ("blinded" if self.blind_base else "result", 0)
        parts["input_high"] = ("input", self.plain)
        for whole, sizes in wholes.items():
            parts |= {name: (whole, sum(list(sizes.values())[:at])) for at, name in enumerate(sizes)}
        return parts

    @cached_property
    def sizes(self) -> dict[str, int]:
        sizes = super().sizes | {"exponent": self.schedule.exponent_bytes, "m_q": self.plain}
        if self.blind_exponent:
            sizes["multiple"] = MULTIPLE_BYTES
        if self.blind_base:
            sizes |= dict.fromkeys(["blinded", "unblinder"], 2 * self.plain)
        return sizes | {"product_work": self.product_bytes}
