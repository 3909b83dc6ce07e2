"""Every built-in variant by name, and the one place that chooses among the architectures' generators."""

from collections.abc import Iterable

from montleak.errors import InputError, unknown
from montleak.targets.arm.generators.asm import Core
from montleak.targets.catalogue import arm, ecdsa, exponentiation, montgomery, products, rsa, x25519
from montleak.targets.firmware.device import Device
from montleak.targets.variant import Variant

AVR = "avr"


def _by_name(variants: Iterable[Variant]) -> dict[str, Variant]:
    return {variant.name: variant for variant in variants}


AVR_VARIANTS = _by_name(
    (
        *montgomery.VARIANTS,
        *products.VARIANTS,
        *exponentiation.VARIANTS,
        *rsa.VARIANTS,
        *x25519.VARIANTS,
        *ecdsa.VARIANTS,
    )
)
_CATALOGUES = {AVR: AVR_VARIANTS, **{core.value: _by_name(arm.variants(core)) for core in Core}}
"""The variants of each kind of processor: every AVR shares one, and each ARM core has its own."""

VARIANTS = {
    name: AVR_VARIANTS.get(name, variant) for each in _CATALOGUES.values() for name, variant in each.items()
}
"""Every name. A variant takes the same options on every processor, and these are AVR's defaults."""


def processors(name: str) -> list[str]:
    """The kinds of processor for which a variant is written."""
    return [processor for processor, variants in _CATALOGUES.items() if name in variants]


def processor_of(device: Device) -> str:
    return device.family if device.family in _CATALOGUES else device.architecture.name.lower()


def find_variant(name: str, device: Device | None = None) -> Variant:
    """With a device, the version that is written for it."""
    if name not in VARIANTS:
        raise unknown("variant", name, VARIANTS)
    if device is None:
        return VARIANTS[name]
    own = _CATALOGUES.get(processor_of(device), {})
    if name not in own:
        elsewhere = ", ".join("any AVR" if each == AVR else each for each in processors(name))
        here = (
            "`montleak variants` lists the others."
            if own is AVR_VARIANTS
            else f"The {device.name} has: {', '.join(own) or 'no variants'}."
        )
        raise InputError(
            f"{name} is not written for the {device.name}. Its --device can be: {elsewhere}. {here}"
        )
    return own[name]
