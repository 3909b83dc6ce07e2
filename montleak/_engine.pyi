"""Types of the native engine, whose source is in engine/src."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

LANES: int

def simd_paths() -> list[str]: ...
def choose_simd(name: str) -> None: ...

# Statistics: engine/src/stats

BLOCK_WIDTH: int

class PowerSums:
    def __new__(cls, order: int, state: bytes | None = None) -> PowerSums: ...
    @property
    def samples(self) -> int: ...
    @property
    def limit(self) -> int: ...
    def grow(self, samples: int) -> None: ...
    def shift(self, offset: int) -> None: ...
    def add(
        self,
        traces: NDArray[np.int16] | NDArray[np.int64],
        lengths: NDArray[np.uint64],
        groups: NDArray[np.uint8],
        threads: int,
    ) -> None: ...
    def merge(self, other: PowerSums) -> None: ...
    def counts(self) -> NDArray[np.int64]: ...
    def central_sums(self, first: int, out: NDArray[np.float64]) -> None: ...

def central_sums(
    traces: NDArray[np.float32] | NDArray[np.float64],
    lengths: NDArray[np.uint64],
    groups: NDArray[np.uint8],
    order: int,
    threads: int,
    out: NDArray[np.float64],
) -> None: ...
def welch(
    parts: Sequence[NDArray[np.float64]],
    stretches: Sequence[tuple[int, Sequence[float]]],
    out: NDArray[np.float64],
) -> None:
    """Fills `out` with t and, if it has five rows, the groups' means and variances.

    `parts` are samples × 4, as `Sweep.add_codes` fills them, and are added up. A stretch is a sample, and how
    many traces of each group reach the samples before it.
    """

def add_classes(
    traces: NDArray[np.int16] | NDArray[np.float32] | NDArray[np.float64],
    lengths: NDArray[np.uint64],
    labels: NDArray[np.uint32],
    classes: int,
    state: NDArray[np.float64],
    threads: int,
) -> None: ...
def add_products(
    traces: NDArray[np.int16] | NDArray[np.float64],
    lengths: NDArray[np.uint64],
    hypotheses: NDArray[np.int16] | NDArray[np.float64],
    state: NDArray[np.float64],
    threads: int,
) -> None: ...
def tally_hypotheses(
    hypotheses: NDArray[np.int16] | NDArray[np.float64],
    slots: NDArray[np.uint32],
    tallies: NDArray[np.float64],
) -> None: ...
def tally_table(
    table: NDArray[np.float64], counts: NDArray[np.float64], tallies: NDArray[np.float64]
) -> None: ...
def snr(
    blocks: tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.uint32]],
    counts: NDArray[np.float64],
    out: NDArray[np.float64],
    threads: int,
) -> None: ...
def correlations(
    blocks: tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.uint32]],
    guessed: NDArray[np.float64],
    out: NDArray[np.float64],
    threads: int,
) -> None: ...
def table_correlations(
    blocks: tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.uint32]],
    table: NDArray[np.float64],
    counts: NDArray[np.float64],
    guessed: NDArray[np.float64],
    out: NDArray[np.float64],
    threads: int,
) -> None: ...

# Simulator: engine/src/sim

SIMULATOR_REVISION: int
MNEMONICS: list[str]
SOURCES: list[str]
SOURCE_CYCLES: int
INSTRUCTION_CYCLES: int
"""The length of a mnemonic's pattern. The cycles of a longer instruction repeat its last entry."""
PULSE_CYCLES: int

