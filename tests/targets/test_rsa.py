from itertools import product

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.asymmetric import rsa as peer
from support import cli

import montleak
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.hardware.connection import Connection
from montleak.capture.instruments import find_backend
from montleak.capture.plans import Chosen, FixedKey, FixedVersusRandom, OneSecret, Random, edge_inputs
from montleak.errors import InputError
from montleak.targets.catalogue import rsa
from montleak.targets.catalogue.build import build_target
from montleak.targets.routine import to_ints, to_rows
from montleak.targets.schedule import SCHEDULES

ENDINGS = ["conditional", "dummy", "masked", "walter", "hachez"]
BLINDINGS = ["none", "base", "exponent", "base,exponent"]
E = 65537

# RSA Laboratories' vectors for PKCS #1 v2.1, pss-vect.txt: the key of example 1, and signature 1.1.
P = int(
    "e7e8942720a877517273a356053ea2a1bc0c94aa72d55c6e86296b2dfc967948"
    "c0a72cbccca7eacb35706e09a1df55a1535bd9b3cc34160b3b6dcd3eda8e6443",
    16,
)
Q = int(
    "b69dca1cf7d4d7ec81e75b90fcca874abcde123fd2700180aa90479b6e48de8d"
    "67ed24f9f19d85ba275874f542cd20dc723e6963364a1f9425452b269a6799fd",
    16,
)
DP = int(
    "28fa13938655be1f8a159cbaca5a72ea190c30089e19cd274a556f36c4f6e19f"
    "554b34c077790427bbdd8dd3ede2448328f385d81b30e8e43b2fffa027861979",
    16,
)
SIGNATURE = int(
    "9074308fb598e9701b2294388e52f971faac2b60a5145af185df5287b5ed2887"
    "e57ce7fd44dc8634e407c8e0e4360bc226f3ec227f9d9e54638e8d31f5051215"
    "df6ebb9c2f9579aa77598a38f914b5b9c1bd83c4e2f9f382a0d0aa3542ffee65"
    "984a601bc69eb28deb27dca12c82c2d4c3f66cd500f1ff2b994d8a4e30cbb33c",
    16,
)


@pytest.fixture
def small_keys(monkeypatch):
    """The same generators, at sizes that take no time."""
    monkeypatch.setattr(rsa, "FEWEST_BITS", 128)


def campaign(target, plan=None, backend="sim"):
    bench = Bench(backend, seed=1, threads=1)
    return Campaign("test", target, target.blueprint.operation, plan or Random(), 24, bench, power=False)


def execute(run, inputs):
    return find_backend(run.bench.backend).connect(run, Connection()).run(inputs)


def assert_decrypts(run, inputs):
    """Encrypting the result must give the ciphertext back, which takes no private key to check."""
    execution = execute(run, inputs)
    columns = (inputs["ciphertext"], inputs["n"], execution.outputs["result"])
    for ciphertext, n, message in zip(*map(to_ints, columns), strict=True):
        assert (pow(message, E, n), message < n) == (ciphertext % n, True)
    return execution.cycles


