"""The simulated STM32F303 board, on small images of our own, and montleak's board image for it."""

import random
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import scopes
from boards import ADDER, STM32_HAL, XOR_BOARD, board_image
from intelhex import IntelHex
from support import cli, cli_json

from montleak.capture.backends.simpleserial import DIALECTS
from montleak.capture.backends.simulator import Noise, Probe
from montleak.capture.backends.virtual_board import VirtualBoard
from montleak.capture.hardware.program import board_program
from montleak.capture.hardware.settings import BoardSettings
from montleak.capture.time_base import Sampling
from montleak.errors import FirmwareFault
from montleak.leakage_models.profile import load_profile
from montleak.targets.arm import board as boards
from montleak.targets.catalogue.build import build_target
from montleak.targets.devices import find_device
from montleak.targets.firmware.call import Call
from montleak.targets.firmware.elf import Firmware
from montleak.targets.firmware.intel_hex import to_intel_hex
from montleak.targets.firmware.toolchain import build_elf

DEVICE, WIRE, NOISE = "stm32f303", DIALECTS["2.1"], Noise((1, 2), 0)


def adder(lacks="0", **options):
    board = VirtualBoard(board_image(ADDER, DEVICE, f"#define LACKS {lacks}\n"), **options)
    board.write(b"\x05\x07")
    return board


def test_a_board_answers_and_its_pulses_take_the_cycles_of_the_manual():
    board = adder()
    board.settle()
    assert (board.read(), board.baud, board.on_external_clock) == (b"!\x05\x0c", 38400, True)
    five, seven = board.pulses()
    assert seven.cycles - five.cycles == 2 * 3


@pytest.mark.parametrize(
    ("lacks", "sent", "pulses"),
    [("UART_CLOCK", b"", 0), ("PORT_CLOCK", b"", 0), ("FUNCTION", b"", 0), ("OUTPUT", b"!\x05\x0c", 0)],
)
def test_a_peripheral_that_was_not_set_up_does_nothing(lacks, sent, pulses):
    board = adder(lacks)
    board.settle()
    assert (board.read(), len(board.pulses())) == (sent, pulses)


def test_the_clock_is_the_internal_one_until_the_firmware_selects_the_input():
    board = adder("CLOCK")
    board.settle()
    assert (board.on_external_clock, board.baud) == (False, 8e6 / 192)
    with pytest.raises(FirmwareFault, match="still running"):
        adder(clock_hz=None).settle(1000)


def test_lanes_in_lock_step_equal_single_boards():
    def booted():
        board = VirtualBoard(board_image(ADDER, DEVICE))
        board.settle()
        return board

    inputs = np.random.default_rng(0).integers(1, 256, (150, 2), np.uint8)
    program, traces = booted().in_lock_step(2, 3, 0, 10_000), np.zeros((len(inputs), 800), np.int16)
    how = Probe(program, load_profile(find_device(DEVICE).profile)).how(Sampling(limit=800), NOISE)
    replies, cycles = program.record(inputs, 2, how, traces)
    assert replies.tolist() == [[a, (a + b) % 256, 0] for a, b in inputs.tolist()]
    for trace in 0, 77, 149:
        board = booted()
        board.write(inputs[trace].tobytes())
        board.settle()
        pulse = board.pulses()[1]
        assert pulse.cycles == cycles[trace]
        assert np.array_equal(
            pulse.samples(Sampling(), Noise(NOISE.key, trace)), traces[trace, : pulse.cycles]
        )


def test_flags_that_nothing_reads_are_still_set_when_the_trigger_rises():
    source = r"""int main(void) {
        init();
        for (;;) {
            __asm__ volatile("nop\n cmp %0, #100\n str %1, [%2]\n cmp %0, %0"
                             :: "l"((uint32_t)get()), "l"(0x1000), "l"(0x48000018) : "cc");
            FALL();
            put(0);
        }
    }"""
    board = VirtualBoard(board_image(source, DEVICE))
    board.settle()
    program, traces = board.in_lock_step(1, 1, 0, 10_000), np.zeros((3, 3), np.int16)
    flags = {"sources": {"flags_distance": (1,)}, "slope": 1, "rest": 0, "noise": 0}
    how = Probe(program, replace(load_profile("hamming-weight", "arm"), **flags)).how(
        Sampling(limit=3), NOISE
    )
    program.record(np.array([[99], [100], [101]], np.uint8), 1, how, traces)
    # From N, from Z and C, and from C, to Z and C.
    assert traces.sum(axis=1).tolist() == [3, 0, 1]


