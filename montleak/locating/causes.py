"""Why it leaks: the activity behind a t-test's worst leaks, from runs with one source of it at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.capture.backends.activity import counted_at
from montleak.capture.backends.simulator import NO_ADDRESS
from montleak.capture.campaign import Campaign
from montleak.capture.sources.base import Groups
from montleak.capture.sources.part import Part
from montleak.capture.sources.simulated import Simulated
from montleak.capture.time_base import Indices
from montleak.capture.window import PackedRows
from montleak.leakage_models.profile import STREAM_SOURCES
from montleak.results.leaks import Leak
from montleak.targets.firmware.architecture import Architecture

_REACH = _engine.PULSE_CYCLES + _engine.SOURCE_CYCLES
"""Cycles over which one event shows."""
_MOST_TRACES = 1 << 13
_MOST_SPREAD = 1 << 25
"""Traces × the cycles over which a leak moves from trace to trace."""
_PHRASES = {
    "load_weight": "the value that is loaded",
    "load_distance": "the load overwrites {register}",
    "flash_weight": "the value that is read from flash",
    "store_weight": "the value that is stored",
    "store_distance": "the store overwrites an older value",
    "io_weight": "the value that is written to an I/O register",
    "register_weight": "the value that is written to {register}",
    "register_distance": "{register} is overwritten",
    "alu_weight": "the operands of the ALU",
    "alu_distance": "the ALU's operands replace its last ones",
    "multiplier_weight": "the operands of the multiplier",
    "multiplier_distance": "the multiplier's operands replace its last ones",
    "flags_distance": "the flags change",
    "data_bus_distance": "the value replaces the last one on the data bus",
    "address_bus_distance": "the address replaces the last one on the address bus",
    "memory_latch_distance": "the value replaces the last one that was {moved}, in the memory's latch",
    "read_port_distance": "the operands replace the last ones on the registers' read ports",
    "result_distance": "the result replaces the ALU's last one",
    "result_weight": "the value of the result",
    "operand_a_weight": "the value of the first operand",
    "operand_b_weight": "the value of the second operand",
    "operand_c_weight": "the value of the accumulator",
    "operand_a_distance": "the first operand replaces the last one on its bus",
    "operand_b_distance": "the second operand replaces the last one on its bus",
    "operand_c_distance": "the accumulator replaces the last one on its bus",
    "operands_distance": "the two operands meet",
    "load_bus_distance": "the word replaces the last one that was loaded, on the load bus",
    "store_bus_distance": "the value replaces the last one that was stored, on the store bus",
}
_OWN_PHRASES = {
    "arm": {
        "multiplier_weight": "the value of the product",
        "multiplier_distance": "the product replaces the last one",
    }
}
"""Where an architecture means something else by a source's name."""


def _phrase(source: str, instruction: str, architecture: Architecture) -> str:
    moved = "stored" if instruction.startswith(("st", "push", "out")) else "loaded"
    phrases = _PHRASES | _OWN_PHRASES.get(architecture.key, {})
    return phrases[source].format(register=architecture.destination(instruction, source), moved=moved)


def _activity(campaign: Campaign, rows: PackedRows, cycles: Indices) -> dict[str, NDArray[np.int16]]:
    """Each source's activity up to `cycles`, which is traces × leaks: traces × leaks × the latest first."""
    profile, ago = campaign.bench.profile, (cycles[:, :, None] - np.arange(_REACH)).clip(0)
    names = [name for name, each in profile.sources.items() if any(each) and name not in STREAM_SOURCES]
    choices, wanted = [{name: (1.0,)} for name in names], ago.reshape(len(rows), -1)
    seen = counted_at(campaign.simulator, rows, choices, profile.bit_weights, wanted)
    return {name: each.reshape(ago.shape) for name, each in zip(names, seen, strict=True)}


def _shares(events: NDArray[np.float64], groups: NDArray[np.uint8], order: int) -> NDArray[np.float64]:
    """Each event's part in the groups' difference of means or, at a higher order, of central moments."""
    moments = []
    for own in (events[groups == 0], events[groups == 1]):
        centred = own - own.mean(axis=0)
        moments.append((own if order == 1 else centred * centred.sum(axis=1)[:, None] ** (order - 1)).mean(0))
    gaps: NDArray[np.float64] = moments[0] - moments[1]
    return gaps * float(np.sign(gaps.sum()))


def causes_of(leaks: Sequence[Leak], campaign: Campaign, traces: range, groups: Groups) -> list[str | None]:
    """For each leak of a t-test on those traces, a phrase such as "r24 is overwritten"; None if unclear."""
    profile, sampling, source = campaign.bench.profile, campaign.sampling, Simulated(campaign)
    traces = traces[:_MOST_TRACES]
    sides = groups.split(source.metadata(traces, groups.names))
    if not 0 < sides.sum() < len(sides):
        return [None] * len(leaks)
    samples = np.array([leak.sample for leak in leaks])
    timeline, simulator = Part(source, traces).timeline(), campaign.simulator
    assert timeline
    rows, phases = simulator.call.pack(campaign.inputs(traces)), sampling.phases_of(samples).tolist()
    followed = rows if timeline.divergence else rows[:1]
    cycles = timeline.own_cycles(sampling.cycles_of(samples), followed)
    # A leak's cycle is that of one trace, and lies the same few cycles before the sample in all of them.
    addresses, blamed = [each.address for each in leaks], np.array([each.cycle or 0 for each in leaks])
    ran = simulator.addresses_at(followed, np.broadcast_to(blamed, cycles.shape)) == addresses
    delays = np.where(ran & (cycles >= blamed), cycles - blamed, _REACH)
    firsts, delays = delays.argmin(axis=0), delays.min(axis=0)
    alike = simulator.addresses_at(followed, cycles - delays) == addresses
    alike, cycles = (np.broadcast_to(each, (len(rows), len(leaks))) for each in (alike, cycles))
    count = max(_engine.LANES, _MOST_SPREAD // (1 + int(np.ptp(cycles, axis=0).max())))
    activity, alike, sides = _activity(campaign, rows[:count], cycles[:count]), alike[:count], sides[:count]

    def cause(number: int, leak: Leak) -> str | None:
        # Only traces that run the leaking instruction there can explain it.
        kept = alike[:, number]
        if not 0 < sides[kept].sum() < kept.sum():
            return None
        taps = profile.taps(phases[number], sampling.samples_per_cycle)
        events: dict[tuple[str, int], NDArray[np.float64]] = {}
        for name, seen in activity.items():
            response = np.convolve(profile.sources[name], taps)[:_REACH]
            events |= {(name, lag): weight * seen[kept, number, lag] for lag, weight in enumerate(response)}
        shares = _shares(np.column_stack(list(events.values())).astype(float), sides[kept], leak.order or 1)
        name, lag = list(events)[int(shares.argmax())]
        trace = firsts[number, None]
        ((address,),) = simulator.addresses_at(rows[trace], cycles[trace, number, None] - lag)
        if shares.max() < 1e-6 or address == NO_ADDRESS:
            return None
        place = timeline.place(int(address))
        elsewhere = f" (`{place.instruction}`, nearby)" if place.address != leak.address else ""
        return _phrase(name, place.instruction or "", simulator.firmware.device.architecture) + elsewhere

    return [cause(number, leak) for number, leak in enumerate(leaks)]