ARM_MNEMONICS: list[str]
"""The classes of instruction for which an ARM profile gives a pattern.

mov       mov, mvn, movw, movt, adr          mul       any multiplication with a 32-bit result
add       add, adc                           mull      any with a 64-bit result, and umaal
sub       sub, sbc, rsb, rsc                 div       udiv, sdiv
and       and, bic                           ldr, str  one word, also vldr and vstr, and swp
orr       orr, orn                           ldrb, strb  a byte or a halfword
eor       eor                                ldm, stm  several words: also ldrd, pop, vldm, vpush, ...
cmp       cmp, cmn, tst, teq                 b         b, a conditional branch, cbz, cbnz, tbb, tbh
shift     lsl, lsr, asr, ror, rrx            bl        bl, blx
extend    uxtb, sxtah, ...                   bx        bx
bitfield  bfi, ubfx, rev, rbit, clz, pkhbt   it        it
simd      uadd16, sel, ssat, qadd, usad8     nop       nop, barriers, hints, mrs, msr, cps
vmov      vmov, vmrs, vmsr                   .word     what the core cannot run
"""
ARM_SOURCES: list[str]
"""What an ARM profile weighs. A weight counts set bits, and a distance the bits that change.

In an instruction's first cycle:
  fetch_distance         its encoding against the next instruction's. It does not depend on data.
  operand_a_weight, operand_a_distance    the first operand bus: Rn, or a load's or store's base
  operand_b_weight, operand_b_distance    the second: Rm before any shift, an immediate, or stored data
  operand_c_weight, operand_c_distance    the accumulator of a multiplication
  operands_distance      the first operand against the second
In its last cycle:
  result_weight, result_distance          the result bus, also of a comparison, but not of a load
  multiplier_weight, multiplier_distance  a multiplication's result, of 32 or 64 bits
  register_distance      a register's new value against its old one, also for a load
  flags_distance
For each word that is moved, in its own cycle. The last word's is the last before any refill:
  address_bus_distance   one cycle before the data, if the instruction has one
  load_weight, store_weight               the bytes that are moved
  load_bus_distance      the whole aligned word, against that of the last load
  store_bus_distance     the stored bytes, against those of the last store
  data_bus_distance      the bytes that are moved, against those of the last load or store
  store_distance         the stored bytes, against those that they overwrite

A profile's eight bit weights apply to each byte of a word.
"""
ARM_FLAGS: int
"""64. An ARM location is 4n + k for byte k of register rn, `ARM_FLAGS` + k for the APSR, `ARM_FLOATS`
+ 4n + k for sn, or else an address in RAM. Only presets may name sp, and nothing may name lr or pc."""
ARM_FLOATS: int
"""128."""

_Rows = NDArray[np.uint8]
_Outcome = tuple[_Rows, NDArray[np.uint64]]
_How = tuple[Scope, tuple[int, int, int], tuple[int, int], int]
_Io = tuple[tuple[int, int, bytes] | None, Sequence[tuple[int, int]]]

_ArmCore = Literal["arm7tdmi", "cortex-m0", "cortex-m3", "cortex-m4"]

class CoreFault(Exception):
    """Its arguments are a kind, the instruction's address and a value.

    On ARM, the value of "illegal-opcode" (the core has no such instruction) and of "unimplemented" (it has,
    and the simulator has not: floating-point arithmetic, svc, wfi) is the encoding. A 32-bit Thumb
    instruction has its first halfword on top. "unaligned" gives a data address that the core refuses, and
    "wrong-state" the target of a jump to Thumb code on the ARM7TDMI, or to ARM code on a Cortex-M. A store to
    flash is "wild-address".
    """

