"""A function in the firmware, described by its inputs, its outputs and its right answer."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from montleak.errors import InputError

Rows = dict[str, NDArray[np.uint8]]
"""Each field's values, as an array of traces × bytes in memory order."""

Role = Literal["public", "secret", "fresh", "output"]
"""`fresh` is masking randomness, which every plan draws anew for each trace."""

Stated = tuple[tuple[int, int], ...]
"""I/O registers that always read the same: the data address and the value of each, a word of the core."""

BIT = "bit"
"""The key under which a reference gives the secret bits, traces × k."""


@dataclass(frozen=True)
class Field:
    name: str
    size: int
    role: Role
    below: int | None = None
    """Random values are uniform below this number; without it, over all `size` bytes."""
    by_value: bool = False
    """Passed itself, not through a pointer."""
    overwrites: str | None = None
    """For an output that is computed in place: the input field whose buffer it ends up in."""
    derived: Callable[[Rows], NDArray[np.uint8]] | None = None
    """For an input that depends on others: computes it from the drawn inputs. These run in field order."""
    variable: str | None = None
    """The firmware's global variable that holds it, in place of a buffer in the harness."""
    endian: Literal["little", "big"] = "little"
    """How its bytes read as a number, for `below` and for edge cases."""
    constant: bytes | None = None
    """Its value in every trace."""
    fixed: bytes | None = None
    """Its value in the fixed group."""
    ephemeral: bool = False
    """A secret that is used once, such as a nonce. An attack meets a new one in every trace."""

    def number(self, data: bytes) -> int:
        return int.from_bytes(data, self.endian)

    def encode(self, value: Any, giver: str) -> bytes:
        """A user's bytes, array of bytes or integer, as this field's bytes. `giver` starts the complaint."""
        try:
            if isinstance(value, numbers.Integral | np.bool_):
                data = int(value).to_bytes(self.size, self.endian, signed=int(value) < 0)
            else:
                data = bytes(value.tolist() if isinstance(value, np.ndarray) and value.ndim else value)
        except (TypeError, ValueError, OverflowError):
            data = b""
        if len(data) != self.size:
            raise InputError(
                f"{giver} must give {self.name} as {self.size} bytes, or as an integer that fits them, "
                f"not {repr(value)[:80]}."
            )
        return data

    @property
    def bound(self) -> int:
        return self.below or 1 << 8 * self.size


class Command(NamedTuple):
    letter: str
    fields: tuple[str, ...]
    """The fields whose bytes, one after another, make up the command's data."""
    subcommand: int | None = None


class Exchange(NamedTuple):
    """The SimpleSerial commands that are sent to a board image for one trace."""

    version: str
    """The SimpleSerial version."""
    commands: tuple[Command, ...]
    reply: str | None = None
    """The output field that takes the last reply."""
    armed: int | None = None
    """The number of the command that raises the trigger, if earlier ones do too."""


class Inside(NamedTuple):
    """An argument that points `offset` bytes into a field or a buffer."""

    name: str
    offset: int


class AddressOf(NamedTuple):
    """An argument that points to a variable or a function of the firmware."""

    symbol: str


Argument = str | int | Inside | AddressOf


class EarlierCall(NamedTuple):
    """A call that every trace makes before the measured one."""

    function: str
    args: tuple[Argument, ...]


@dataclass(frozen=True)
class RandomSource:
    """A function or an I/O register that hands out the bytes of an input field, one after another."""

    field: str
    counter: str
    """The name of the scratch buffer that counts the bytes taken."""
    register: int | None = None
    function: str | None = None
    args: tuple[str, ...] = ()
    """The function's parameters, in the target file's words."""
    returns: int | str = 0
    """A constant, or as in "random16" the size of a random result."""


@dataclass(frozen=True)
class Routine:
    """A C-callable function. In `args`, a name passes that field or buffer, and a number is an `int`."""

    function: str
    args: tuple[Argument, ...]
    fields: tuple[Field, ...]
    reference: Callable[[Rows], Rows]
    """`reference(inputs)` gives the expected outputs that are known, and any secret decisions under `BIT`."""
    constants: Mapping[str, bytes] = field(default_factory=dict)
    """Public data in SRAM that is the same in every trace, such as the modulus."""
    scratch: Mapping[str, int] = field(default_factory=dict)
    """Sizes of the work buffers that `args` point to."""
    coin: str | None = None
    """For a step that runs alone: the one-byte input field, 0 or 1, that sets the secret bit."""
    setup: str | None = None
    """A function without arguments that runs once, after the start-up code."""
    before: tuple[EarlierCall, ...] = ()
    random: RandomSource | None = None
    returns: str | None = None
    """The output field that takes the return value."""
    expect_return: int | None = None
    """The return value that every call must give."""
    draw: Callable[[tuple[int, int], range, NDArray[np.uint8]], Rows] | None = None
    """`draw(random_key, traces, groups)` gives input fields that replace those that the plan draws."""
    unmask: Callable[[Rows], NDArray[np.uint8]] | None = None
    """From the fields that `draw` gives to the secret that their shares stand for, traces × bytes."""
    exchange: Exchange | None = None
    """Set if the routine runs by SimpleSerial commands, not by a call. The trigger marks the trace."""
    registers: Stated = ()
    initial: tuple[tuple[int, int], ...] = ()
    """The processor's registers that hold a known byte as the call starts: the location and value of each."""
    declassified: tuple[str, ...] = ()
    """Functions whose return values are public."""

    @property
    def inputs(self) -> tuple[Field, ...]:
        return tuple(each for each in self.fields if each.role != "output")

    @property
    def outputs(self) -> tuple[Field, ...]:
        return tuple(each for each in self.fields if each.role == "output")

    def completed(self, inputs: Rows) -> Rows:
        """`inputs`, with the derived fields computed."""
        for each in self.inputs:
            if each.derived:
                inputs = inputs | {each.name: each.derived(inputs)}
        return inputs


def to_rows(values: Iterable[int], size: int) -> NDArray[np.uint8]:
    data = bytearray().join(value.to_bytes(size, "little") for value in values)
    return np.frombuffer(data, np.uint8).reshape(-1, size)


def to_ints(rows: NDArray[np.uint8]) -> list[int]:
    data, size = rows.tobytes(), rows.shape[1]
    return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]


def by_integers(function: Callable[..., Mapping[str, int]], **sizes: int) -> Callable[[Rows], Rows]:
    """A reference from a function of one trace, which takes each input field as an integer keyword.

    `sizes` gives the bytes of each value that it returns: `by_integers(f, result=32, bit=1)`.
    """

    def reference(inputs: Rows) -> Rows:
        columns = [to_ints(rows) for rows in inputs.values()]
        answers = [function(**dict(zip(inputs, row, strict=True))) for row in zip(*columns, strict=True)]
        return {name: to_rows((each[name] for each in answers), size) for name, size in sizes.items()}

    return reference
