"""The checks and the one-trace attacks on whole X25519 ladders. Most take too long for CI."""

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import montleak


def run(swap, check, **options):
    options = {"seed": 1, "no_store": True, **options}
    return montleak.evaluate(f"x25519-{swap}", check=[check], **options)["checks"][check]


def test_the_recovered_key_is_the_victims_for_cryptography(tmp_path):
    found = run("pointer", "horizontal", trials=1, no_store=False, out=tmp_path / "run")
    public = montleak.open_traces(tmp_path / "run/horizontal.h5").public().fields["public_key"][0]
    key = X25519PrivateKey.from_private_bytes(bytes.fromhex(found["recovered"]))
    assert key.public_key().public_bytes_raw() == public.tobytes()
    assert found["verdict"] == "leak" and "the public key confirmed" in found["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("check", ["spa", "horizontal"])
@pytest.mark.parametrize("swap", ["branching", "pointer", "masked", "hardened"])
def test_one_trace_gives_the_key_unless_noise_hides_it(swap, check):
    found = run(swap, check, trials=1)
    assert (found["success"], found["confirmed"]) == (True, True)
    assert (found["first_order_accuracy"] < 0.65) == (found["order"] == 2) == (swap == "hardened")
    drowned = run(swap, check, trials=1, noise=1000)
    assert (drowned["verdict"], drowned["confirmed"]) == ("inconclusive", False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("swap", "timing", "tainted"),
    [
        ("branching", "leak", {"branch"}),
        ("pointer", "no-leak-detected", {"address"}),
        ("masked", "no-leak-detected", set()),
        ("hardened", "no-leak-detected", set()),
    ],
)
def test_timing_and_taint_tell_the_swaps_apart(swap, timing, tainted):
    assert run(swap, "timing", traces=128)["verdict"] == timing
    taint = run(swap, "taint")
    assert {leak["kind"] for leak in taint["leaks"]} == tainted
    assert taint["verdict"] == ("leak" if tainted else "no-leak-detected")


@pytest.mark.parametrize(("swap", "verdict"), [("masked", "leak"), ("hardened", "no-leak-detected")])
def test_only_the_randomised_swap_hides_its_decision_at_order_1(swap, verdict):
    assert run(swap, "bit-tvla", traces=4000)["verdict"] == verdict
