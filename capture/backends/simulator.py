"""The simulator back end: runs a call in montleak's engine, for outputs, cycle counts and power traces."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.capture.backends.execution import (
    DEFAULT_MAX_CYCLES,
    RANDOM_RAN_OUT,
    Execution,
    require_random_left,
    runaway,
)
from montleak.capture.backends.long_runs import Runs
from montleak.capture.time_base import Sampling
from montleak.errors import FirmwareFault, InputError
from montleak.leakage_models.profile import DEFAULT_PROFILE, Profile, load_profile
from montleak.targets.firmware.architecture import Instruction
from montleak.targets.firmware.call import Call
from montleak.targets.firmware.elf import Firmware
from montleak.targets.routine import Rows

if TYPE_CHECKING:
    from montleak._engine import _How

PIECE_SAMPLES = 16 << 20
"""Longer recordings come in pieces of about this many samples, counted over all traces."""
NO_ADDRESS = (1 << 32) - 1

_FAULTS = {
    "illegal-opcode": "Illegal opcode {value:#06x} at {where}: the {device} has no such instruction{named}.",
    "unimplemented": "The firmware runs `{text}` at {where}, and the simulator does not model it.",
    "unaligned": "Unaligned access: `{text}` at {where} uses {value:#06x}, which the {device} refuses.",
    "wrong-state": "The instruction at {where} jumps to {value:#06x} and changes between ARM and Thumb code. "
    "The simulator runs only ARM code on the ARM7TDMI, and a Cortex-M has only Thumb: "
    "there a function in assembly needs `.thumb_func`.",
    "wild-address": "Wild address: the instruction at {where} uses {value:#06x}, outside the RAM.",
    "wild-jump": "Wild address: the instruction at {where} goes on at {value:#06x}, outside the firmware.",
    "wild-flash-read": "Wild address: the instruction at {where} reads {value:#06x}, outside the flash.",
    "stack-overflow": "Stack overflow at {where}: the stack pointer fell to {value:#06x}.",
    "unsupported": "The firmware sleeps or writes to flash at {where}, and the simulator can do neither.",
    "random-ran-out": RANDOM_RAN_OUT,
    "no-trigger": "The firmware took its commands and waits at {where} for more, but raised no trigger. "
    "Check simpleserial.version, and each command's letter and size.",
    "trigger-stuck": "The firmware waits for input at {where} while its trigger is still high.",
    "second-trigger": "The trigger rises a second time at {where}. A trace is one pulse: "
    "keep the trigger high over the whole operation, or name the command to record in simpleserial.trigger.",
}


@dataclass(frozen=True)
class Noise:
    """What a batch's noise is drawn from: the campaign's random key, and the index of its first trace."""

    key: tuple[int, int]
    first_trace: int


def _padded(values: tuple[float, ...], size: int) -> list[float]:
    return [*values, *[0.0] * (size - len(values))]


@contextmanager
def explained_faults(firmware: Firmware, max_cycles: int, inputs: Rows | None = None) -> Iterator[None]:
    """Turns a fault in the engine into an error that names the address and its source line."""
    try:
        yield
    except _engine.CoreFault as fault:
        kind, address, value = fault.args
        where = firmware.describe(address)
        if kind == "runaway":
            raise runaway(where, max_cycles, inputs, value) from None
        require_random_left(firmware, address)
        device, architecture = firmware.device, firmware.device.architecture
        if kind == "illegal-opcode" and (name := architecture.unmodelled(device, value)):
            raise FirmwareFault(
                f"The firmware runs {name} at {where}, and the simulator does not model it."
            ) from None
        text = architecture.refused_text(firmware, address)
        named = f" as `{text}`" if text else ""
        raise FirmwareFault(
            _FAULTS[kind].format(where=where, value=value, device=device.name, text=text, named=named)
        ) from None


class Probe:
    """A profile's weights, prepared for one program's instructions."""

    def __init__(self, program: _engine.Program, profile: Profile | None) -> None:
        self._program, self._profile = program, profile or load_profile(DEFAULT_PROFILE)
        self._scopes: dict[int, _engine.Scope] = {}

    def how(self, sampling: Sampling, noise: Noise) -> "_How":
        """The engine's arguments for recording: the weights, the window and the noise key."""
        program, profile, per_cycle = self._program, self._profile, sampling.samples_per_cycle
        if per_cycle not in self._scopes:
            assert profile.sources.keys() <= set(program.sources), "a profile of another architecture"
            self._scopes[per_cycle] = _engine.Scope(
                program,
                [_padded(profile.sources.get(name, ()), _engine.SOURCE_CYCLES) for name in program.sources],
                [
                    _padded(profile.pattern.get(op, ()), _engine.INSTRUCTION_CYCLES)
                    for op in program.mnemonics
                ],
                list(profile.bit_weights),
                [[profile.slope * tap for tap in profile.taps(at, per_cycle)] for at in range(per_cycle)],
                profile.noise,
                profile.rest,
                profile.adc_bits,
                profile.coupling,
            )
        window = (sampling.offset, sampling.decimation, sampling.limit)
        return self._scopes[per_cycle], window, noise.key, noise.first_trace


