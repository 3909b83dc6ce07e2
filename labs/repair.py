"""Lab 8's marker. The machine code that it judges runs in the simulator, and never on the host."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

import montleak
from montleak.errors import FirmwareFault, InputError
from montleak.labs.scoring import Mark
from montleak.targets.catalogue import lab_slot as slot
from montleak.targets.routine import to_ints, to_rows

SIZES = range(12, 20)
_MAX_CYCLES = 50_000
_CORNER_BYTES = np.array([0, 0, 0xFF, 0xFF, 1, 0xFE, 0x7F, 0x80], np.uint8)
_TARGET = """\
firmware = "slot.elf"

[fields]
z = {{ bytes = {size}, secret = true, output = true }}
m = {{ bytes = {size}, input = true, output = true }}
before = {{ bytes = 32, fresh = true }}
after = {{ bytes = 32, output = true }}

[call]
function = "{function}"
args = ["z", "m", "before", "after"]
"""

Bytes = NDArray[np.uint8]
Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]


class _Routine(NamedTuple):
    compute: Callable[[int, int, int], tuple[int, int]]
    """From z, m and their bits: the new z, modulo 2^bits, and whether the routine returns YES."""
    cycles_a_byte: int
    """Of its budget. Unrolled code keeps it with room to spare, and plain loops do not."""


_ROUTINES = {
    "reduce": _Routine(lambda z, m, _: (z - m if z >= m else z, z >= m), 15),
    "distance": _Routine(lambda z, m, _: (abs(z - m), z >= m), 14),
    "halve": _Routine(lambda z, m, _: ((z + z % 2 * m) // 2, z % 2), 15),
    "twice": _Routine(lambda z, m, _: (2 * z - m if 2 * z >= m else 2 * z, 2 * z >= m), 18),
    "normalise": _Routine(lambda z, _, bits: (z << bits - z.bit_length(), z > 0), 90),
}


@dataclass(frozen=True)
class Assignment:
    name: str
    size: int
    """Bytes of an operand."""
    codes: tuple[Byte, Byte] | None = None
    """NO and YES, which are the student's own. In handouts of form 1 nothing is returned."""
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Of the test inputs. A handout has 0, so the marker's are others."""

    def __post_init__(self) -> None:
        if self.name not in _ROUTINES or self.size not in SIZES:
            raise InputError(f"There is no routine {self.name!r} of size {self.size}")

    @property
    def budget(self) -> int:
        return _ROUTINES[self.name].cycles_a_byte * self.size + 20


class _Fails(Exception):
    """Why the code earns nothing."""


def _corner_cases(size: int, count: int, random: np.random.Generator) -> tuple[Bytes, Bytes]:
    """z and m with long runs of 0x00 and 0xff, and close to where a routine's decision turns."""
    shape = count, size

    def sometimes() -> NDArray[np.bool_]:
        return random.random(shape) < random.choice([0, 0.1, 0.5, 0.9, 1], (count, 1))

    def number() -> Bytes:
        corners = np.where(
            sometimes(), random.choice(_CORNER_BYTES, (count, 1)), random.choice(_CORNER_BYTES, shape)
        )
        rows = np.where(sometimes(), corners, random.integers(0, 256, shape, np.uint8))
        return np.where(np.arange(size) < random.integers(0, 4 * size, (count, 1)), rows, 0).astype(np.uint8)

    z, other = number(), number()
    factors, steps = random.choice([1, 1, 2, -1], count).tolist(), random.integers(-1, 2, count).tolist()
    places = (random.integers(0, 8 * size, count) * random.integers(0, 2, count)).tolist()
    near = [
        (factor * value + (step << place)) % 256**size
        for value, factor, step, place in zip(to_ints(z), factors, steps, places, strict=True)
    ]
    return z, np.where(sometimes(), other, to_rows(near, size))


def _all_pairs(size: int, random: np.random.Generator) -> tuple[Bytes, Bytes]:
    """65,536 inputs in which any two bytes of z and m take every pair of values.

    Byte j is a + b·xʲ in GF(256), for all a and b. The first 51 powers of x differ, so two bytes fix a and b.
    """
    a, b = np.indices((256, 256), np.uint8).reshape(2, -1)
    columns = []
    for pad in random.integers(0, 256, 2 * size, np.uint8):
        columns.append(a ^ b ^ pad)
        b = b << 1 ^ (b >> 7) * 0x1B
    return np.column_stack(columns[:size]), np.column_stack(columns[size:])