def decrypted(target, p, q, ciphertexts):
    size = target.parameters.size
    key = {"p": p.to_bytes(size // 2, "little"), "q": q.to_bytes(size // 2, "little")}
    run = campaign(target, Chosen({"ciphertext": to_rows(ciphertexts, size)}, key))
    inputs = run.inputs(range(len(ciphertexts)))
    return inputs, execute(run, inputs)


@pytest.mark.parametrize(
    ("ending", "schedule"),
    [
        pytest.param(ending, schedule, marks=[pytest.mark.slow] * ((row + column) % 3 > 0))
        for (row, ending), (column, schedule) in product(enumerate(ENDINGS), enumerate(SCHEDULES))
    ],
)
def test_every_ending_and_schedule_decrypts(small_keys, ending, schedule):
    row, column = ENDINGS.index(ending), SCHEDULES.index(schedule)
    options = {
        "bits": 128 + 64 * (row % 2),
        "schedule": schedule,
        "blind": BLINDINGS[(row + 2 * column + 1) % 4],
    }
    run = campaign(build_target(f"rsa-crt-{ending}", **options))
    edges = edge_inputs(run.routine, run.randomness)
    cycles = np.concatenate([assert_decrypts(run, each) for each in (run.inputs(range(32)), edges)])
    assert (np.ptp(cycles) == 0) == (ending != "conditional" and schedule != "square-multiply")


@pytest.mark.parametrize("ending", ["conditional", "masked"])
def test_ciphertexts_at_the_primes_decrypt(small_keys, ending):
    """The primes are as far apart as their length allows, which is the worst case of every bound."""
    p, q = 2**64 - 59, 2**63 + 29
    ciphertexts = [p, q, p - 1, q + 1, p * q - 1, p * q, p << 64, q << 64, pow(p, E, p * q), 2**128 - 1]
    target = build_target(f"rsa-crt-{ending}", bits=128, blind="base" if ending == "masked" else "none")
    assert_decrypts(campaign(target), decrypted(target, p, q, ciphertexts)[0])


def test_the_standards_vector_at_1024_bits_within_the_record():
    target = build_target("rsa-crt-masked", bits=1024, device="atxmega128a4u")
    inputs, execution = decrypted(target, P, Q, [pow(SIGNATURE, E, P * Q)])
    assert (to_ints(inputs["dp"]), to_ints(execution.outputs["result"])) == ([DP], [SIGNATURE])
    assert execution.cycles[0] <= 47_300_000


@pytest.mark.parametrize(
    ("ending", "bits"),
    [
        ("conditional", 1024),
        *(pytest.param(each, 2048, marks=pytest.mark.slow) for each in ("masked", "walter")),
    ],
)
def test_it_decrypts_what_cryptography_encrypts(ending, bits):
    key = peer.generate_private_key(E, bits)
    q, p = sorted([key.private_numbers().p, key.private_numbers().q])
    ciphertext = int.from_bytes(key.public_key().encrypt(b"attack at dawn", padding.PKCS1v15()))
    target = build_target(f"rsa-crt-{ending}", bits=bits, blind="base,exponent")
    block = decrypted(target, p, q, [ciphertext])[1].outputs["result"][0, ::-1].tobytes()
    assert block.startswith(b"\0\2") and block.endswith(b"\0attack at dawn")


def test_simavr_agrees_with_the_engine():
    target = build_target("rsa-crt-conditional", device="atmega128", schedule="window", blind="base,exponent")
    ours, theirs = campaign(target), campaign(target, backend="simavr")
    inputs = ours.inputs(range(1))
    assert np.array_equal(assert_decrypts(ours, inputs), assert_decrypts(theirs, inputs))


def test_every_plan_draws_valid_keys():
    target = build_target("rsa-crt-masked")
    keys = {}
    for plan in Random(), FixedVersusRandom(), FixedKey(), OneSecret():
        inputs, groups = campaign(target, plan).draw(range(24))
        rows = list(zip(*(to_ints(inputs[name]) for name in ("p", "q", "dp", "dq", "n")), strict=True))
        for p, q, dp, dq, n in rows[:3]:
            d = pow(E, -1, (p - 1) * (q - 1))
            peer.RSAPrivateNumbers(p, q, d, dp, dq, pow(q, -1, p), peer.RSAPublicNumbers(E, n)).private_key()
            assert n.bit_length() == 512
        keys[type(plan)] = [
            len({row for row, own in zip(rows, groups, strict=True) if own == g}) > 1 for g in (0, 1)
        ]
    assert list(keys.values()) == [[True, True], [False, True], [False, False], [False, False]]


def test_the_masked_variant_passes_timing_and_taint(small_keys, tmp_path):
    options = {"bits": 128, "check": ["timing", "taint"], "traces": 64, "seed": 1, "threads": 1}
    checks = montleak.evaluate(
        variant="rsa-crt-masked", blind="base,exponent", out=tmp_path / "a", **options
    )["checks"]
    assert [each["verdict"] for each in checks.values()] == ["no-leak-detected"] * 2
    checks = montleak.evaluate(
        variant="rsa-crt-conditional", schedule="window", out=tmp_path / "b", **options
    )["checks"]
    assert "add_p_if_negative" in {leak["function"] for leak in checks["taint"]["leaks"]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"p": 2**64 - 57, "q": 2**63 + 29}, "p must be a prime of 64 bits"),
        ({"p": 2**64 - 59, "q": 2**61 - 1}, "q must be a prime of 64 bits"),
        ({"q": 2**64 - 59, "p": 2**63 + 29}, "larger prime"),
        ({"random": 0}, "must not be 0"),
    ],
)
def test_a_given_key_must_be_valid(small_keys, given, message):
    with pytest.raises(InputError, match=message):
        montleak.record(variant="rsa-crt-masked", bits=128, blind="base", traces=1, fix=given).fields[
            "result"
        ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--bits", "448"], "from 512 to 2048"),
        (["--bits", "544"], "multiple of 64"),
        (["--bits", "1024", "--device", "atmega328p"], "SRAM"),
        (["--blind", "modulus"], "blinding"),
        (["--exponent-bits", "64"], "no option --exponent-bits"),
    ],
)
def test_bad_options_are_refused(words, message):
    assert message in cli("cycles", "--variant", "rsa-crt-masked", *words, status=2).output