class Simulator:
    def __init__(
        self,
        firmware: Firmware,
        call: Call,
        max_cycles: int = DEFAULT_MAX_CYCLES,
        threads: int = 1,
        profile: Profile | None = None,
    ) -> None:
        self.firmware, self.call = firmware, call
        self._max_cycles, self._threads = max_cycles, threads
        self.program = self._boot()
        self._runs = Runs(self.program, threads)
        profile = profile or load_profile(firmware.device.profile, firmware.device.architecture.key)
        self._how = Probe(self.program, profile).how

    def _boot(self) -> _engine.Program:
        firmware, call, max_cycles = self.firmware, self.call, self._max_cycles
        assert not call.exchange, "a board image needs `simulator_for`"
        with self.explained_faults():
            return firmware.device.architecture.boot(firmware, call, max_cycles)

    def under(self, profile: Profile) -> Self:
        """A simulator of the same booted program with another profile."""
        other = copy.copy(self)
        other._how = Probe(self.program, profile).how
        return other

    def instruction(self, address: int) -> Instruction:
        return self.firmware.device.architecture.instruction(self.program, self.firmware, address)

    def explained_faults(self, inputs: Rows | None = None) -> AbstractContextManager[None]:
        return explained_faults(self.firmware, self._max_cycles, inputs)

    def _execution(self, outputs: NDArray[np.uint8], cycles: NDArray[np.uint64]) -> Execution:
        return Execution(self.call.unpack(outputs), cycles.view(np.int64))

    def run(self, inputs: Rows) -> Execution:
        with self.explained_faults(inputs):
            return self._execution(*self._runs.run(self.call.pack(inputs)))

    def cycles(self, rows: NDArray[np.uint8]) -> NDArray[np.int64]:
        """The cycle counts of those packed inputs."""
        with self.explained_faults():
            return self._runs.run(np.ascontiguousarray(rows))[1].view(np.int64)

    def paths(self, rows: NDArray[np.uint8]) -> _engine.Paths:
        """Follows the traces of those packed inputs in lock step."""
        return _engine.Paths(self.program, np.ascontiguousarray(rows), self._threads)

    def first_divergence(self, rows: NDArray[np.uint8]) -> tuple[int, int] | None:
        """The cycle and address of the first instruction after which a trace leaves the first's path."""
        if self._runs.known_to_share_a_path(rows):
            return None
        with self.explained_faults():
            return self.program.first_divergence(rows)

    def visits(self, rows: NDArray[np.uint8], symbol: str, numbers: range) -> NDArray[np.int64]:
        """The cycles from arrivals at a function or label, counted from 0, until that function returns.

        The result is traces × visits × (start, stop), with zeros for a visit that a trace does not make.
        """
        found = self.firmware.symbol(symbol)
        if not found.is_code:
            raise InputError(f"{symbol} is a variable, not a function.")
        with self.explained_faults():
            return self.paths(rows).visits(found.address, numbers.start, numbers.stop).view(np.int64)

    def addresses_at(self, rows: NDArray[np.uint8], cycles: NDArray[np.int64]) -> NDArray[np.uint32]:
        """The instruction's address in each trace's own row of `cycles`, or `NO_ADDRESS` past its end."""
        if not cycles.size:
            return np.zeros(cycles.shape, np.uint32)
        if len(rows) == 1 and self._runs.long:
            with self.explained_faults():
                path = self._runs.path(rows.tobytes())
            return path.addresses_at(cycles[0].clip(0).astype(np.uint64))[None]
        order = np.argsort(cycles[:1] if (cycles == cycles[:1]).all() else cycles, axis=1, kind="stable")
        ascending = np.ascontiguousarray(np.take_along_axis(cycles, order, axis=1).clip(0), np.uint64)
        addresses = np.empty(cycles.shape, np.uint32)
        with self.explained_faults():
            np.put_along_axis(addresses, order, self.paths(rows).addresses_at(ascending), axis=1)
        return addresses

    def record(
        self, inputs: Rows, sampling: Sampling, noise: Noise
    ) -> tuple[Execution, Iterator[NDArray[np.int16]]]:
        """Runs the inputs, and gives their traces as pieces that follow each other in time."""
        rows = self.call.pack(inputs)
        if len(rows) * sampling.limit > PIECE_SAMPLES:
            execution = self.run(inputs)
            sampling = sampling.part(slice(int(sampling.lengths(execution.cycles).max())))
            if len(rows) * sampling.limit > 2 * PIECE_SAMPLES:
                return execution, self._pieces(rows, sampling, noise)
        traces = np.zeros((len(rows), sampling.limit), np.int16)
        with self.explained_faults(inputs):
            outcome = self.program.record(rows, self._threads, self._how(sampling, noise), traces)
        execution = self._execution(*outcome)
        return execution, iter([traces[:, : sampling.lengths(execution.cycles).max()]])

    def glimpse(self, inputs: Rows, sampling: Sampling, noise: Noise) -> NDArray[np.int16]:
        """Records only the window of `sampling`. The firmware stops there, so there are no outputs."""
        pieces = list(self._pieces(self.call.pack(inputs), sampling, noise))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)

    def _pieces(
        self, rows: NDArray[np.uint8], sampling: Sampling, noise: Noise
    ) -> Iterator[NDArray[np.int16]]:
        stream = self.program.stream(rows, self._threads, self._how(sampling, noise))
        step = max(1, PIECE_SAMPLES // len(rows))
        for start in range(0, sampling.limit, step):
            piece = np.zeros((len(rows), min(step, sampling.limit - start)), np.int16)
            with self.explained_faults():
                stream.read(piece)
            yield piece

    def accumulate(
        self,
        inputs: Rows,
        sampling: Sampling,
        noise: Noise,
        groups: NDArray[np.uint8],
        sums: _engine.PowerSums,
    ) -> Execution:
        """Adds the traces to a t-test's sums as they are made, and keeps none."""
        how = self._how(sampling, noise)
        with self.explained_faults(inputs):
            outcome = self.program.accumulate(self.call.pack(inputs), self._threads, how, groups, sums)
        return self._execution(*outcome)

    def sweep(
        self,
        inputs: Rows,
        sampling: Sampling,
        noise: Noise,
        groups: NDArray[np.uint8],
        segments: Sequence[tuple[int, int]],
        held: int,
    ) -> _engine.Sweep:
        """The firmware stops at the last sample that is summed. Run the inputs first, to find any fault."""
        rows, how = self.call.pack(inputs), self._how(sampling, noise)
        return _engine.Sweep(self.program, rows, self._threads, how, groups.tobytes(), segments, held)
