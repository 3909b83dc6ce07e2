"""Traces as a student gets them: plain arrays by name, all in memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import montleak
from montleak._resources import require_memory
from montleak.errors import unknown


@dataclass(frozen=True, repr=False)
class Traces:
    """`traces["power"]` is traces × samples of ADC codes, and zero after a trace has ended.

    Every other name has one row a trace too: `cycles`, `bit`, and the operands and the result as bytes,
    least significant first.
    """

    arrays: Mapping[str, NDArray[Any]]
    simulated: bool

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.arrays:
            raise unknown("name", name, self.arrays)
        # Wide types, so that a student's sums and products do not wrap round.
        return self.arrays[name].astype(np.float64 if name == "power" else np.int64)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def numbers(self, name: str) -> list[int]:
        """An operand or the result as Python integers."""
        return [int.from_bytes(row.tobytes(), "little") for row in self[name].astype(np.uint8)]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"{len(self):,} {'simulated' if self.simulated else 'measured'} traces: {shapes}"


def record(options: dict[str, Any], *, power: bool = True, fields: bool = True) -> Traces:
    """Calls `montleak.record`, and holds what it gives. A board ignores `noise`, having its own.

    In the simulator the samples take one run of the firmware, and the fields another.
    """
    if options.get("backend") == "chipwhisperer":
        options = options | {"noise": None}
    with montleak.record(**options, power=power, campaign="lab") as traces:
        # A student's code takes the samples as floats.
        require_memory(12 * math.prod(traces.shape), "Holding the traces", "Record fewer, or a window.")
        arrays = {"power": traces[:]} if power else {}
        if fields:
            arrays |= {name: rows for name, rows in traces.fields.items() if name != "group"}
    if "bit" in arrays:
        arrays["bit"] = arrays["bit"][:, 0]
    return Traces(arrays, bool(traces.simulated))


def only(traces: Traces, *names: str) -> Traces:
    return Traces({name: traces.arrays[name] for name in names}, traces.simulated)


def with_power(traces: Traces, power: NDArray[Any]) -> Traces:
    """The traces with other samples, which are rounded to ADC codes."""
    return Traces({**traces.arrays, "power": np.rint(power).astype(np.int16)}, traces.simulated)
