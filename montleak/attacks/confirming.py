"""Tests many guesses of a whole secret against one trace's public values, in the cheapest way there is."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from montleak.attacks.attacker import Attacker
from montleak.errors import InputError
from montleak.targets.routine import Rows

_MOST_GUESSES, _FEWEST_GUESSES, _FIRMWARE_CYCLES = 4096, 256, 10**10
_Guesses = Sequence[Mapping[str, bytes]]


def _first_row(rows: Rows) -> Rows:
    return {name: values[:1] for name, values in rows.items()}


class GuessTest:
    """Uses the public key if the target has one, or else its reference, or else the firmware.

    Outputs that do not depend on the `fresh` inputs can be tested with any, so the attacker's own stand in.
    `spelt` names the fields of a guess, and `cycles` is about how long the firmware runs.
    """

    def __init__(self, attacker: Attacker, spelt: Sequence[str], cycles: int) -> None:
        self._attacker, inputs, own = attacker, attacker.inputs.values(), attacker.own_inputs(8)
        self._public_keys = {
            each.name: each.derived for each in inputs if each.role == "public" and each.derived
        }
        self._fresh = {each.name: own[each.name][:1] for each in inputs if each.role == "fresh"}
        self._outputs = [each.name for each in attacker.routine.outputs]
        self._by_reference = attacker.routine.reference(_first_row(own)).keys() >= set(self._outputs)
        self.possible = {each.name for each in attacker.secrets} <= set(spelt)
        """False if the public values cannot tell a right guess from a wrong one."""
        if self._fresh and not self._public_keys:
            one_input = {
                name: rows if name in self._fresh else rows[[0] * len(rows)] for name, rows in own.items()
            }
            outputs = attacker.simulator.run(one_input).outputs.values()
            self.possible &= all((rows == rows[0]).all() for rows in outputs)
        self.affordable = _MOST_GUESSES
        """How many guesses it can test in a few seconds."""
        if not (self._public_keys or self._by_reference):
            self.affordable = min(_MOST_GUESSES, max(_FEWEST_GUESSES, _FIRMWARE_CYCLES // cycles))

    @property
    def witness(self) -> str:
        """What bears a guess out, for a sentence."""
        return "the public key" if self._public_keys else "the outputs"

    def _computed(self, inputs: Rows) -> list[Rows]:
        """What each row of `inputs` gives, or nothing if the reference turns it down."""
        rows = [
            {name: values[[at]] for name, values in inputs.items()}
            for at in range(len(next(iter(inputs.values()))))
        ]
        if self._public_keys:
            return [{name: derive(each) for name, derive in self._public_keys.items()} for each in rows]
        if not self._by_reference:
            outputs = self._attacker.simulator.run(inputs).outputs
            return [{name: values[[at]] for name, values in outputs.items()} for at in range(len(rows))]
        answers: list[Rows] = [{} for _ in rows]
        for answer, each in zip(answers, rows, strict=True):
            with suppress(InputError):
                answer.update(self._attacker.routine.reference(each))
        return answers

    def fitting(self, seen: Rows, guesses: _Guesses) -> list[bool] | None:
        """For each guess, whether it gives the public values of the one trace that was `seen`."""
        if not self.possible:
            return None
        known = {name: rows for name, rows in (seen | self._fresh).items() if name in self._attacker.inputs}
        inputs = {name: rows.repeat(len(guesses), axis=0) for name, rows in known.items()}
        inputs |= {name: np.array([list(each[name]) for each in guesses], np.uint8) for name in guesses[0]}
        compared = self._public_keys or self._outputs
        return [
            all(name in found and np.array_equal(found[name], seen[name]) for name in compared)
            for found in self._computed(inputs)
        ]