def _require_right(task: Assignment, target: Path, z: Bytes, m: Bytes) -> int:
    """Runs the code on those inputs, and returns the most cycles that it took."""
    options: dict[str, Any] = {"target": target, "seed": task.seed, "max_cycles": _MAX_CYCLES, "power": False}
    with montleak.record(**options, traces=len(z), inputs={"z": z, "m": m}) as traces:
        seen = dict(traces.fields)
    compute, bits, zs, ms = _ROUTINES[task.name].compute, 8 * task.size, to_ints(z), to_ints(m)
    values, yes = zip(*(compute(*pair, bits) for pair in zip(zs, ms, strict=True)), strict=True)
    results, before, after = (
        to_rows([each % (1 << bits) for each in values], task.size),
        seen["before"],
        seen["after"],
    )
    faults = {
        "gives a wrong result": (seen["z_out"] != results).any(axis=1),
        "changes m": (seen["m_out"] != m).any(axis=1),
        "does not leave r1 zero, and r2 to r17, r28 and r29 as they were": (
            (after[:, 1] != 0) | (after[:, slot.KEPT] != before[:, slot.KEPT]).any(axis=1)
        ),
    }
    if task.codes:
        faults["returns the wrong code in r24"] = (
            after[:, slot.RETURNED] != np.array(task.codes)[np.array(yes, int)]
        )
    for fault, wrong in faults.items():
        if wrong.any():
            at = int(wrong.argmax())
            raise _Fails(
                f"It {fault} for z = {zs[at]:#x} and m = {ms[at]:#x}, "
                f"if the flags start as {before[at, 0]:#04x} and free registers at random."
            )
    return int(seen["cycles"].max()) - slot.CALLER_CYCLES


def _require_constant_time(task: Assignment, target: Path) -> None:
    """Without a tainted branch, skip or address, an AVR's time cannot depend on z."""
    options: dict[str, Any] = {
        "seed": task.seed,
        "max_cycles": _MAX_CYCLES,
        "out": target.with_name("run"),
        "no_store": True,
    }
    taint = montleak.evaluate(target=target, check=["taint"], traces=4096, **options)["checks"]["taint"]
    if taint["verdict"] != "no-leak-detected":
        raise _Fails("It still leaks. " * (taint["verdict"] == "leak") + taint["summary"])
    # If m steers the code, the verdict holds only for the paths that ran.
    if not taint["every_input"] and "none behind" in taint["evidence"]["work"]["statement"]:
        raise _Fails("It branches on a case of m so rare that no test input shows that path to be safe.")


def _judge(task: Assignment, code: bytes, folder: Path) -> int:
    """The most cycles of code that is right and constant-time. The quicker tests come first."""
    (folder / "slot.elf").write_bytes(slot.filled_slot(code))
    target, random = folder / "slot.toml", np.random.default_rng(task.seed)
    target.write_text(_TARGET.format(size=task.size, function=slot.CALLER), encoding="utf-8")
    cycles = _require_right(task, target, *_corner_cases(task.size, 512, random))
    _require_constant_time(task, target)
    for inputs in _corner_cases(task.size, 16384, random), _all_pairs(task.size, random):
        cycles = max(cycles, _require_right(task, target, *inputs))
    return cycles


def mark_code(task: Assignment, answer: Any) -> Mark:
    try:
        code = bytes.fromhex(answer)
    except (TypeError, ValueError):
        raise InputError(
            "The answer must be machine code in hex. `lab.answer_with_code` writes it."
        ) from None
    with tempfile.TemporaryDirectory(prefix="montleak-") as folder:
        try:
            cycles = _judge(task, code, Path(folder))
        except (_Fails, FirmwareFault) as error:
            # The slot's source line means nothing to the student.
            return Mark(0, re.sub(r"( in slot)? \((slot, )?slot\.S:\d+\)", "", " ".join(str(error).split())))
    points = 100 if cycles <= task.budget else 60
    return Mark(points, f"It is right and constant-time, in {cycles} cycles; the budget is {task.budget}.")
