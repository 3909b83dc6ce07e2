"""The ECDSA variants, held to `cryptography`, the `ecdsa` package, RFC 6979 and simavr."""

import hashlib
import random

import ecdsa
import numpy as np
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from ecdsa.ellipticcurve import CurveFp, PointJacobi
from support import cli

import montleak
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.hardware.connection import Connection
from montleak.capture.instruments import find_backend
from montleak.capture.plans import Chosen, FixedKey, OneSecret
from montleak.targets.catalogue.build import build_target
from montleak.targets.routine import to_ints, to_rows

KINDS = ["textbook", "ladder", "hardened"]
OPF_ORDER = 0xFF9BFFFFFFFFFFFFFFFEA033A00D599ED04B6E65
GENERATORS = {
    "secp160r1": ecdsa.SECP160r1.generator,
    "p256": ecdsa.NIST256p.generator,
    "opf160": PointJacobi(
        CurveFp(0xFF9C * 2**144 + 1, -3, 42), 4, 0x18844F8DC837F6E5F26802B035D9EAA66B417C24, 1, OPF_ORDER
    ),
}


def campaign(target, plan, backend="sim"):
    return Campaign(
        "test", target, target.blueprint.operation, plan, 8, Bench(backend, seed=1, threads=1), False
    )


def sign(target, backend="sim", **columns):
    """The signatures, the cycle counts and the public keys, for a list of values of some fields."""
    sizes = {each.name: each.size for each in target.blueprint.operation.inputs}
    run = campaign(
        target, Chosen({name: to_rows(values, sizes[name]) for name, values in columns.items()}), backend
    )
    inputs = run.inputs(range(len(columns["nonce"])))
    done = find_backend(backend).connect(run, Connection()).run(inputs)
    assert all(
        np.array_equal(rows, done.outputs[name]) for name, rows in run.routine.reference(inputs).items()
    )
    signatures = list(zip(to_ints(done.outputs["r"]), to_ints(done.outputs["s"]), strict=True))
    return signatures, done.cycles, list(zip(*map(to_ints, np.hsplit(inputs["public_key"], 2)), strict=True))


