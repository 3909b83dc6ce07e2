"""The inner step of the `fast` method: up to eight cached bytes times one byte, at five cycles a product.

A window of as many bytes as the cache slides up the sum, in registers. One step computes

    window + cache * byte + addend

which always fits one byte more than the window. The lowest byte is then final, and drops out of the window.
So no register is cleared, and no carry runs further than four bytes. The generator renames the registers as
the window slides, so none is copied either.
"""

from montleak.targets.avr.asm import Asm
from montleak.targets.avr.generators.cursor import Cursor
from montleak.targets.avr.generators.words import add_bytes, named

CACHE, _POOL = named("cache", 8), named("w", 14)
REGISTERS = {name: number for number, name in enumerate([*_POOL, *CACHE, "byte", "zero"], start=2)}
"""r2 to r25, for `Asm.registers`."""


def even_parts(total: int, most: int) -> list[range]:
    """`range(total)` cut into the fewest parts of at most `most`, as equal as they can be."""
    count = -(-total // most)
    return [range(total * index // count, total * (index + 1) // count) for index in range(count)]


def _partner(register: str) -> str:
    """The other half of the pair that `movw` would write."""
    return _POOL[_POOL.index(register) ^ 1]


class Window:
    def __init__(self, asm: Asm, width: int) -> None:
        self._asm = asm
        self.bytes = _POOL[:width]
        """The registers that hold the window now, lowest byte first."""
        self.cache = CACHE[:width]
        self._free = set(_POOL[width:])

    def _take_pair(self) -> list[str]:
        low = next(each for each in _POOL[::2] if {each, _partner(each)} <= self._free)
        self._free -= {low, _partner(low)}
        return [low, _partner(low)]

    def _park(self, index: int) -> list[str]:
        """Multiplies, and copies the product to a free pair, since the next `mul` overwrites r1:r0."""
        registers = self._take_pair()
        self._asm(f"mul {CACHE[index]}, byte")
        self._asm(f"movw {registers[0]}, r0")
        return registers

    def _group(self, group: range, carry: str | None) -> str:
        """Adds the products of `group` and a carry byte, and returns the register with the next carry byte.

        Products of odd index do not overlap each other, nor do those of even index: two carry chains add
        them all. The high byte of the top product catches both carries, and cannot overflow.
        """
        top_low, top_high = self._park(group[-1])
        for parity in 1, 0:
            terms = {group.start: carry} if parity and carry else {}
            for index in reversed(group[parity::2]):
                if index == group[-1]:
                    terms[index] = top_low
                elif index > group[parity]:
                    terms[index], terms[index + 1] = self._park(index)
                else:
                    self._asm(f"mul {CACHE[index]}, byte")
                    terms[index], terms[index + 1] = "r0", "r1"
            for index, term in sorted(terms.items()):
                total = self.bytes[index]
                if term == top_low and index == len(self.bytes) - 1 and _partner(total) in self._free:
                    # The sum goes next to the window's new top byte, which frees a whole pair.
                    total, term = term, total
                    self.bytes[index] = total
                self._asm(f"{'adc' if index > min(terms) else 'add'} {total}, {term}")
                self._free |= {term}.intersection(_POOL)
            if terms:
                self._asm(f"adc {top_high}, zero")
        return top_high

    def start(self) -> str:
        """The first step, for a window that is still zero: products of even index are only copied."""
        width = len(self.bytes)
        self._free = set(_POOL)
        self.bytes = [register for index in range(0, width, 2) for register in self._park(index)]
        terms = [register for index in range(3, width, 2) for register in self._park(index)]
        self._asm(f"mul {CACHE[1]}, byte")
        if width % 2 == 0:
            self.bytes.append(terms.pop())
        add_bytes(self._asm, self.bytes[1:], ["r0", "r1", *terms])
        self._free.update(terms)
        return self.slide()

    def take(self) -> str:
        """A free register, if possible one that leaves every free pair whole."""
        register = min(self._free, key=lambda each: (_partner(each) in self._free, _POOL.index(each)))
        self._free.remove(register)
        return register

    def accumulate(self, addend: tuple[Cursor, int] | None = None) -> None:
        """window += cache * byte + addend, which makes the window a byte wider."""
        carry = None
        if addend:
            carry = self.take()
            addend[0].peek(carry, addend[1], "the sum so far")
        for group in even_parts(len(self.bytes), 5 if len(self.bytes) == 5 else 4):
            carry = self._group(group, carry)
        if not carry:
            carry = self.take()
            self._asm(f"clr {carry}")
        self.bytes.append(carry)

    def slide(self) -> str:
        """Drops the lowest byte, and returns its register, which is valid until the next step."""
        lowest = self.bytes.pop(0)
        self._free.add(lowest)
        return lowest

    def step(self, addend: tuple[Cursor, int] | None = None) -> str:
        self.accumulate(addend)
        return self.slide()