def image_target(version, form):
    defines = f"#define VERSION {version.replace('.', '')}\n#define asm __asm__\n"
    image = board_image(XOR_BOARD, DEVICE, defines)
    Path("board.c").write_text(defines + STM32_HAL + XOR_BOARD)
    Path("board.elf").write_bytes(image.elf)
    Path("board.hex").write_text(to_intel_hex(image.flash, 0x0800_0000))
    Path("board.toml").write_text(
        ('sources = ["board.c"]' if form == "c" else f'firmware = "board.{form}"')
        + "\n[fields]\nkey = { bytes = 4, secret = true }\ntext = { bytes = 4 }\n"
        f'out = {{ bytes = 4, output = true }}\n[simpleserial]\nversion = "{version}"\n'
        'send = [["k", "key"], ["p", "text"]]\nreply = "out"'
    )
    return "--target", "board.toml", "--device", DEVICE


@pytest.mark.parametrize(("version", "form"), [("1.0", "hex"), ("1.1", "c"), ("2.1", "elf")])
def test_each_trace_is_the_pulse_for_its_own_input(version, form):
    cli("capture", "record", *image_target(version, form), "--traces", 200, "--out", "t.h5")
    with h5py.File("t.h5") as file:
        key, text, out, cycles = (file["metadata"][name][:] for name in ("key", "text", "out", "cycles"))
    assert np.array_equal(out, key ^ text)
    assert np.array_equal(cycles.ravel() > cycles.min(), out[:, 0] & 1)


def test_a_leak_of_a_whole_image_is_located():
    words = "--check", "tvla", "--check", "timing", "--traces", 400, "--seed", 1, "--no-store"
    checks = cli_json("capture", "run", *image_target("1.1", "elf"), *words)["checks"]
    assert (checks["tvla"]["verdict"], checks["timing"]["verdict"]) == ("leak", "leak")
    assert "mix" in {each["function"] for each in checks["tvla"]["leaks"]}


def test_taint_follows_the_key_from_the_uart_and_a_clean_image_passes():
    words = *image_target("1.1", "c"), "--check", "taint", "--check", "timing", "--traces", 200, "--no-store"
    (leak,) = cli_json("capture", "run", *words, "--out", "leaky")["checks"]["taint"]["leaks"]
    assert (leak["function"], leak["kind"]) == ("mix", "branch")
    Path("board.c").write_text(Path("board.c").read_text().replace("if (mixed[0] & 1)", "if (data[0] > 255)"))
    checks = cli_json("capture", "run", *words, "--out", "clean")["checks"]
    assert (checks["taint"]["verdict"], checks["timing"]["verdict"]) == ("no-leak-detected",) * 2


def test_a_bare_core_has_no_board():
    words = *image_target("1.1", "elf")[:2], "--device", "cortex-m4"
    assert "Use the device stm32f303" in cli("cycles", *words, status=2).output


def talk(board, *request):
    board.write(WIRE.request(*request))
    board.settle()
    return board.read()


