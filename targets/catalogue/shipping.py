"""Builds the images that a wheel carries, so that its users need no avr-gcc. setup.py runs this."""

import shutil
import sys
from collections.abc import Iterator

from montleak.errors import SetupError
from montleak.targets.avr.board import target_image
from montleak.targets.catalogue import lab_slot as slot
from montleak.targets.catalogue.build import build_target
from montleak.targets.catalogue.variants import AVR_VARIANTS
from montleak.targets.firmware.toolchain import SHIPPED, image_name
from montleak.targets.target import Target

_P64 = 2**64 - 59


def _targets() -> Iterator[Target]:
    yield from map(build_target, AVR_VARIANTS)
    for name in ("hfips-masked", "hfips-conditional"):
        yield build_target(name, device="atmega328p")
        yield build_target(name, device="atmega128")
        yield build_target(name, modulus="p25519")
    # The labs use these.
    yield build_target("hfips-conditional", modulus=_P64)
    yield build_target("mul-product-scanning", bits=64)
    yield build_target("ecdsa-ladder", curve="opf160")
    yield build_target("exp-conditional", modulus=_P64, exponent_bits=24)
    yield build_target("exp-masked", modulus=_P64, exponent_bits=24)
    yield build_target("exp-conditional", modulus=_P64, exponent_bits=24, blind="base")
    yield build_target("exp-walter", modulus=_P64, exponent_bits=32)
    yield build_target("exp-walter", modulus=_P64, exponent_bits=32, schedule="ladder")
    yield build_target("exp-walter", modulus=_P64, exponent_bits=64, schedule="window")
    yield build_target("exp-masked", modulus=_P64, exponent_bits=32, schedule="ladder")
    yield build_target("exp-conditional", modulus=_P64, exponent_bits=64)
    for schedule in ("ladder", "window"):
        yield build_target("exp-conditional", modulus=_P64, exponent_bits=24, schedule=schedule)


def _images() -> dict[str, bytes]:
    """Each ELF file under its name in the cache."""
    targets = list(_targets())
    plain = [target.firmware for target in targets]
    boards = dict(target_image(target).compiled for target in targets)
    empty = slot.empty_slot()
    images = {image_name(each.sources, each.device): each.elf for each in plain}
    return images | boards | {image_name(empty.sources, empty.device, slot.BARE): empty.elf}


def main() -> None:
    shutil.rmtree(SHIPPED, ignore_errors=True)
    try:
        images = _images()
    except SetupError as error:
        print(f"This wheel will carry no firmware, so its users need avr-gcc. {error}", file=sys.stderr)
        return
    SHIPPED.mkdir()
    for name, elf in images.items():
        (SHIPPED / name).write_bytes(elf)


if __name__ == "__main__":
    main()