class Program:
    def __new__(
        cls,
        image: bytes,
        device: tuple[int, int, int, bool, bool, bool],
        boot_to: int,
        entry: int,
        stack_limit: int,
        presets: list[tuple[int, int]],
        inputs: list[int],
        outputs: list[int],
        max_cycles: int,
        setup: int | None = None,
        io: _Io | None = None,
        before: int | None = None,
        random: tuple[int, int, int, int] | None = None,
    ) -> Program: ...
    @staticmethod
    def arm(
        core: _ArmCore,
        image: bytes,
        flash_start: int,
        ram: tuple[int, int],
        *,
        entry: int,
        stack: int,
        stack_limit: int,
        inputs: Sequence[int],
        outputs: Sequence[int],
        max_cycles: int,
        presets: Sequence[tuple[int, int]] = (),
        boot: tuple[int, int] | None = None,
        setup: int | None = None,
        before: int | None = None,
        peripherals: Sequence[tuple[int, int]] = (),
        stated: Sequence[tuple[int, int]] = (),
        random: tuple[int, int, int, int] | None = None,
    ) -> Program:
        """An ARM program. Addresses count bytes, and bit 0 of a code address is ignored.

        `image` lies at `flash_start`, and is the only code. `ram` is a start, from 256 up, and a size. RAM
        and registers start as zero, and sp as `stack`.

        Once: the start-up code runs from `boot[0]` until it comes to `boot[1]`. Then the function `setup`
        runs, and then `presets`, which are (location, byte), are written. See `ARM_FLAGS` for locations.

        In each trace: every byte of the input row goes to its location in `inputs`. The function `before`
        runs unmeasured, and the registers are put back. `entry` is called, with a return address in lr, and
        the trace ends when it returns. Arguments on the stack lie from sp up, so preset sp below them.

        `peripherals` are (start, size) of address ranges that act as plain storage. They start as zero, but
        for the (address, 32-bit value) in `stated`, which are registers even outside those ranges. Any
        other address outside the image and RAM is a fault.

        `random` is a register's address, that of a 16-bit count of bytes taken, and the start and end of an
        input in RAM. Each read of the register takes as many of the input's next bytes as it is wide.
        """
    @property
    def sources(self) -> list[str]:
        """`SOURCES` or `ARM_SOURCES`: the order in which a `Scope` takes their weights."""
    @property
    def mnemonics(self) -> list[str]:
        """`MNEMONICS` or `ARM_MNEMONICS`, likewise."""
    def run(self, inputs: _Rows, threads: int) -> _Outcome: ...
    def run_with_paths(self, inputs: _Rows, threads: int) -> tuple[_Outcome, NDArray[np.uint64]]:
        """With a hash of each trace's path and timing. It is 0 if a trace in the same `LANES` has another."""
    def record(self, inputs: _Rows, threads: int, how: _How, traces: NDArray[np.int16]) -> _Outcome: ...
    def accumulate(
        self, inputs: _Rows, threads: int, how: _How, groups: _Rows, sums: PowerSums
    ) -> _Outcome: ...
    def stream(self, inputs: _Rows, threads: int, how: _How) -> Stream: ...
    def addresses(self, row: bytes, start: int, end: int) -> NDArray[np.uint32]: ...
    def first_divergence(self, inputs: _Rows) -> tuple[int, int] | None: ...
    def instruction(self, address: int) -> tuple[str, str, int]:
        """Its text, its mnemonic in a profile, and its usual cycles. On ARM the text is that mnemonic."""
    def instruction_bytes(self, address: int) -> int: ...

class Path:
    """The whole path of one trace, for looking up cycles in any order."""

    def __new__(cls, program: Program, row: bytes) -> Path: ...
    def addresses_at(self, cycles: NDArray[np.uint64]) -> NDArray[np.uint32]: ...

class Paths:
    def __new__(cls, program: Program, inputs: _Rows, threads: int) -> Paths: ...
    def visits(self, address: int, first: int, end: int) -> NDArray[np.uint64]: ...
    def addresses_at(self, cycles: NDArray[np.uint64]) -> NDArray[np.uint32]: ...
    def glimpses(self, scopes: Sequence[Scope], cycles: NDArray[np.uint64]) -> NDArray[np.int16]:
        """Traces × scopes × cycles. `cycles` has an ascending row for each trace, or one for all."""
    def flow_graph(self) -> tuple[list[tuple[int, int]], list[int], list[int], list[int]]: ...
    def decisions(
        self, forks: list[tuple[int, list[int]]], within: NDArray[np.uint64], limit: int
    ) -> NDArray[np.uint64]: ...

