"""Builds a built-in variant from its name and options."""

from dataclasses import replace

from montleak.errors import InputError
from montleak.targets.avr.asm import with_relative_calls
from montleak.targets.catalogue import moduli
from montleak.targets.catalogue.variants import find_variant
from montleak.targets.devices import DEFAULT_DEVICE, find_device
from montleak.targets.firmware import harness
from montleak.targets.firmware.device import Device
from montleak.targets.firmware.elf import Firmware
from montleak.targets.firmware.toolchain import build_elf
from montleak.targets.target import Target
from montleak.targets.variant import Parameters, Variant

_STACK_BYTES = 64
"""The SRAM that the buffers must leave free for the stack."""


def _parameters(
    variant: Variant,
    bits: int | None,
    modulus: int | str | None,
    device: Device,
    options: dict[str, int | str],
) -> Parameters:
    for name in options.keys() - variant.options.keys():
        raise InputError(f"{variant.name} has no option --{name.replace('_', '-')}.")
    options = {**variant.options, **options}
    if variant.own_modulus:
        own = moduli.resolve(None, variant.own_modulus(options))
        # A run's recorded settings repeat both.
        if bits not in (None, own[0]) or (modulus is not None and moduli.resolve(bits, modulus) != own):
            raise InputError(
                f"{variant.name} takes its size and modulus from its curve. Leave out --bits and --modulus."
            )
        bits, number = own
    elif variant.default_modulus is not None:
        bits, number = moduli.resolve(bits, variant.default_modulus if modulus is None else modulus)
    elif modulus is None:
        bits, number = moduli.checked_bits(variant.default_bits if bits is None else bits), 0
    else:
        raise InputError(f"{variant.name} has no modulus. Give its size with --bits.")
    return Parameters(bits, number, device, options)


def build_target(
    variant: str,
    *,
    bits: int | None = None,
    modulus: int | str | None = None,
    device: str = DEFAULT_DEVICE,
    **options: int | str,
) -> Target:
    chip = find_device(device)
    entry = find_variant(variant, chip)
    parameters = _parameters(entry, bits, modulus, chip, options)
    blueprint = entry.generate(parameters)
    routines = blueprint.routines
    if "mul" in chip.lacks:
        raise InputError(
            f"{entry.name} needs a multiplier, and the {chip.name} has none. Choose another --device."
        )
    if "jmp" in chip.lacks:
        adapted = {name: with_relative_calls(text) for name, text in blueprint.sources.items()}
        blueprint = replace(blueprint, sources=adapted)
    needed = sum(harness.buffer_sizes(routines).values()) + blueprint.variable_bytes + _STACK_BYTES
    if needed > chip.sram_bytes:
        smaller = "" if entry.own_modulus else "fewer --bits or "
        raise InputError(
            f"{entry.name} at {parameters.bits} bits needs {needed} bytes of SRAM, and the {chip.name} has "
            f"{chip.sram_bytes}. Choose {smaller}another --device."
        )
    sources = {**blueprint.sources, harness.FILE_NAME: harness.harness_source(routines)}
    firmware = Firmware(chip, build_elf(sources, chip), sources)
    return Target(entry.name, entry.summary, parameters, blueprint, firmware)
