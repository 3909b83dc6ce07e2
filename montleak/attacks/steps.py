"""`spa` and `horizontal` on a declared step: read each call's decision from one trace, and spell the secret.

`spa` trains on the calls in traces of the attacker's own device, as in a template attack (Chari, Rao and
Rohatgi, CHES 2002; on a ladder's swap, Nascimento et al., SAC 2016). `horizontal` has no labels: it clusters
the calls of the victim's trace. Both flip the least sure decisions until the public values bear a guess out.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import ClassVar

import numpy as np

from montleak.attacks.attacker import Attacker, confirmed_by
from montleak.attacks.base import Attack, Guess, Method
from montleak.attacks.calls import CallFinder
from montleak.attacks.confirming import GuessTest
from montleak.attacks.corrections import Decisions, candidates
from montleak.attacks.step_readings import Calls, Reading, TrainedReader, clustered_readings
from montleak.capture.sources.base import Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult, NotApplicable, NoVerdict
from montleak.results.figures import Figure, Series
from montleak.results.text import counted
from montleak.targets.routine import BIT, Rows

_TRAINING_CALLS, _FEWEST_TRACES, _FEWEST_IN_CLASS = 2000, 8, 10
_SAMPLED_SECRETS = 40
"""A bit or a decision that is the same in so many random secrets is taken to be constant."""
_AT_ONCE = 128
_TRIES_PER_GUESS = 8
"""Several sequences of decisions can spell one secret, so the search ends after so many for each guess."""


@dataclass(frozen=True)
class _Candidate:
    secret: dict[str, bytes]
    reading: Reading
    decisions: Decisions
    number: int
    """Its place among the guesses, from 1."""


def _figure(reading: Reading) -> Figure:
    scores = reading.scores.astype(float).round(2).tolist()
    series = [Series("decision", list(range(len(scores))), scores)]
    caption = "A score above 0 is read as a 1. The further from 0, the surer the reading."
    return Figure(
        "decisions", "One trace, call by call", "call", "score", series, caption, "points", {"even": 0}
    )


class _StepMethod(Method):
    budgeted = True
    fewest_guesses: ClassVar[int]
    """It may try so many however short the secret is."""

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        step = attacker.landmarks.step
        if not (step and step.secret):
            raise NotApplicable(
                f"{attacker.target_name} is no exponentiation, and declares no step with the hook secret."
            )
        self._function, self._spell = step.function, step.secret
        self._first_trial: tuple[list[Reading], _Candidate] | None = None

    def traces(self) -> int:
        return 1

    def prepare(self) -> None:
        if self.attacker.windowed:
            raise NoVerdict("Reading every call takes whole traces. Leave out --window.")
        sampled, own = self.attacker.decisions(_SAMPLED_SECRETS), self.attacker.own_inputs(_SAMPLED_SECRETS)
        calls = sampled.shape[1]
        self._own_traces = max(_FEWEST_TRACES, _TRAINING_CALLS // calls)
        self._finder = CallFinder(self.attacker, self._function, calls, self._own_traces)
        self._constant, self._usual = (sampled == sampled[0]).all(axis=0), sampled[0] > 0
        spelt = [self._spell(each, self._public(own, at)) for at, each in enumerate(sampled.tolist())]
        self.telling_bits = {
            name: np.bitwise_or.reduce(rows ^ rows[0]).tobytes()
            for name in spelt[0]
            for rows in [np.array([list(each[name]) for each in spelt], np.uint8)]
        }
        self._test = GuessTest(self.attacker, list(spelt[0]), self._finder.last_cycle)
        # A search through much of a short secret would find it without any trace.
        unlucky = 1 << int.from_bytes(b"".join(self.telling_bits.values())).bit_count() // 4
        self._most_guesses = min(self._test.affordable, max(self.fewest_guesses, unlucky))

    def guesses_tried(self, attempts: int) -> int:
        return self._most_guesses

    def _public(self, fields: Rows, trace: int) -> dict[str, bytes]:
        names = (name for name, each in self.attacker.inputs.items() if each.role == "public")
        return {name: fields[name][trace].tobytes() for name in names}

    @abstractmethod
    def _readings(self, calls: Calls) -> list[Reading]:
        """The ways of reading the calls, the likeliest first."""

    def new_attack(self) -> Attack:
        return self._attack

    def _candidates(self, readings: list[Reading], public: dict[str, bytes]) -> Iterator[_Candidate]:
        """Each secret once, the likeliest first."""
        tried, seen = candidates([each.scores for each in readings], self._constant, self._usual), set()
        for index, decisions in islice(tried, _TRIES_PER_GUESS * self._most_guesses):
            secret = self._spell(decisions.astype(int).tolist(), public)
            if (value := b"".join(secret.values())) not in seen:
                seen.add(value)
                yield _Candidate(secret, readings[index], decisions, len(seen))

    def _search(self, readings: list[Reading], seen: Rows) -> _Candidate:
        """The first candidate that the public values bear out, or else the likeliest."""
        waiting = islice(self._candidates(readings, self._public(seen, 0)), self._most_guesses)
        batch = [likeliest := next(waiting)]
        while batch and (fits := self._test.fitting(seen, [each.secret for each in batch])):
            if any(fits):
                return batch[fits.index(True)]
            batch = list(islice(waiting, _AT_ONCE))
        return likeliest

    def _attack(self, view: Traces) -> Guess:
        readings, seen = self._readings(self._finder.windows(view)), view.source.metadata(range(1))
        best = self._search(readings, seen)
        self._first_trial = self._first_trial or (readings, best)
        confirmed = confirmed_by(partial(self._test.fitting, seen), best.secret)
        return Guess(best.secret, confirmed, figures=[_figure(best.reading)])

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        assert self._first_trial
        (readings, best), truth = self._first_trial, victim.metadata(range(1), [BIT])[BIT][0] > 0

        def accuracy(reading: Reading) -> float:
            return float(np.mean((reading.scores > 0) == truth))

        reading = best.reading if guess.confirmed else max(readings, key=accuracy)
        first_order = max(accuracy(each) for each in readings if each.order == 1)
        details = {"accuracy": accuracy(reading), "order": reading.order, "first_order_accuracy": first_order}
        told = f"The first trial read {accuracy(reading):.1%} of {counted(len(truth), 'decision')} right"
        if reading.order > 1:
            told += f" at order 2 ({first_order:.1%} at order 1)"
        if guess.confirmed:
            told += f", and {self._test.witness} confirmed guess {best.number:,}"
            details["guesses"] = best.number
        return replace(result, details={**result.details, **details}).saying(f"{told}.")


class StepSpa(_StepMethod):
    check, question = "spa", "Does a single trace give the secret away?"
    fewest_guesses = 16

    def prepare(self) -> None:
        super().prepare()
        # The first call's operands are often constants, and leak unlike the others'.
        usual = slice(len(self._usual) > 1, None)
        bits = self.attacker.decisions(self._own_traces)[:, usual]
        if np.bincount(bits.ravel(), minlength=2).min() < _FEWEST_IN_CLASS:
            raise NoVerdict(
                f"The decision in {self._function} all but never changes, so there is nothing to learn."
            )
        self._reader = TrainedReader(self._finder.own[:, usual].reshape(bits.size, -1), bits.ravel())

    def _readings(self, calls: Calls) -> list[Reading]:
        return self._reader.readings(calls)


class StepHorizontal(_StepMethod):
    check, question = "horizontal", "Does a single trace give the secret away, with no training?"
    fewest_guesses = 256

    def _readings(self, calls: Calls) -> list[Reading]:
        return clustered_readings(calls, self._finder.sites)
