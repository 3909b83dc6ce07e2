"""`spa` and `horizontal` on a user's step: correcting wrong decisions, masked decisions, and confirming."""

from itertools import combinations, islice

import numpy as np
import own
import pytest

from montleak.attacks.corrections import candidates, cheapest_subsets

each_attack = pytest.mark.parametrize("check", ["spa", "horizontal"])

# Each decision is the XOR of two shares, which the step widens to 0x00 or 0xff, one after the other.
CODE = """
static volatile uint8_t first[64], second[64], sink;
__attribute__((noinline)) void step(uint8_t i) {
    sink = -first[i];
    sink = 0x55, sink ^= i;
    sink = -second[i];
}
void f(uint8_t *out, uint8_t *key, uint8_t *text, uint8_t *mask) {
    for (uint8_t i = 0, byte = 0; i < 64; i++, byte >>= 1) {
        if (i %% 8 == 0) byte = key[i / 8];
        second[i] = %s, first[i] = (byte & 1) ^ second[i];
    }
    for (uint8_t i = 0; i < 64; i++) sink = 0x55, sink ^= i, step(i);
    for (uint8_t i = 0; i < 8; i++) out[i] = %s;
}
"""
PLAIN, SHARED = "0", "mask[i] & 1"
FIELDS = own.FIELDS.replace("4", "8") + "mask = { bytes = 64, fresh = true }"
HOOKS = """
def bits(fields): return [int.from_bytes(fields["key"], "little") >> at & 1 for at in range(64)]
def secret(bits): return sum(bit << at for at, bit in enumerate(bits))
"""
REFERENCE = """
def reference(fields):
    %s
    return {"out": bytes(k ^ t for k, t in zip(fields["key"], fields["text"]))}
"""
EVEN_KEYS = """
def inputs(rng, group):
    key = rng.bytes(7)
    return {"key": key + bytes([-sum(key) % 256])}
"""


def target(share, out="key[i] ^ text[i]", hooks=""):
    args, table = '"out", "key", "text", "mask"', '[attack]\nstep = "step"'
    return own.target(CODE % (share, out), fields=FIELDS, args=args, hooks=HOOKS + hooks, call=table)


def test_subsets_come_by_rising_cost():
    costs = np.append(np.random.default_rng(1).random(7), np.inf)
    every = [list(each) for size in range(8) for each in combinations(range(7), size)]
    expected = sorted(every, key=lambda each: costs[each].sum())
    assert [sorted(each) for each in cheapest_subsets(costs)] == expected


def test_four_unsure_errors_in_255_decisions_are_found_early():
    draw = np.random.default_rng(1)
    truth, constant = draw.random(255) < 0.5, np.arange(255) > 252
    scores = np.where(truth, 1, -1) * draw.uniform(5, 20, 255)
    scores[[7, 90, 91, 200]] *= -0.05
    scores[254] *= -1
    tried = [each for _, each in islice(candidates([scores], constant, truth), 40)]
    assert any(np.array_equal(each, truth) for each in tried)


def test_every_reading_is_tried_before_any_is_corrected():
    readings = list(np.random.default_rng(1).normal(size=(5, 20)))
    none = np.zeros(20, bool)
    for index, decisions in islice(candidates(readings, none, none), 10):
        assert np.array_equal(decisions, readings[index] > 0)


@each_attack
def test_misread_decisions_are_corrected_under_noise(check):
    found = own.check(target(PLAIN), check, noise=2, trials=1)
    assert found["success"] and found["confirmed"] and found["accuracy"] < 1 and found["guesses"] > 1


@each_attack
def test_a_decision_in_two_shares_is_read_at_order_2_only(check):
    found = own.check(target(SHARED), check, trials=2)
    assert (found["success_rate"][0]["rate"], found["confirmed"], found["order"]) == (1, True, 2)
    assert found["accuracy"] == 1 and found["first_order_accuracy"] < 0.9


def test_outputs_that_depend_on_fresh_inputs_cannot_confirm():
    found = own.check(target(PLAIN, "key[i] ^ mask[i]"), "spa", trials=1)
    assert (found["success"], found["confirmed"]) == (True, None)


def test_a_reference_that_refuses_a_guess_only_rules_it_out():
    """The inputs hook draws keys with an even byte sum, so a guess with one wrong low bit is refused."""
    hooks = REFERENCE % 'assert sum(fields["key"]) % 2 == 0' + EVEN_KEYS
    found = own.check(target(PLAIN, hooks=hooks), "spa", noise=1000, trials=1)
    assert (found["verdict"], found["confirmed"]) == ("inconclusive", False)
