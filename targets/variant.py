"""The interface of a built-in variant: `Parameters` in, a `Blueprint` of the firmware out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from montleak.targets.firmware.device import Device
from montleak.targets.landmarks import Landmarks
from montleak.targets.routine import Routine


@dataclass(frozen=True)
class Parameters:
    """The user's choices, checked and with defaults filled in."""

    bits: int
    modulus: int
    """Odd and below 2^bits; 0 for a variant that has none."""
    device: Device
    options: Mapping[str, int | str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """Bytes of an operand."""
        return self.bits // 8


@dataclass(frozen=True)
class Blueprint:
    """A firmware's sources, and the description of what it computes."""

    sources: Mapping[str, str]
    """File name (`.S` or `.c`) to text."""
    operation: Routine
    landmarks: Landmarks = field(default_factory=Landmarks)
    radix_bits: int | None = None
    """The Montgomery radix is 2 to this power."""
    window: str | None = None
    """For a long operation: the part that t-tests look at unless the user names another."""
    secrets_only: bool = False
    """Only a dependence on the secret fields is a leak. Otherwise a dependence on any operand is."""
    variable_bytes: int = 0
    """The SRAM that the sources' own global variables take."""

    @property
    def routines(self) -> list[Routine]:
        """Every entry point: the operation, and the one that runs its step alone."""
        step = self.landmarks.step
        return [self.operation, *([step.alone] if step and step.alone else [])]


@dataclass(frozen=True)
class Variant:
    name: str
    summary: str
    generate: Callable[[Parameters], Blueprint]
    """Raises `InputError` for parameters that the method cannot take."""
    default_modulus: str | None = "auto"
    """A name from `moduli`; None for a variant that has no modulus."""
    options: Mapping[str, int | str] = field(default_factory=dict)
    """The variant's own options, with their defaults."""
    own_modulus: Callable[[Mapping[str, int | str]], int] | None = None
    """From those options to the modulus, if they fix it, as a curve does. Its size is then `bits`."""
    default_bits: int | None = None
    """For a variant without a modulus whose size is not the usual one."""
