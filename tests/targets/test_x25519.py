"""The X25519 variants against RFC 7748's vectors, the `cryptography` package and simavr."""

import random
from functools import cache
from itertools import product

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from montleak.capture.backends.simulator import Simulator
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.hardware.connection import Connection
from montleak.capture.instruments import find_backend
from montleak.capture.plans import Coin, Random
from montleak.capture.verification import verify
from montleak.errors import InputError
from montleak.targets.avr.generators.x25519 import field
from montleak.targets.catalogue import x25519_reference as curve
from montleak.targets.catalogue.build import build_target
from montleak.targets.devices import find_device
from montleak.targets.firmware import harness
from montleak.targets.firmware.call import place
from montleak.targets.firmware.elf import Firmware
from montleak.targets.firmware.toolchain import build_elf
from montleak.targets.routine import BIT, Field, Routine, to_ints, to_rows

P = 2**255 - 19
SWAPS = ["branching", "pointer", "masked", "hardened"]
each_swap = pytest.mark.parametrize("swap", SWAPS)


def number(text):
    return int.from_bytes(bytes.fromhex(text), "little")


# RFC 7748, sections 5.2 and 6.1: the scalar, u and the result.
VECTORS = [
    tuple(map(number, each))
    for each in [
        (
            "a546e36bf0527c9d3b16154b82465edd62144c0ac1fc5a18506a2244ba449ac4",
            "e6db6867583030db3594c1a424b15f7c726624ec26b3353b10a903a6d0ab1c4c",
            "c3da55379de9c6908e94ea4df28d084f32eccf03491c71f754b4075577a28552",
        ),
        (
            "4b66e9d4d1b4673c5ad22691957d6af5c11b6421e0ea01d42ca4169e7918ba0d",
            "e5210f12786811d3f4b7959d0538ae2c31dbe7106fc03c3efc4cd549c715a493",
            "95cbde9476e8907d7aade45cb4b873f88b595a68799fa152e6f8f7647aac7957",
        ),
        ("09", "09", "422c8e7a6227d7bca1350b3e2bb7279f7897b87bb6854b783c60e80311ae3079"),
        (
            "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
            "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f",
            "4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742",
        ),
    ]
]
LOW_ORDER = [
    *(0, 1, P - 1, P, P + 1),
    number("e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800"),
    number("5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157"),
]
ON_TWIST, OUTSIDE_SUBGROUP, NOT_CANONICAL = 2, 4, [P + 2, P + 9, 2**255 - 1, 2**255 + 9, 2**256 - 1]


@cache
def target(swap, device="atmega2560"):
    return build_target(f"x25519-{swap}", device=device)


def campaign(swap, backend="sim", device="atmega2560"):
    built = target(swap, device)
    bench = Bench(backend, seed=1, threads=1)
    return Campaign("test", built, built.blueprint.operation, Random(), 1, bench, power=False)


def peer(scalar, u):
    key = X25519PrivateKey.from_private_bytes(scalar.to_bytes(32, "little"))
    shared = key.exchange(X25519PublicKey.from_public_bytes(u.to_bytes(32, "little")))
    return int.from_bytes(shared, "little")


def cases():
    draw = random.Random(1)
    scalars = [0, 2**256 - 1, draw.getrandbits(256)]
    points = [ON_TWIST, OUTSIDE_SUBGROUP, *NOT_CANONICAL]
    pairs = [*product(scalars, points), *((draw.getrandbits(256), draw.getrandbits(256)) for _ in range(24))]
    zeros = [(scalars[-1], u, 0) for u in LOW_ORDER]
    return [*VECTORS, *zeros, *((scalar, u, peer(scalar, u)) for scalar, u in pairs)]


@each_swap
def test_results_match_the_rfc_and_cryptography(swap):
    run, (scalars, points, expected) = campaign(swap), zip(*cases(), strict=True)
    inputs = run.inputs(range(len(scalars))) | {"scalar": to_rows(scalars, 32), "u": to_rows(points, 32)}
    if swap == "hardened":
        for name in "blinder", "scale", "shares", "masks":
            inputs[name][0], inputs[name][1] = 0, 255
        inputs["scale"][2] = to_rows([P], 32)
    execution = run.simulator.run(inputs)
    assert to_ints(execution.outputs["result"]) == list(expected)
    verify(run.routine, inputs, execution.outputs, "case")
    assert (np.ptp(execution.cycles) == 0) == (swap != "branching")


def test_the_masked_ladder_is_as_fast_as_the_record():
    """Düll et al., Designs, Codes and Cryptography 2015, on the ATmega2560."""
    assert campaign("masked").usual_cycles <= 13_900_397


def test_the_public_key_is_cryptographys():
    inputs = campaign("masked").inputs(range(3))
    for scalar, public in zip(inputs["scalar"], inputs["public_key"], strict=True):
        key = X25519PrivateKey.from_private_bytes(scalar.tobytes())
        assert key.public_key().public_bytes_raw() == public.tobytes()


