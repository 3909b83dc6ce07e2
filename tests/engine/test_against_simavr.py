"""Registers, flags, memory and cycles agree with libsimavr; decoding agrees with avr-objdump."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from avr import assemble, random_program, random_state

from montleak import _engine
from montleak.capture.backends.simavr import Simavr
from montleak.capture.backends.simulator import Simulator
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Random
from montleak.targets.avr.call import SREG
from montleak.targets.catalogue.build import build_target
from montleak.targets.devices import find_device
from montleak.targets.firmware.call import Call, place

ATMEGA128 = (128 * 1024, 0x100, 4096, False, True, True)
XMEGA = (136 * 1024, 0x2000, 8192, True, True, True)


def agree(firmware, call, state, label=lambda row: row):
    ours, theirs = Simulator(firmware, call).run(state), Simavr(firmware, call).run(state)
    for name, rows in {**ours.outputs, "cycles": ours.cycles[:, None]}.items():
        expected = theirs.outputs.get(name, theirs.cycles[:, None])
        wrong = np.flatnonzero((rows != expected).any(axis=1))
        assert not len(wrong), f"{name} differs for {[label(row) for row in wrong[:8]]}"
    return ours


def decoded(opcodes, device):
    """The text of each opcode, which stands at address 4 × its position before a word of zero."""
    image = np.column_stack([opcodes, np.zeros_like(opcodes)]).astype("<u2").tobytes()
    program = _engine.Program(image, device, 0, 0, 0, [], [], [], 1)
    return image, [program.instruction(4 * at)[0] for at in range(len(opcodes))]


def normalised(text, address=None):
    mnemonic, _, operands = text.partition(";")[0].strip().replace("\t", " ").partition(" ")
    words = [word.strip() for word in operands.split(",") if word.strip()]
    for at, word in enumerate(words):
        if re.fullmatch(r"\.[+-]\d+", word):
            words[at] = (address + 2 + int(word[1:])) % XMEGA[0]
        elif re.fullmatch(r"0x[0-9a-fA-F]+|\d+", word):
            words[at] = int(word, 0)
    return mnemonic, words or (["r0", "Z"] if mnemonic in ("lpm", "elpm") else [])


@pytest.mark.parametrize("half", [0, 1])
def test_every_opcode_decodes_as_in_objdump(half, tmp_path):
    opcodes = np.arange(half << 15, half + 1 << 15)
    image, ours = decoded(opcodes, XMEGA)
    (tmp_path / "all.bin").write_bytes(image)
    command = ["avr-objdump", "-D", "-z", "-b", "binary", "-m", "avr:106", "all.bin"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    theirs = {int(at, 16): text for at, text in re.findall(r"^ *([0-9a-f]+):\t[^\t]*\t(.*)$", listing, re.M)}
    for at, (opcode, text) in enumerate(zip(opcodes, ours, strict=True)):
        expected = normalised(theirs[4 * at], 4 * at)
        if expected[0] in ("xch", "las", "lac", "lat", "des"):
            expected = (".word", [opcode])
        assert normalised(text) == (("spm", []) if expected[0] == "spm" else expected), hex(opcode)


def runs_alone(text):
    """Whether the opcode can run between two others. Jumps are in the random programs."""
    mnemonic, operands = normalised(text)
    if mnemonic in ("in", "out", "sbi", "cbi", "sbic", "sbis"):
        # simavr has peripherals behind the others. These are the EEPROM's data and address, and the flags.
        return operands[mnemonic == "in"] in (0x1D, 0x1E, 0x3F)
    pointer = re.search(r"-([XYZ])|([XYZ])\+(?!\d)", text)
    if pointer and {f"r{26 + 2 * 'XYZ'.index(pointer[1] or pointer[2]) + byte}" for byte in (0, 1)} & {
        *operands
    }:
        return False  # The manual leaves `ld r26, X+` and its like undefined.
    return not re.match(r"\.word|sleep|spm|br|.*jmp|.*call|ret|push|pop", mnemonic)


@pytest.mark.parametrize("quarter", range(4))
def test_every_opcode_runs_as_in_simavr(quarter):
    opcodes = np.arange(quarter, 1 << 16, 4)
    chosen = [
        (int(op), text)
        for op, text in zip(opcodes, decoded(opcodes, ATMEGA128)[1], strict=True)
        if runs_alone(text)
    ]
    assert len(chosen) > 11_000
    # `page` starts with the address of the case to run.
    lines = ["lds r0, page", "push r0", "lds r0, page + 1", "push r0", "lds r0, page + 2", "out 0x1d, r2"]
    lines += [
        "out 0x1e, r3",
        "ret",
        "done: sts page, r2",
        "in r2, 0x1d",
        "sts page + 1, r2",
        "in r2, 0x1e",
        "ret",
    ]
    lines += ["cases:"]
    for opcode, text in chosen:
        second = ".word page + 77" if text.startswith(("lds", "sts")) else "swap r9"
        lines.append(f".word {opcode}\n{second}\njmp done")
    firmware, call = assemble("\n".join(lines))
    repeats, page = 3, firmware.symbol("page").address
    state = random_state(repeats * len(chosen), quarter)
    targets = firmware.symbol("cases").address // 2 + 4 * (np.arange(len(state["page"])) // repeats)
    state["page"][:, :2] = targets.astype("<u2").view(np.uint8).reshape(-1, 2)
    pointing = np.repeat([text.startswith(("ld ", "ldd", "st ", "std")) for _, text in chosen], repeats)
    state["registers"][pointing, 26::2] = state["registers"][pointing, 26::2] % 128 + 8
    state["registers"][pointing, 27::2] = page >> 8
    agree(firmware, call, state, lambda row: chosen[row // repeats][1])


def test_arithmetic_on_all_operand_pairs_and_flags():
    operations = [f"{name} r16, r21" for name in "add adc sub sbc cp cpc and or eor".split()]  # noqa: SIM905
    operations += [f"{name} r16" for name in ("com", "neg", "inc", "dec", "asr", "lsr", "ror")]
    operations += [
        f"{name} r16, r21\nmov r16, r0\nst X+, r1"
        for name in ("mul", "muls", "mulsu", "fmul", "fmuls", "fmulsu")
    ]
    operations += [
        f"movw r24, r20\n{name} r24, {k}\nmov r16, r24\nst X+, r25"
        for name in ("adiw", "sbiw")
        for k in (0, 1, 63)
    ]
    operations += [f"{name} {bit}, 1f\nswap r16\n1:" for name in ("brbs", "brbc") for bit in range(8)]
    steps = "".join(
        f"mov r16, r20\nout 0x3f, r22\n{each}\nin r17, 0x3f\nst X+, r16\nst X+, r17\n" for each in operations
    )
    firmware, whole = assemble(f"ldi r26, lo8(page)\nldi r27, hi8(page)\n{steps}ret")
    call = Call(whole.entry, {"in": (20, 3)}, {"out": (whole.outputs["page"][0], 100)}, (), whole.boot_to)
    a, b, flags = np.indices((256, 256, 2)).reshape(3, -1)
    rows = np.column_stack([a, b, np.random.default_rng(0).integers(0, 128, len(a)) * 2 + flags]).astype(
        np.uint8
    )
    agree(firmware, call, {"in": rows}, lambda row: rows[row].tolist())


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_that_branch_on_data(seed):
    firmware, call = assemble(random_program(seed), ["atmega128", "atmega328p"][seed % 2])
    execution = agree(firmware, call, random_state(200, seed))
    assert len(set(execution.cycles)) > 1


@pytest.mark.parametrize("seed", range(4))
def test_flags_are_right_wherever_a_stretch_of_arithmetic_lets_them_be_read(seed, simd_path):
    """The engine skips the flags that the next instructions overwrite."""
    rng, lines = np.random.default_rng(seed), ["ldi r30, 0x5f", "ldi r31, 0"]
    lines += ["ldi r26, lo8(page)", "ldi r27, hi8(page)"]
    readers = ["in r25, 0x3f", "ld r25, Z", "lds r25, 0x5f", *(f"brbs {bit}, 1f" for bit in range(6))]
    for _ in range(120):
        for name in rng.choice("add adc sub sbc sbc and eor mul mov movw ldi".split(), rng.integers(1, 7)):  # noqa: SIM905
            first, second = rng.integers(8, 12, 2) * 2
            lines.append(f"{name} r{first}, {'' if name == 'ldi' else 'r'}{second}")
        # The last line keeps the registers from settling at zero.
        lines += [rng.choice(readers), "inc r25", "1: st X+, r25", f"ld r{rng.integers(8, 12) * 2}, X"]
    agree(*assemble("\n".join([*lines, "ret"])), random_state(200, seed))


def far(body):
    """`body` above 128 KiB, reached by `eicall`. Its indirect calls stay up there."""
    enter = "ldi r30, 1\nout 0x3c, r30\nldi r30, pm_lo8(high)\nldi r31, pm_hi8(high)\neicall\nret"
    return f"{enter}\n.skip 0x20000\nhigh:\n{body.replace('icall', 'eicall')}"


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_on_the_other_atmegas(seed):
    device = ["atmega2560", "atmega2560", "atmega32u4", "atmega644p"][seed % 4]
    body = random_program(seed)
    execution = agree(*assemble(far(body) if seed % 4 == 0 else body, device), random_state(100, seed))
    assert len(set(execution.cycles)) > 1


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_on_the_atmega8515(seed):
    """simavr lacks it, and has the ATmega8: the same core, flash and start of SRAM."""
    body = re.sub(r"\b(call|jmp)\b", r"r\1", random_program(seed))
    # From the top of the flash, a relative jump wraps around to the start.
    firmware, call = assemble(f"rjmp top\nlow: {body}\n.org 0x1f00\ntop: rcall low\nret", "atmega8515")
    ours = Simulator(firmware, call).run(random_state(100, seed))
    theirs = Simavr(replace(firmware, device=find_device("atmega8")), call).run(random_state(100, seed))
    assert np.array_equal(ours.cycles, theirs.cycles)
    assert all(np.array_equal(rows, theirs.outputs[name]) for name, rows in ours.outputs.items())


def test_eijmp_and_elpm_across_128_kib():
    body = """
        ldi r16, 1\nout 0x3b, r16\nldi r30, 0xff\nldi r31, 0xff\nelpm r4, Z+\nelpm r5, Z\nin r6, 0x3b
        ldi r30, pm_lo8(1f)\nldi r31, pm_hi8(1f)\nsbrc r2, 0\nadiw r30, 1\neijmp
    1:  inc r3\nrcall 2f\nret
    2:  pop r7\npop r8\npop r9\npush r9\npush r8\npush r7\nreti
    """
    registers = agree(*assemble(far(body), "atmega2560"), random_state(50)).outputs["registers"]
    assert (registers[:, 6:8] == [2, 1]).all()


def test_rare_control_flow_and_the_whole_data_space():
    body = """
        ldi r30, pm_lo8(1f)\nldi r31, pm_hi8(1f)\nsbrc r2, 0\nadiw r30, 1\nijmp
    1:  inc r3
        rcall 2f
        ldi r16, 1\nout 0x3b, r16\nldi r30, 0xff\nldi r31, 0xff\nout 0x3b, r1\nclr r16\nout 0x3b, r16
        elpm r4, Z+\nelpm r5, Z\nin r6, 0x3b
        mov r26, r7\nandi r26, 15\nclr r27\nld r8, X\nst X, r9
        lds r10, 0x5f\nlds r11, 0x5d\nsts 0x5f, r12\nwdr
        ret
    2:  reti
    """
    agree(*assemble(body), random_state(200))


@pytest.mark.parametrize("device", ["atmega128", "atmega328p", "atmega2560", "atmega32u4"])
@pytest.mark.parametrize("variant", ["hfips-masked", "hfips-conditional"])
def test_real_firmware_leaves_the_same_state(variant, device):
    target = build_target(variant, device=device)
    routine, chip = target.blueprint.operation, target.firmware.device
    call = place(routine, target.firmware)
    everything = {"registers": (0, 32), "sreg": (SREG, 1), "sram": (chip.sram_start, chip.sram_bytes)}
    call = Call(call.entry, call.inputs, everything, call.presets, call.boot_to, call.stack_limit)
    agree(
        target.firmware,
        call,
        Campaign("test", target, routine, Random(), 200, Bench(seed=1)).inputs(range(200)),
    )