def test_the_built_image_multiplies_and_keeps_the_simulators_addresses():
    modulus, words = 2**128 - 159, ("--variant", "hfips-masked", "--device", DEVICE)
    target = build_target("hfips-masked", modulus=modulus, device=DEVICE)
    cli("build", *words, "--modulus", modulus, "--out", "board.hex")
    image, own = board_program(target, BoardSettings()).firmware, target.firmware
    assert (IntelHex("board.hex").minaddr(), IntelHex("board.hex").tobinstr()) == (0x0800_0000, image.flash)
    changed = [at for at, byte in enumerate(own.flash) if image.flash[at] != byte]
    assert {0x0800_0000 + at - own.symbol("main").address for at in changed} <= {0, 1, 2, 3}

    board, (a, b) = VirtualBoard(image), (random.Random(seed).randrange(modulus) for seed in (1, 2))
    talk(board, "i", bytes(2) + a.to_bytes(16, "little") + b.to_bytes(16, "little"), 0)
    talk(board, "g", b"", 0)
    product = int.from_bytes(WIRE.answer(talk(board, "o", b"\0\0\x10", 0), 18)[2:], "little")
    assert product % modulus == a * b * pow(2, -128, modulus) % modulus
    assert (len(board.pulses()), board.baud, board.on_external_clock) == (1, 230400, True)


def test_no_operand_is_left_in_the_stack_and_the_loop_keeps_to_its_share_of_it():
    source = """char key[64], seen[384];
        __attribute__((naked)) void look(void) {
            __asm__("ldr r0, =seen\\n sub r1, sp, #384\\n"
                    "1: ldr r2, [r1], #4\\n str r2, [r0], #4\\n cmp r1, sp\\n bne 1b\\n bx lr\\n .ltorg");
        }
        int main(void) { return key[0] + seen[0]; }"""
    device, top = find_device(DEVICE), 0x2000_9000
    firmware = Firmware(device, build_elf({"look.c": source}, device), {})
    look, main, key, seen = (firmware.symbol(name).address for name in ("look", "main", "key", "seen"))
    stack = tuple(enumerate(top.to_bytes(4, "little"), 52))
    call = Call(look, {"key": (key, 64), "word": (0, 4)}, {"seen": (seen, 384)}, stack, main)
    board = VirtualBoard(boards.board_image(firmware, [call], 2).firmware)
    for request in ("i", bytes(2) + b"x" * 64, 0), ("i", b"\x40\0yyyy", 0), ("g", b"", 0):
        WIRE.answer(talk(board, *request), None)
    for at in range(0, 384, 64):
        assert WIRE.answer(talk(board, "o", at.to_bytes(2, "little") + b"\x40", 0), 66)[2:] == bytes(64)


FUNCTION = """
#include <stdint.h>
static uint32_t table[4], whitening;
void start(void) { whitening = 0x01020304; }
void expand(const uint32_t *key) { for (int i = 0; i < 4; i++) table[i] = key[i] ^ whitening; }
uint64_t mix(uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e)
{
    return (uint64_t)(table[a & 3] + b + c + d) * e;
}
"""
TARGET = """
sources = ["mix.c"]
device = "stm32f303"
[fields]
key = { bytes = 16, secret = true }
a = { bytes = 4, by_value = true }
e = { bytes = 4, by_value = true }
out = { bytes = 8, output = true }
[call]
setup = "start"
before = [["expand", "key"]]
function = "mix"
args = ["a", 1, 2, 3, "e"]
returns = "out"
"""


def dry_run(*words):
    """The fields of a recording, which the simulator must agree with in every output and cycle count."""
    scopes.package()
    cli("capture", "record", *words, "--backend", "dry-run", "--flash", "--traces", 6, "--out", "t.h5")
    with h5py.File("t.h5") as file:
        assert file.attrs["traces_unlike_simulator"] == 0
        return {name: rows[:] for name, rows in file["metadata"].items()}


def test_the_dry_run_records_a_users_function():
    Path("mix.c").write_text(FUNCTION)
    Path("mix.toml").write_text(TARGET)
    fields = dry_run("--target", "mix.toml")
    key, a, e = (fields[name].view("<u4").astype(np.uint64) for name in ("key", "a", "e"))
    chosen = np.take_along_axis(key, (a & 3).astype(int), 1) ^ 0x01020304
    assert np.array_equal(fields["out"].view("<u8"), (chosen + 6) % 2**32 * e)


def test_the_dry_run_flashes_and_records_a_whole_image():
    fields = dry_run(*image_target("1.1", "hex"))
    assert np.array_equal(fields["out"], fields["key"] ^ fields["text"])
