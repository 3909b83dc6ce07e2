import numpy as np
import pytest
from avr import AVRS
from boards import ADDER, board_image

from montleak.capture.backends.simulator import Noise, Probe
from montleak.capture.backends.virtual_board import VirtualBoard
from montleak.capture.time_base import Sampling
from montleak.errors import FirmwareFault

LOWERING_CYCLES = 2
NOISE = Noise((1, 2), 0)


def booted(device="atxmega128d4", **options):
    board = VirtualBoard(board_image(ADDER, device), **options)
    assert board.run()
    return board


@pytest.mark.parametrize("device", AVRS)
def test_a_board_keeps_its_state_until_it_is_reset(device):
    board = booted(device)
    assert (board.read(), board.baud, board.on_external_clock) == (b"!", 38400, True)
    board.write(b"\x05\x07")
    assert board.run()
    board.write(b"\x64")
    assert board.run()
    assert board.read() == bytes([5, 12, 112])
    assert [pulse.cycles for pulse in board.pulses()] == [3 * n - 1 + LOWERING_CYCLES for n in (5, 7, 100)]
    assert (board.read(), board.pulses()) == (b"", [])
    board.reset()
    assert board.baud is None
    board.write(b"\x01")
    assert board.run()
    assert board.read() == b"!\x01"


def test_a_run_that_is_cut_short_goes_on_where_it_stopped():
    whole, cut = booted(), booted()
    for board in whole, cut:
        board.write(b"\xc8")
    whole.run()
    assert not cut.run(100)
    assert cut.trigger
    while not cut.run(7):
        pass
    (one,), (other,) = whole.pulses(), cut.pulses()
    assert (one.start, one.cycles, whole.read()) == (other.start, other.cycles, cut.read())


@pytest.mark.parametrize("device", ["atxmega128d4", "atmega328p"])
def test_a_board_with_no_clock_hangs(device):
    board = VirtualBoard(board_image(ADDER, device), clock_hz=None)
    assert not board.run(100_000)
    assert (board.read(), board.baud) == (b"", None)
    with pytest.raises(FirmwareFault, match="still running"):
        board.settle(1000)


def test_an_xmega_that_does_not_unlock_its_clock_stays_at_two_megahertz():
    board = VirtualBoard(board_image(ADDER, defines="#define LOCKED\n"))
    assert board.run()
    assert not board.on_external_clock
    assert board.baud == pytest.approx(2e6 / 16 / 12)


def test_a_window_of_a_pulse_is_that_slice_of_it():
    board = booted()
    board.write(b"\x50")
    board.run()
    (pulse,) = board.pulses()
    whole = pulse.samples(Sampling(4), NOISE)
    assert len(whole) == 4 * pulse.cycles
    assert whole.std() > 1
    assert np.array_equal(pulse.samples(Sampling(4, 101, 3, 50), NOISE), whole[101::3][:50])
    assert len(pulse.samples(Sampling(4, 10_000), NOISE)) == 0


@pytest.mark.parametrize("device", AVRS)
def test_lanes_in_lock_step_equal_single_boards(device):
    inputs = np.random.default_rng(0).integers(1, 256, (150, 2), np.uint8)
    program = booted(device).in_lock_step(2, 3, 0, 10_000)
    traces = np.zeros((len(inputs), 800), np.int16)
    replies, cycles = program.record(inputs, 2, Probe(program, None).how(Sampling(limit=800), NOISE), traces)
    assert replies.tolist() == [[a, (a + b) % 256, 0] for a, b in inputs.tolist()]
    for trace in 0, 77, 149:
        board = booted(device)
        board.write(inputs[trace].tobytes())
        board.run()
        pulse = board.pulses()[1]
        assert pulse.cycles == cycles[trace]
        assert np.array_equal(
            pulse.samples(Sampling(), Noise(NOISE.key, trace)), traces[trace, : pulse.cycles]
        )