@pytest.mark.parametrize(
    "swap", [pytest.param(each, marks=pytest.mark.slow) for each in SWAPS[:3]] + SWAPS[3:]
)
def test_simavr_agrees_with_the_engine(swap):
    ours, theirs = campaign(swap), campaign(swap, "simavr")
    inputs = ours.inputs(range(1))
    one, other = ours.simulator.run(inputs), find_backend("simavr").connect(theirs, Connection()).run(inputs)
    assert (one.cycles, one.outputs["result"].tobytes()) == (other.cycles, other.outputs["result"].tobytes())


def test_the_decisions_are_those_that_the_firmware_takes():
    run = campaign("branching")
    inputs = run.inputs(range(2))
    calls = run.simulator.visits(run.simulator.call.pack(inputs), "cswap", range(1000))
    assert np.array_equal(np.diff(calls)[..., 0] > 100, run.routine.reference(inputs)[BIT])


@each_swap
def test_the_decisions_spell_the_clamped_scalar(swap):
    run = campaign(swap)
    inputs = run.inputs(range(2)) | {"u": to_rows([9, ON_TWIST], 32)}
    for trace, decisions in enumerate(run.routine.reference(inputs)[BIT].tolist()):
        key = bytearray(inputs["scalar"][trace])
        key[0], key[31] = key[0] & 248, key[31] & 127 | 64
        public = {"u": inputs["u"][trace].tobytes()}
        assert run.target.blueprint.landmarks.step.secret(decisions, public) == {"scalar": key}


def test_blinding_changes_the_scalars_top_bits():
    run = campaign("hardened")
    inputs = run.inputs(range(24)) | {"scalar": to_rows([2**255 - 1] * 24, 32), "u": to_rows([9] * 24, 32)}
    blinded = [curve.multiplier_of(each) for each in run.routine.reference(inputs)[BIT].tolist()]
    assert all({each >> at & 1 for each in blinded} == {0, 1} for at in range(3, 391))


@each_swap
def test_the_swap_runs_alone(swap):
    alone = target(swap).blueprint.landmarks.step.alone
    run = Campaign("test", target(swap), alone, Coin(), 32, Bench(seed=1, threads=1), power=False)
    inputs = run.inputs(range(32))
    swapped = run.simulator.run(inputs).outputs["swapped"]
    moved = inputs["coin"] * (swap != "pointer")
    assert np.array_equal(swapped, np.where(moved, np.roll(inputs["points"], 64, axis=1), inputs["points"]))


FIELD = {
    field.ADD: lambda a, b: a + b,
    field.SUBTRACT: lambda a, b: a - b,
    field.MULTIPLY: lambda a, b: a * b,
    field.SQUARE: lambda a, b: a * a,
    field.TIMES_A24: lambda a, b: a * 121665,
    field.FREEZE: lambda a, b: a,
}
CALLER = """.global f
f: movw XL, r24 $ movw ZL, r22 $ movw r24, r20 $ movw YL, r18 $ call %s $ clr r1 $ ret
"""


@pytest.mark.parametrize("function", FIELD)
def test_field_arithmetic_carries_through_every_byte(function):
    """Random ladders all but never meet these operands."""
    fields = (Field("a", 32, "public"), Field("b", 32, "public"), Field("r", 32, "output"))
    routine = Routine("f", ("r", "a", "b", "work"), fields, dict, scratch={"work": field.WORK_BYTES})
    device = find_device("atxmega128d4")
    sources = {"f.S": CALLER % function, "field.S": field.source(device)}
    sources[harness.FILE_NAME] = harness.harness_source([routine])
    firmware = Firmware(device, build_elf(sources, device), sources)
    lows = [0, 1, 18, 2**128 - 1, 2**128, 2**248 - 2**128, 2**248 - 20, 2**248 - 19, 2**248 - 1]
    values = [top << 248 | low for top in (0, 1, 2, 126, 127, 128, 129, 130, 254, 255) for low in lows]
    if freezing := function == field.FREEZE:
        values = [each for each in values if each < 2 * P]
    a, b = zip(*product(values, repeat=2), strict=True)
    outputs = (
        Simulator(firmware, place(routine, firmware)).run({"a": to_rows(a, 32), "b": to_rows(b, 32)}).outputs
    )
    found = to_ints(outputs["r"])
    assert [each % P for each in found] == [each % P for each in map(FIELD[function], a, b)]
    assert max(found) < (P if freezing else 2 * P)


@pytest.mark.parametrize("options", [{"bits": 512}, {"modulus": "p256"}], ids=str)
def test_no_other_size_or_modulus_is_taken(options):
    with pytest.raises(InputError, match="Leave out --bits and --modulus"):
        build_target("x25519-masked", **options)
