"""Two 256-bit Montgomery products for the Cortex-M4, beside Unicorn with no hook, on one thread.

    python benchmarks/against_unicorn.py [SIMD-PATH]

One is the variant hfips-masked, which keeps its sums in registers. The other is compiled from the C in
benchmarks/compiled/, which keeps them in memory. Stores are slow in Unicorn, so its rates differ much.

Unicorn is timed at its quickest, called from a loop in the emulated code, and that rate is the peer. Its rate
with one `emu_start` a call is printed too. Our side is timed twice: the engine alone, on inputs that are
ready, and the whole of `montleak.evaluate`, with inputs, the variant's reference check and the report. The
targets are for the whole command. If Rainbow (github.com/Ledger-Donjon/rainbow) is installed, it records the
Hamming distance of each register write.

Each figure is the best of several rounds, in CPU time. The exit status is 1 if a target is missed.
"""

import importlib.util
import struct
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import unicorn
from measuring import Goal, choose_simd, finish
from unicorn import arm_const

import montleak
from montleak import _engine
from montleak.capture.backends.simulator import Probe
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Random
from montleak.capture.time_base import Sampling
from montleak.leakage_models.profile import load_profile
from montleak.targets.catalogue.build import build_target
from montleak.targets.firmware.call import locations
from montleak.targets.target import Target
from montleak.targets.user.load import load_target

VARIANT, DEVICE, ROUNDS = "hfips-masked", "cortex-m4", 3
COMPILED = Path(__file__).with_name("compiled") / "product.toml"
TARGETS = {"timing": 20, "tvla": 4}
INSTRUCTIONS = {"timing": 4_000_000_000, "tvla": 800_000_000}
"""How many a whole command runs."""
ENGINE_TRACES, UNICORN_CALLS, RAINBOW_CALLS = 1 << 14, 10_000, 20
DRIVER = 0x1000_0000
# again: mov r0, r4; mov r1, r5; mov r2, r6; mov r3, r7; blx r8; subs r9, #1; bne again
LOOP = struct.pack("<8H", 0x4620, 0x4629, 0x4632, 0x463B, 0x47C0, 0xF1B9, 0x0901, 0xD1F7)


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


class Product:
    """Each method that measures gives calls a second. `options` name the target to `montleak.evaluate`."""

    def __init__(self, target: Target, /, **options: object) -> None:
        self.name, self.firmware, self.options = target.name, target.firmware, options
        profile = load_profile(target.firmware.device.profile)
        campaign = Campaign("benchmark", target, target.blueprint.operation, Random(), 1, Bench())
        self.program, self.call = campaign.simulator.program, campaign.simulator.call
        traces = range(ENGINE_TRACES)
        inputs, self.groups = campaign.draw(traces)
        self.rows = self.call.pack(inputs)
        self.expected, (cycles,) = self.program.run(self.rows[:1], 1)
        self.how = Probe(self.program, profile).how(Sampling(limit=int(cycles)), campaign.noise(traces))
        addresses = self.program.addresses(self.rows[0].tobytes(), 0, int(cycles))
        self.instructions = 1 + int(np.count_nonzero(np.diff(addresses)))

    def _emulated(
        self, emulator: unicorn.Uc, run: Callable[[int, int], object], starts: int, calls_a_start: int
    ) -> float:
        device = self.firmware.device
        for start, size in (device.flash_start, 1 << 20), (device.sram_start, 1 << 20), (DRIVER, 4096):
            emulator.mem_map(start, size)
        emulator.mem_write(device.flash_start, self.firmware.flash)
        emulator.mem_write(DRIVER, LOOP)
        stack, reset = struct.unpack_from("<2I", self.firmware.flash)
        emulator.reg_write(arm_const.UC_ARM_REG_SP, stack)
        run(reset, self.call.boot_to)
        inputs = zip(locations(self.call.inputs), self.rows[0].tobytes(), strict=True)
        given = dict(self.call.presets) | dict(inputs)
        for location, value in given.items():
            if location >= device.sram_start:
                emulator.mem_write(location, bytes([value]))
        arguments = struct.unpack("<4I", bytes(given.get(at, 0) for at in range(16)))
        for number, value in enumerate([*arguments, self.call.entry | 1], 4):
            emulator.reg_write(arm_const.UC_ARM_REG_R0 + number, value)

        def work() -> None:
            for _ in range(starts):
                emulator.reg_write(arm_const.UC_ARM_REG_R9, calls_a_start)
                run(DRIVER | 1, DRIVER + len(LOOP))

        rate = starts * calls_a_start / seconds(work)
        found = b"".join(emulator.mem_read(*span) for span in self.call.outputs.values())
        assert found == self.expected.tobytes(), "the peer computed another product"
        return rate

    def in_unicorn(self, starts: int) -> float:
        emulator = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        emulator.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        return self._emulated(emulator, emulator.emu_start, starts, UNICORN_CALLS // starts)

    def in_rainbow(self) -> float:
        from rainbow import HammingDistance, TraceConfig
        from rainbow.generics import rainbow_cortexm

        rainbow = rainbow_cortexm(trace_config=TraceConfig(register=HammingDistance()))
        rainbow.setup()
        rate = self._emulated(rainbow.emu, rainbow.start, 1, RAINBOW_CALLS)
        assert len(rainbow.trace) > RAINBOW_CALLS * self.instructions / 2, "Rainbow recorded too little"
        return rate

    def in_engine(self, check: str) -> float:
        if check == "timing":
            return 8 * ENGINE_TRACES / seconds(lambda: [self.program.run(self.rows, 1) for _ in range(8)])
        sums = _engine.PowerSums(1)
        return ENGINE_TRACES / seconds(
            lambda: self.program.accumulate(self.rows, 1, self.how, self.groups, sums)
        )

    def in_command(self, check: str) -> float:
        traces = INSTRUCTIONS[check] // self.instructions
        options = {"check": [check], "traces": traces, "no_store": True, "threads": 1, **self.options}
        with tempfile.TemporaryDirectory() as out:
            return traces / seconds(lambda: montleak.evaluate(out=out, **options))


def goals(product: Product) -> list[Goal]:
    ways: dict[str, Callable[[], float]] = {
        "Unicorn": partial(product.in_unicorn, 1),
        "Unicorn, one emu_start a call": partial(product.in_unicorn, UNICORN_CALLS),
    }
    if importlib.util.find_spec("rainbow"):
        ways["Rainbow"] = product.in_rainbow
    for check in TARGETS:
        ways[f"{check}, the engine alone"] = partial(product.in_engine, check)
        ways[check] = partial(product.in_command, check)
    rounds = [{name: measure() for name, measure in ways.items()} for _ in range(ROUNDS)]
    rates = {name: max(each[name] for each in rounds) for name in ways}
    ratios = {name: rate / rates["Unicorn"] for name, rate in rates.items()}
    print(f"{product.name}, {product.instructions:,} instructions a call")
    for name, rate in rates.items():
        millions = rate * product.instructions / 1e6
        print(f"  {name:<30}{rate:12,.0f} calls/s{millions:10,.2f} M instructions/s{ratios[name]:10.3g}×")
    return [
        Goal(f"{product.name}, {check}, against Unicorn", ratios[check], least)
        for check, least in TARGETS.items()
    ]


def main() -> None:
    choose_simd()
    variant = Product(build_target(VARIANT, device=DEVICE), variant=VARIANT, device=DEVICE)
    finish(goals(variant) + goals(Product(load_target(COMPILED), target=COMPILED)))


if __name__ == "__main__":
    main()