class Board:
    def __new__(
        cls,
        image: bytes,
        device: tuple[int, int, int, bool, bool, bool],
        uart: tuple[int, int, int],
        trigger: tuple[int, int, int | None],
        transmit_pin: tuple[int, int] | None,
        external_clock: bool,
        stack_limit: int,
        io: _Io,
    ) -> Board: ...
    @staticmethod
    def stm32f3(
        core: _ArmCore,
        image: bytes,
        flash_start: int,
        ram: tuple[int, int],
        *,
        reset: tuple[int, int],
        stack_limit: int,
        peripherals: Sequence[tuple[int, int]],
        stated: Sequence[tuple[int, int]],
        external_clock: bool,
    ) -> Board: ...
    @property
    def program(self) -> Program: ...
    @property
    def cycle(self) -> int: ...
    @property
    def address(self) -> int: ...
    @property
    def trigger(self) -> bool: ...
    def write(self, data: bytes) -> None: ...
    def read(self) -> bytes: ...
    def peek(self, address: int) -> int: ...
    def run(self, until: int) -> tuple[bool, list[Pulse]]: ...
    def exchange(self, input_bytes: int, reply_bytes: int, armed_with: int, max_cycles: int) -> Program: ...

class Pulse:
    @property
    def start(self) -> int: ...
    @property
    def cycles(self) -> int: ...
    def record(self, how: _How) -> NDArray[np.int16]: ...

class Stream:
    def read(self, traces: NDArray[np.int16]) -> None: ...

class Sweep:
    """Traces that are summed a block of samples at a time, and separately for each segment of them.

    The first `held` machines pause between blocks. Any others run from their start for each block.
    """

    def __new__(
        cls,
        program: Program,
        inputs: _Rows,
        threads: int,
        how: _How,
        groups: bytes,
        segments: Sequence[tuple[int, int]],
        held: int,
    ) -> Sweep: ...
    def add_codes(self, sums: NDArray[np.float64]) -> None:
        """Adds the next samples to segments × samples × (Σx and Σx² in group 0, the same in group 1)."""
    def powers(self, order: int, width: int) -> list[PowerSums]:
        """Each segment's sums of the next `width` samples."""

class Scope:
    def __new__(
        cls,
        program: Program,
        sources: list[list[float]],
        pattern: list[list[float]],
        bits: list[float],
        pulses: list[list[float]],
        noise: float,
        rest: float,
        adc_bits: int,
        coupling: tuple[float, float, float] | None,
    ) -> Scope: ...

_Sink = Literal["branch", "skip", "jump", "address", "peripheral", "latency"]

class TaintReport:
    findings: list[tuple[int, _Sink, int, int, list[int], int | None]]
    traces: int
    steered: bool
    read_secret: bool
    wrote_output: bool
    outputs: bytes
    secret_cycles: list[tuple[int, int]]
    executed: int
    reachable: int
    untaken_branch: int | None
    read: list[bool]
    unmodelled: list[tuple[int, str, int, int]]
    residue: list[tuple[int, int]]
    stated: list[int]
    declassified: list[int]

def follow_taint(
    program: Program,
    inputs: _Rows,
    varying: bytes,
    secret: bytes,
    *,
    buffers: Sequence[tuple[int, int, int]] = (),
    variables: Sequence[tuple[int, int]] = (),
    declassified: Sequence[int] = (),
    storage: Sequence[int] = (),
    latches: Sequence[int] = (),
    random_counter: int | None = None,
    random_function: int | None = None,
    library: Sequence[tuple[int, int]] = (),
) -> TaintReport: ...
def draw(key: tuple[int, int], first_trace: int, count: int, largest: bytes) -> _Rows: ...
def montgomery(a: _Rows, b: _Rows, modulus: bytes, radix_bytes: int) -> tuple[_Rows, _Rows]: ...
