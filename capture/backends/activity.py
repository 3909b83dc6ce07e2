"""Measures the power model's sources one at a time, by simulating under profiles that have only one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.capture.backends.simulator import Noise, Probe, Simulator
from montleak.capture.time_base import Sampling
from montleak.leakage_models.fitting.observation import Activity
from montleak.leakage_models.fitting.terms import TERMS
from montleak.leakage_models.profile import Profile

_BARE = Profile("bare", "", "", 1, 0, 12, 0, (1.0,), (1.0,) * 8, {}, {}, "", "")
"""A profile with no sources, pattern, pulse or noise, in which one bit is one ADC step."""


def noise_free(
    simulator: Simulator, rows: NDArray[np.uint8], profile: Profile, sampling: Sampling
) -> NDArray[np.int16]:
    """Simulates traces without noise, and stops the firmware at `sampling`'s limit."""
    how = Probe(simulator.program, replace(profile, noise=0)).how(sampling, Noise((0, 0), 0))
    traces = np.zeros((len(rows), sampling.limit), np.int16)
    with simulator.explained_faults():
        simulator.program.stream(rows, 1, how).read(traces)
    return traces


def counted_at(
    simulator: Simulator,
    rows: NDArray[np.uint8],
    choices: Sequence[Mapping[str, tuple[float, ...]]],
    bit_weights: tuple[float, ...],
    cycles: NDArray[np.intp],
) -> list[NDArray[np.int16]]:
    """For each choice of sources, their activity in `cycles`, which is one row or has a row for each trace.

    The values are in steps of 1/128 of a register's bits, plus a constant.
    """
    slope = 16 / simulator.firmware.device.architecture.word_bytes
    profiles = (
        replace(_BARE, sources=each, bit_weights=bit_weights, slope=slope, rest=1024) for each in choices
    )
    scopes = [Probe(simulator.program, each).how(Sampling(), Noise((0, 0), 0))[0] for each in profiles]
    cycles = np.atleast_2d(cycles)
    cycles = cycles[:1] if (cycles == cycles[0]).all() else cycles
    order = np.argsort(cycles, axis=1, kind="stable")
    ascending = np.ascontiguousarray(np.take_along_axis(cycles, order, axis=1), np.uint64)
    with simulator.explained_faults():
        found = simulator.paths(rows).glimpses(scopes, ascending)
    places = np.argsort(order, axis=1)
    return [np.take_along_axis(found[:, number], places, axis=1) for number in range(len(scopes))]


def activity(simulator: Simulator, rows: NDArray[np.uint8], cycles: range) -> Activity:
    """Every source's count in `cycles`, for a fit. Each trace must last to the end of them."""

    def counted(source: str, bits: tuple[float, ...], slope: float) -> NDArray[np.uint8]:
        profile = replace(_BARE, sources={source: (1.0,)}, bit_weights=bits, slope=slope)
        return noise_free(simulator, rows, profile, Sampling(1, cycles.start, 1, len(cycles))).astype(
            np.uint8
        )

    terms = TERMS[simulator.firmware.device.architecture.key]
    lone_bits = [tuple(8.0 * (bit == chosen) for bit in range(8)) for chosen in range(8)]
    early = min(cycles.start, _engine.INSTRUCTION_CYCLES)
    addresses = np.array(
        [simulator.program.addresses(row.tobytes(), cycles.start - early, cycles.stop) for row in rows]
    )
    times = np.arange(addresses.shape[1])
    starts = np.maximum.accumulate(np.where(addresses != np.roll(addresses, 1, axis=1), times, 0), axis=1)
    within = np.minimum(times - starts, _engine.INSTRUCTION_CYCLES - 1)[:, early:]
    distinct, which = np.unique(addresses[:, early:], return_inverse=True)
    firsts = np.array([terms.slot(simulator.instruction(int(address)).mnemonic, 0) for address in distinct])
    which = which.reshape(within.shape)
    return Activity(
        terms,
        np.array([[counted(source, bits, 1 / 8) for bits in lone_bits] for source in terms.data_sources]),
        np.array([counted(source, _BARE.bit_weights, 1) for source in terms.stream_sources]),
        (firsts[which] + within).astype(np.int16),
        np.maximum(1, np.bincount(which[0][within[0] == 0], minlength=len(distinct))[which[0]]),
    )
