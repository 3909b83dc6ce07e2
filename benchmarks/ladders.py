"""The long routine in benchmarks/long/, at any length."""

import re
import shutil
from pathlib import Path

_FOLDER = Path(__file__).with_name("long")
_STEP_CYCLES = 282_700
"""Of one step of the ladder, with avr-gcc 5.4."""


def ladder_target(cycles: float, folder: Path) -> Path:
    """Writes a target file into `folder`, for a routine of at least about that many cycles."""
    shutil.copy(_FOLDER / "ladder.c", folder)
    text = (_FOLDER / "ladder.toml").read_text(encoding="utf-8")
    file = folder / "ladder.toml"
    file.write_text(re.sub(r"STEPS=\d+", f"STEPS={-(-cycles // _STEP_CYCLES):.0f}", text), encoding="utf-8")
    return file
