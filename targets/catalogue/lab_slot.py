"""Firmware with an empty stretch of flash, the slot, into which lab 8's marker copies machine code.

A student assembles their own source, and hands in its bytes. So marking runs no compiler on a student's text,
and `.incbin` or `#include` can read only the student's own files.

The slot's code is `uint8_t f(uint8_t *z, const uint8_t *m)`. `CALLER` calls it with given values
in the other registers and the flags, and reports what the registers hold afterwards.
"""

from montleak.errors import InputError
from montleak.targets.avr.asm import CALL_SAVED
from montleak.targets.devices import DEFAULT_DEVICE, find_device
from montleak.targets.firmware.elf import Firmware
from montleak.targets.firmware.toolchain import BuildFailure, build_elf, building

CALLER = "call_slot"
"""`void call_slot(uint8_t *z, const uint8_t *m, const uint8_t before[32], uint8_t after[32])`.

Byte n of each array is register n. The flags start as `before[0]`, r1 as zero, and r30 as `before[31]`.
"""
CALLER_CYCLES = 135
"""What it adds to the cycles of the slot's code."""
KEPT, RETURNED = list(CALL_SAVED), 24
ADDRESS, CODE_BYTES, VARIABLE_BYTES = 0x1000, 4096, 256
_EMPTY = b"\xff" * CODE_BYTES
_SOURCE = f"""\
        .lcomm  variables, {VARIABLE_BYTES}
        .global {CALLER}
        .type   {CALLER}, @function
{CALLER}:
        push    r18
        push    r19
        movw    r30, r20
        .irp    n, 0, {", ".join(map(str, range(2, 22)))}, 26, 27, 28, 29, 31
        ldd     r\\n, Z+\\n
        .endr
        mov     r30, r31
        out     0x3f, r0
        call    slot
        pop     r31
        pop     r30
        .irp    n, 1, {", ".join(map(str, KEPT))}, {RETURNED}
        std     Z+\\n, r\\n
        .endr
        ret
        .size   {CALLER}, . - {CALLER}

        .org    {ADDRESS}
        .type   slot, @function
slot:
        .fill   {CODE_BYTES}, 1, 0xff
        .size   slot, . - slot
"""
BARE = ("-nostartfiles", "-nostdlib")
"""Flags that leave out the start-up code and the libraries."""


def empty_slot() -> Firmware:
    sources, device = {"slot.S": _SOURCE}, find_device(DEFAULT_DEVICE)
    return Firmware(device, build_elf(sources, device, BARE), sources)


def filled_slot(code: bytes) -> bytes:
    """The ELF file, with that code in the slot."""
    if len(code) > CODE_BYTES:
        raise InputError(f"The code has {len(code):,} bytes, and the most is {CODE_BYTES:,}.")
    return empty_slot().elf.replace(_EMPTY, code + _EMPTY[len(code) :], 1)


def _linked(sources: dict[str, str]) -> Firmware:
    device = find_device(DEFAULT_DEVICE)
    with building(device) as build:
        try:
            objects = build.compile_generated(sources, ())
            return Firmware(
                device, build.link(objects, [*BARE, f"-Wl,-Ttext={ADDRESS:#x}"], build.scratch), {}
            )
        except BuildFailure as failure:
            raise InputError(f"The code does not assemble:\n{failure.output}") from None


def machine_code(source: str, function: str) -> bytes:
    """Assembles a whole source file for the slot, so that running it from its start calls `function`."""
    sources = {"answer.S": source}
    firmware = _linked(sources)
    if firmware.symbol(function).address != ADDRESS:
        # The linker puts this section first.
        firmware = _linked(sources | {"entry.S": f'.section .vectors, "ax"\nrjmp {function}\n'})
    data, variables = (
        firmware.symbol(end).address - firmware.device.sram_start for end in ("_edata", "_end")
    )
    if data or variables > VARIABLE_BYTES:
        raise InputError(
            f"The code may have {VARIABLE_BYTES} bytes of variables, without initial values, as from .lcomm. "
            "Put constants in flash."
        )
    return firmware.flash[ADDRESS:]
