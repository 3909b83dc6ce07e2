"""The writer of AVR assembly source."""

import re
from collections.abc import Iterable

from montleak.targets.avr.architecture import XMEGA
from montleak.targets.firmware.device import Device
from montleak.targets.generators.listing import Listing

CALL_SAVED = (*range(2, 18), 28, 29)
"""Registers that avr-gcc expects a function to preserve. It also expects r1 to be zero on return."""


def with_relative_calls(source: str) -> str:
    """For a device without `call`. Its flash is so small that `rcall` reaches all of it."""
    return re.sub(r"(?m)^( +)call ", r"\1rcall", source)


class Asm(Listing):
    def __init__(self, header: str, device: Device | None = None) -> None:
        """With a device, generators may choose the addressing modes that are fastest on it."""
        super().__init__(header)
        self.xmega = device is not None and device.family == XMEGA

    def save(self, registers: Iterable[int]) -> None:
        """Pushes those of `registers` that the caller expects preserved."""
        for number in sorted(set(registers).intersection(CALL_SAVED)):
            self(f"push r{number}")

    def restore(self, registers: Iterable[int]) -> None:
        for number in sorted(set(registers).intersection(CALL_SAVED), reverse=True):
            self(f"pop r{number}")