def edge_nonces(n):
    """Short ones, those near n, and those that take a ladder through infinity or change k + n's length."""
    top = 1 << n.bit_length()
    near = [0, n // 4, n // 2, 3 * n // 4, n, top - n, top // 2, 2**8, 2**80]
    return sorted({k for middle in near for k in range(middle - 3, middle + 4) if 0 < k < n})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("curve", ["secp160r1", "opf160", pytest.param("p256", marks=pytest.mark.slow)])
def test_signatures_are_those_of_the_ecdsa_package(kind, curve):
    generator, draw = GENERATORS[curve], random.Random(1)
    n = int(generator.order())
    nonces = edge_nonces(n) + [draw.randrange(1, n) for _ in range(16)]
    keys = [draw.choice([1, n - 1, draw.randrange(1, n), draw.randrange(1, n)]) for _ in nonces]
    digests = [draw.choice([0, n, 2 ** n.bit_length() - 1, draw.randrange(n)]) for _ in nonces]
    target = build_target(f"ecdsa-{kind}", curve=curve)
    signatures, cycles, public = sign(target, digest=[*digests, 1], key=[*keys, 1], nonce=[*nonces, 0])
    for digest, key, nonce, signature, point in zip(digests, keys, nonces, signatures, public, strict=False):
        theirs = ecdsa.ecdsa.Public_key(generator, generator * key, verify=False)
        expected = ecdsa.ecdsa.Private_key(theirs, key).sign(digest, nonce)
        assert (signature, point) == ((expected.r, expected.s), (theirs.point.x(), theirs.point.y()))
    assert signatures[-1] == (0, 0)
    assert (np.ptp(cycles) == 0) == (kind != "textbook")


@pytest.mark.parametrize(
    "kind", ["ladder", *(pytest.param(each, marks=pytest.mark.slow) for each in KINDS[::2])]
)
def test_p256_gives_rfc_6979s_vector_and_what_cryptography_signs(kind):
    key = 0xC9AFA9D845BA75166B5C215767B1D6934E50C3DB36E89B127B8A622B120F6721
    messages = [b"sample", b"test", b"montleak"]
    digests = [hashlib.sha256(each).digest() for each in messages]
    nonces = [ecdsa.rfc6979.generate_k(ecdsa.NIST256p.order, key, hashlib.sha256, each) for each in digests]
    assert nonces[0] == 0xA6E3C57DD01ABE90086538398355DD4C3B17AA873382B0F24D6129493D8AAD60
    numbers = [int.from_bytes(each, "big") for each in digests]
    signatures, _, public = sign(build_target(f"ecdsa-{kind}"), digest=numbers, key=[key] * 3, nonce=nonces)
    assert signatures[0] == (
        0xEFD48B2AACB6A8FD1140DD9CD45E81D69D2C877B56AAF991C34D0EA84EAF3716,
        0xF7CB1C942D657C41D436C7A1B6E29F65F3E900DBB9AFF4064DC4AB2F843ACDA8,
    )
    verifier = ec.EllipticCurvePublicNumbers(*public[0], ec.SECP256R1()).public_key()
    signer, algorithm = ec.derive_private_key(key, ec.SECP256R1()), ec.ECDSA(hashes.SHA256(), True)
    for message, signature in zip(messages, signatures, strict=True):
        verifier.verify(utils.encode_dss_signature(*signature), message, algorithm)
        assert signature == utils.decode_dss_signature(signer.sign(message, algorithm))


def test_no_value_of_the_randomness_spoils_a_signature():
    target = build_target("ecdsa-hardened", curve="opf160")
    fresh = [each for each in target.blueprint.operation.inputs if each.role == "fresh"]
    columns = {
        each.name: [(each.bound - 1) * (row >> at & 1) for row in range(16)] for at, each in enumerate(fresh)
    }
    signatures, cycles, _ = sign(target, digest=[5] * 16, key=[7] * 16, nonce=[OPF_ORDER - 1] * 16, **columns)
    assert len(fresh) == 4 and len(set(signatures)) == 1 and np.ptp(cycles) == 0


@pytest.mark.parametrize(
    ("kind", "curve"),
    [
        ("textbook", "opf160"),
        ("ladder", "secp160r1"),
        pytest.param("hardened", "p256", marks=pytest.mark.slow),
    ],
)
def test_simavr_agrees_with_the_engine(kind, curve):
    target = build_target(f"ecdsa-{kind}", curve=curve, device="atmega328p")
    ours, theirs = (sign(target, backend, nonce=[3**99]) for backend in ("sim", "simavr"))
    assert ours[0] == theirs[0] and np.array_equal(ours[1], theirs[1])


@pytest.mark.parametrize(
    ("kind", "verdict"),
    [
        ("textbook", "leak"),
        ("ladder", "no-leak-detected"),
        pytest.param("hardened", "no-leak-detected", marks=pytest.mark.slow),
    ],
)
def test_timing_and_taint_follow_the_nonce(kind, verdict):
    checks = montleak.evaluate(
        variant=f"ecdsa-{kind}", curve="opf160", check=["timing", "taint"], traces=64, seed=1
    )["checks"]
    assert [checks[name]["verdict"] for name in ("timing", "taint")] == [verdict] * 2
    if kind == "textbook":
        assert {"multiply_generator", "add_if_set"} <= {leak["function"] for leak in checks["taint"]["leaks"]}


@pytest.mark.parametrize(
    ("kind", "first_order"),
    [("hardened", "no-leak-detected"), pytest.param("ladder", "leak", marks=pytest.mark.slow)],
)
def test_shares_hide_the_swaps_bit_at_first_order(kind, first_order):
    run = montleak.evaluate(variant=f"ecdsa-{kind}", curve="opf160", check=["bit-tvla"], seed=1)
    found = run["checks"]["bit-tvla"]
    assert (found["verdict"], found["traces"]) == (first_order, 2000)


@pytest.mark.parametrize("plan", [OneSecret(), FixedKey()])
def test_a_key_that_stays_the_same_meets_new_nonces(plan):
    inputs = campaign(build_target("ecdsa-ladder", curve="opf160"), plan).inputs(range(8))
    assert [len(set(to_ints(inputs[name]))) for name in ("key", "public_key", "nonce")] == [1, 1, 8]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--curve", "p-256"], "Did you mean p256?"),
        (["--bits", "160"], "from its curve"),
        (["--modulus", "p25519"], "from its curve"),
        (["--device", "atmega8515"], "SRAM"),
        (["--device", "cortex-m4"], "any AVR"),
    ],
)
def test_bad_options_are_refused(words, message):
    assert message in " ".join(cli("cycles", "--variant", "ecdsa-ladder", *words, status=2).output.split())
