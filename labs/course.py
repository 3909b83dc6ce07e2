"""The list of labs."""

from collections.abc import Iterable
from pathlib import Path

from montleak.errors import InputError
from montleak.labs.capture import read_capture
from montleak.labs.challenges import (
    assembly,
    factor,
    ladder,
    mask,
    misaligned,
    nonces,
    real,
    sequence,
    signs,
    timing,
    tvla,
    weights,
)
from montleak.labs.tasks import Bench, Lesson, Setting

_MODULES = weights, timing, tvla, mask, sequence, factor, signs, assembly, real, misaligned, ladder, nonces
LESSONS: dict[int, Lesson] = {module.LESSON.number: module.LESSON for module in _MODULES}


def choose_lessons(
    numbers: Iterable[int], options: Setting, capture: Path | None
) -> tuple[list[Lesson], Bench]:
    """Those labs in order, and a bench that has all that they need."""
    lessons = []
    for number in sorted(set(numbers)):
        if number not in LESSONS:
            raise InputError(f"There is no lab {number}. They are numbered 1 to {len(LESSONS)}.")
        if LESSONS[number].needs_capture and not capture:
            raise InputError(
                f"Lab {number} needs measured AES-128 traces. Read them with `montleak import`, and give "
                "the result as --capture FILE.h5. docs/labs.md names public ones."
            )
        lessons.append(LESSONS[number])
    return lessons, Bench(options, read_capture(capture) if capture else None)
