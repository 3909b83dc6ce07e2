"""The plain and Karatsuba products, and the `fast` Montgomery product, against Python integers."""

import itertools
import random
import re
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from montleak.capture.backends.simavr import Simavr
from montleak.capture.backends.simulator import Simulator
from montleak.errors import InputError
from montleak.targets.avr.architecture import XMEGA
from montleak.targets.avr.asm import CALL_SAVED
from montleak.targets.catalogue import products
from montleak.targets.catalogue.build import build_target
from montleak.targets.catalogue.moduli import rsa_like
from montleak.targets.firmware.call import place
from montleak.targets.routine import to_ints, to_rows

PRODUCTS = [variant.name for variant in products.VARIANTS]
KARATSUBA = [name for name in PRODUCTS if name.startswith("karatsuba")]
UNROLLED = ["mul-operand-scanning", "mul-product-scanning", "mul-operand-caching"]
LOOPED = [name for name in PRODUCTS if name not in UNROLLED and not name.endswith("-fast")]


@cache
def built(variant, bits, device="atmega128", **options):
    return build_target(variant, bits=bits, device=device, **options)


def run(target, routine, cases):
    """Runs tuples of inputs, with rubbish in every other buffer and register, and returns results and cycles.

    It also checks the calling convention: saved registers, r1, inputs and the memory above the buffers.
    simavr must agree where it has the core, and a variant with no secret branch must take one path.
    """
    firmware, rng, call = target.firmware, random.Random(0), place(routine, target.firmware)
    names = [each.name for each in routine.inputs] + ["modulus"] * (len(cases[0]) - len(routine.inputs))
    spans = {
        name.removeprefix("montleak_"): (symbol.address, symbol.size)
        for name, symbol in firmware.symbols.items()
        if name.startswith("montleak_")
    } | dict(call.inputs)
    arguments = {location for location, _ in (*call.presets, *call.inputs.values())}
    spans |= {f"r{number}": (number, 1) for number in {0, *range(2, 32)} - arguments}
    spans["above"] = call.stack_limit, 4
    values = {name: [rng.getrandbits(8 * size) for _ in cases] for name, (_, size) in spans.items()}
    values |= {name: list(column) for name, column in zip(names, zip(*cases, strict=True), strict=True)}
    changed = {routine.outputs[0].overwrites or "result", *routine.scratch}
    changed |= {f"r{number}" for number in range(32) if number not in CALL_SAVED}
    kept = {f"kept {name}": span for name, span in spans.items() if name not in changed and name != "coin"}
    call = replace(call, inputs=spans, outputs={**call.outputs, **kept, "r1": (1, 1)})
    rows = {name: to_rows(values[name], size) for name, (_, size) in spans.items()}
    simulator = Simulator(firmware, call)
    execution = simulator.run(rows)
    if firmware.device.family != XMEGA:
        peer = Simavr(firmware, call).run(rows)
        assert (peer.cycles == execution.cycles).all()
        assert (peer.outputs["result"] == execution.outputs["result"]).all()
    if not target.name.endswith(("branching", "conditional", "dummy")):
        assert simulator.program.first_divergence(call.pack(rows)) is None
    for name in kept:
        assert (execution.outputs[name] == rows[name.removeprefix("kept ")]).all(), name
    assert not execution.outputs["r1"].any()
    return to_ints(execution.outputs["result"]), execution.cycles


def edge_operands(bits):
    ones, half = (1 << bits) - 1, 1 << bits // 2
    equal_halves = 3 ** (bits // 4) * (half + 1)
    patterns = [half - 1, half, ones - half, ones - half + 1, ones // 0x101, ones // 3, ones >> 32, ones - 1]
    return [0, 1, ones, *patterns, equal_halves - 1, equal_halves, equal_halves + 1]


def operand_pairs(bits, count):
    """Edge operands, uniform ones, and ones made of the bytes that start and stop carries."""
    rng, edges = random.Random(bits), edge_operands(bits)

    def extreme():
        return int.from_bytes(rng.choices([0, 1, 0x80, 0xFE, 0xFF], [2, 1, 1, 1, 8], k=bits // 8))

    pairs = list(itertools.product(edges, repeat=2) if count > 20 else zip(edges, edges, strict=True))
    pairs += [(rng.getrandbits(bits), rng.getrandbits(bits)) for _ in range(count)]
    return pairs + [(extreme(), extreme()) for _ in range(count)]


def check_products(target, pairs):
    routine = target.blueprint.operation
    cases = [pair[: len(routine.inputs)] for pair in pairs]
    results, cycles = run(target, routine, cases)
    assert results == [case[0] * case[-1] for case in cases]
    rows = {
        each.name: to_rows([case[i] for case in cases], each.size) for i, each in enumerate(routine.inputs)
    }
    answer = routine.reference(rows)
    assert to_ints(answer["result"]) == results
    assert "branching" in target.name or len(set(cycles)) == 1
    return answer, cycles


@pytest.mark.parametrize(
    ("bits", "device"), [(64, "atmega328p"), (160, "atmega128"), (256, "atmega128"), (256, "atxmega128d4")]
)
@pytest.mark.parametrize("variant", PRODUCTS)
def test_products(variant, bits, device):
    check_products(built(variant, bits, device), operand_pairs(bits, 50))


@pytest.mark.parametrize(
    ("variant", "bits", "device"),
    [
        *((variant, bits, "atmega328p") for variant in LOOPED for bits in (96, 2048)),
        ("karatsuba-masked", 2016, "atmega328p"),
        *((variant, 544, "atmega128") for variant in UNROLLED),
    ],
)
@pytest.mark.sweep
def test_smallest_odd_and_largest_sizes(variant, bits, device):
    check_products(built(variant, bits, device), operand_pairs(bits, 3))


# Every width of a row, odd halves, and both ways of adding Karatsuba's middle term.
@pytest.mark.parametrize("bits", [96, 128, 192, 224, 288, 352, 416, 512, 608, 1184, 2048])
@pytest.mark.parametrize("device", ["atmega128", "atxmega128d4"])
@pytest.mark.parametrize("variant", ["mul-fast", "sqr-fast"])
@pytest.mark.sweep
def test_the_fast_product_and_square_at_other_sizes(variant, device, bits):
    check_products(built(variant, bits, device), operand_pairs(bits, 20))


@pytest.mark.parametrize("cache", range(2, 10))
def test_every_cache_size(cache):
    target = built("mul-operand-caching", 160, cache=cache)
    check_products(target, operand_pairs(160, 20))
    registers = set(re.findall(r"^ +mul +(\w+), (\w+)", target.firmware.sources[f"{target.name}.S"], re.M))
    assert registers == {(f"a{i}", f"b{j}") for i in range(cache) for j in range(cache)}


@pytest.mark.parametrize("variant", ["mul-rps", "sqr-rps"])
def test_one_image_of_rps_takes_any_length(variant):
    target = built(variant, 2048, "atmega328p")
    whole = target.blueprint.operation
    for size in 4, 8, 12, 128, 132, 252:
        fields = tuple(replace(each, size=each.size * size // 256) for each in whole.fields)
        routine = replace(whole, args=(*whole.args[:-1], size), fields=fields)
        cases = [pair[: len(routine.inputs)] for pair in operand_pairs(8 * size, 2)]
        assert run(target, routine, cases)[0] == [case[0] * case[-1] for case in cases]


def bytewise(bits):
    byte = st.sampled_from([0, 1, 0x7F, 0x80, 0xFE, 0xFF, 0xFF]) | st.integers(0, 255)
    return st.lists(byte, min_size=bits // 8, max_size=bits // 8).map(int.from_bytes)


@settings(max_examples=5)
@given(st.lists(st.tuples(bytewise(160), bytewise(160)), min_size=10, max_size=10))
def test_any_operands(pairs):
    for variant in PRODUCTS:
        check_products(built(variant, 160), pairs)


@pytest.mark.parametrize("bits", [160, 256])
@pytest.mark.parametrize("variant", ["karatsuba-branching", "karatsuba-sqr-branching"])
def test_the_signs_are_fair_coins_that_explain_the_time(variant, bits):
    rng = random.Random(1)
    pairs = [(rng.getrandbits(bits), rng.getrandbits(bits)) for _ in range(200)]
    answer, cycles = check_products(built(variant, bits), pairs)
    signs = answer["bit"]
    assert signs.shape == (200, 1 if "sqr" in variant else 2)
    assert all(0.35 < share < 0.65 for share in signs.mean(axis=0))
    times = {(tuple(row), count) for row, count in zip(signs, cycles, strict=True)}
    assert len(times) == 2 ** signs.shape[1] and len(set(cycles)) > 1
    assert cycles[signs[:, 0] == 1].max() > cycles[signs[:, 0] == 0].min()


@pytest.mark.parametrize("variant", KARATSUBA)
def test_the_first_negation_acts_on_the_secret_and_its_sign_is_the_bit(variant):
    target, rng = built(variant, 256), random.Random(2)
    routine, bit = target.blueprint.operation, target.blueprint.landmarks.step
    source = target.firmware.sources[f"{variant}.S"]
    before = source[: source.index(f"rcall   {bit.function}")]
    (secret,) = (each.name for each in routine.inputs if each.role == "secret")
    assert re.findall(r"^difference_of_(\w):", before, re.M) == [secret]
    values = {each.name: [rng.getrandbits(256) for _ in range(20)] for each in routine.inputs}
    signs = routine.reference({name: to_rows(column, 32) for name, column in values.items()})["bit"]
    assert list(signs[:, 0]) == [value >> 128 < value % 2**128 for value in values[secret]]


@pytest.mark.parametrize("variant", KARATSUBA)
def test_the_negation_alone_follows_the_coin(variant):
    target = built(variant, 160)
    alone = target.blueprint.landmarks.step.alone
    cases = list(itertools.product(edge_operands(96), [0, 1]))
    results, cycles = run(target, alone, cases)
    assert results == [(1 - 2 * coin) * value % 2**96 for value, coin in cases]
    values, coins = zip(*cases, strict=True)
    answer = alone.reference({"difference": to_rows(values, 12), alone.coin: to_rows(coins, 1)})
    assert (to_ints(answer["result"]), to_ints(answer["bit"])) == (results, list(coins))
    assert len(set(cycles)) == (2 if "branching" in variant else 1)


def check_fast(target, count):
    """Every pair of operands meets another modulus. Without a division, z·R ≡ a·b settles the answer."""
    bits, rng = target.parameters.bits, random.Random(3)
    top, masked = 1 << bits, target.name.endswith("masked")
    pairs = operand_pairs(bits, count)
    shapes = [top - 1, top - 2**32 + 1, top // 2 + 1, rsa_like(bits), top // 0x101 | 1, 3]
    moduli = [rng.choice([*shapes, rng.choice(pairs)[0] | 3]) for _ in pairs]
    triples = [(a, b, m) if masked else (a % m, b % m, m) for (a, b), m in zip(pairs, moduli, strict=True)]
    triples += [(top - 1, top - 1, m) if masked else (m - 1, m - 1, m) for m in shapes]
    cases = [(a, b, m << 32 | pow(-m, -1, 2**32)) for a, b, m in triples]
    results, cycles = run(target, target.blueprint.operation, cases)
    for (a, b, m), z in zip(triples, results, strict=True):
        assert (z * top - a * b) % m == 0 and (masked or z < m)
    assert (len(set(cycles)) > 1) == target.name.endswith("conditional")


@pytest.mark.parametrize("ending", ["masked", "conditional", "dummy"])
@pytest.mark.parametrize("device", ["atmega128", "atxmega128d4"])
def test_fast_with_every_ending(ending, device):
    check_fast(built(f"fast-{ending}", 256, device), 200)


# Every width of a row, odd halves, and reductions that are halved once and twice.
@pytest.mark.parametrize("bits", [64, 96, 128, 160, 224, 288, 416, 608, 1024, 1184, 1600, 2048])
@pytest.mark.sweep
def test_fast_at_other_sizes(bits):
    for device in "atmega328p" if bits <= 1600 else "atmega128", "atxmega128d4":
        check_fast(built("fast-masked", bits, device), 15)


def test_fast_has_no_branch_or_skip_before_its_ending():
    source = built("fast-masked", 1024, "atmega328p").firmware.sources["fast-masked.S"]
    ending = source[source.index("final_subtraction:") : source.index("subtraction_entry:")]
    decisions = re.compile(r"^ +(?:br\w\w|cpse|sb[ri][cs]|ijmp|icall) ", re.M)
    assert len(decisions.findall(source)) == len(decisions.findall(ending))


@pytest.mark.parametrize("variant", [*PRODUCTS, "fast-masked"])
def test_reports_can_name_every_instruction(variant):
    firmware = built(variant, 160).firmware
    start = firmware.symbol(built(variant, 160).blueprint.operation.function).address
    end = firmware.symbol("main").address
    functions = sorted((s.address, s.size) for s in firmware.symbols.values() if s.is_code and s.size)
    ours = [(address, size) for address, size in functions if start <= address < end]
    assert [address + size for address, size in ours] == [*(address for address, _ in ours[1:]), end]


@pytest.mark.parametrize(
    ("variant", "options", "message"),
    [
        ("mul-operand-caching", {"cache": 1}, "from 2 to 10, not 1"),
        ("mul-operand-caching", {"cache": 11}, "from 2 to 10, not 11"),
        ("mul-operand-caching", {"cache": "many"}, "from 2 to 10, not many"),
        ("mul-rps", {"cache": 4}, "no option --cache"),
        ("karatsuba-masked", {"modulus": "p256"}, "no modulus"),
        ("mul-product-scanning", {"bits": 2048}, "not fit the 136 KiB"),
        ("mul-operand-scanning", {"bits": 384, "device": "atmega328p"}, "not fit the 32 KiB"),
        ("fast-masked", {"bits": 2048, "device": "atmega328p"}, "atmega328p"),
    ],
)
def test_what_cannot_be_built_is_refused(variant, options, message):
    with pytest.raises(InputError, match=message):
        build_target(variant, **options)
