"""The one trial loop: it gives an attack more and more traces of a fresh secret, and scores its guesses.

A trial succeeds if its guess equals the secret, but for bits that the code ignores. The share of trials that
do is the success rate (Standaert, Malkin and Yung, EUROCRYPT 2009), which comes with Clopper and Pearson's
exact interval.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from msgspec import UNSET
from scipy import special

from montleak._progress import Advance, Progress
from montleak.attacks.base import Attack, Guess, Method
from montleak.attacks.chosen import Oracle
from montleak.capture.sources.base import Source
from montleak.capture.sources.public import Public
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult, SuccessRate, Verdict
from montleak.results.figures import Figure, Finding, Series
from montleak.results.text import counted, interval_text

_CONFIDENCE = 0.95
_MOST_LUCK = 1e-3
"""Successes are no evidence of a leak if guessing gets as many with a higher probability than this."""


def trace_counts(most: int, fewest: int = 10) -> list[int]:
    """1, 2, 5, 10, 20, ... from `fewest` on, and `most`."""
    steps = (digit * 10**power for power in range(10) for digit in (1, 2, 5))
    return [*(each for each in steps if fewest <= each < most), most]


def success_interval(successes: int, trials: int) -> tuple[float, float]:
    """The exact two-sided confidence interval of a success rate, from quantiles of the beta distribution."""
    tail, failures = (1 - _CONFIDENCE) / 2, trials - successes
    low = special.betaincinv(successes, failures + 1, tail) if successes else 0
    high = special.betaincinv(successes + 1, failures, 1 - tail) if failures else 1
    return float(low), float(high)


def _confirmed(guesses: Sequence[Guess]) -> bool:
    return bool(guesses[-1].confirmed)


def _as_guess(answer: Mapping[str, bytes]) -> Guess:
    return answer if isinstance(answer, Guess) else Guess(answer)


def run_attack(
    attack: Attack,
    source: Source,
    counts: Sequence[int],
    advance: Advance,
    *,
    known: Collection[str] = (),
    enough: Callable[[Sequence[Guess]], bool] = _confirmed,
) -> list[Guess]:
    """A guess for each number of traces, until the guesses so far are `enough`.

    The attack is given only the public view of the source, with the `known` fields added to it.
    """
    guesses: list[Guess] = []
    for done, count in pairwise([0, *counts]):
        guesses.append(_as_guess(attack(Traces(Public(source, count, known)))))
        advance(count - done)
        if enough(guesses):
            break
    return guesses


@dataclass(frozen=True)
class Trial:
    guess: Guess
    """The last one made."""
    truth: Mapping[str, bytes]
    right: list[bool]
    """For each number of traces. An attack that stops early keeps its guess."""
    batches: int = 0
    """Of chosen inputs."""

    @property
    def right_bytes(self) -> int:
        pairs = (zip(value, self.truth[name], strict=False) for name, value in self.guess.items())
        return sum(guessed == true for field in pairs for guessed, true in field)


def _is_right(guess: Guess, truth: Mapping[str, bytes], telling: Mapping[str, bytes] | None) -> bool:
    if not (guess.confirmed and telling):
        return bool(guess) and guess.items() <= truth.items()
    return not any(
        (guessed ^ true) & mask
        for name, value in guess.items()
        for guessed, true, mask in zip(value, truth[name], telling[name], strict=True)
    )


def run_trials(
    method: Method,
    victims: Iterable[Source],
    counts: Sequence[int],
    progress: Progress,
    oracle_of: Callable[[int, Source, Advance], Oracle],
) -> Iterator[tuple[Source, Trial]]:
    """One trial on each source. Its secrets are read only once the attack has made its guesses.

    For a method that chooses inputs, `oracle_of` gives the device behind the source of that number.
    """
    secrets = [each.name for each in method.attacker.secrets]
    for number, victim in enumerate(victims, 1):
        attack, advance, batches = method.new_attack(), progress(f"trial {number}", counts[-1]), 0
        if method.chooses_inputs:
            guess = _as_guess(attack(oracle := oracle_of(number, victim, advance)))
            guesses, batches = [guess if oracle.taken <= each else Guess() for each in counts], oracle.batches
        else:
            guesses = run_attack(attack, victim, counts, advance)
        truth = {name: rows[0].tobytes() for name, rows in victim.metadata(range(1), secrets).items()}
        right = [_is_right(each, truth, method.telling_bits) for each in guesses]
        yield victim, Trial(guesses[-1], truth, right + right[-1:] * (len(counts) - len(right)), batches)


def _summary(goal: str, wins: Sequence[int], trials: int, counts: Sequence[int], needed: int | None) -> str:
    most, interval = counted(counts[-1], "trace"), interval_text(success_interval(wins[-1], trials))
    tally = f"{counted(trials, 'trial')} (95% interval: {interval})"
    if not wins[-1]:
        return (
            f"The attack did not recover {goal} from {most} in {tally}. "
            "A better attack, or more traces, still may."
        )
    if needed is None or needed == counts[-1]:
        return f"The attack recovered {goal} from {most} in {wins[-1]} of {tally}."
    enough = f"{counted(needed, 'trace')} {'was' if needed == 1 else 'were'} enough"
    return f"The attack recovered {goal} in {wins[-1]} of {tally}; {enough} in {wins[counts.index(needed)]}."


def _without_luck(result: AttackResult, method: Method, trials: Sequence[Trial]) -> AttackResult:
    """A short secret can be guessed, and that is no leak."""
    won, inputs = [trial for trial in trials if trial.right[-1]], method.attacker.inputs
    if not won:
        return result
    values = min(math.prod(inputs[name].bound for name in trial.guess) for trial in won)
    if method.telling_bits:
        values = min(values, 1 << int.from_bytes(b"".join(method.telling_bits.values())).bit_count())
    luck = min(1, method.guesses_tried(len(won[0].right)) / values)
    if special.bdtrc(len(won) - 1, len(trials), luck) <= _MOST_LUCK:
        return result
    bits = counted((values - 1).bit_length(), "bit")
    return replace(result, verdict=Verdict.INCONCLUSIVE).saying(
        f"Guessing {bits} can do as well: {method.against_luck}."
    )


def score(method: Method, trials: Sequence[Trial], counts: Sequence[int]) -> Finding[AttackResult]:
    """An attack that fails proves nothing, so its verdict is `inconclusive`."""
    wins, first = [sum(column) for column in zip(*(trial.right for trial in trials), strict=True)], trials[0]
    rates = [each / len(trials) for each in wins]
    needed = next((count for at, count in enumerate(counts) if min(rates[at:]) >= 0.5), None)
    result = AttackResult(
        question=method.question,
        verdict=Verdict.LEAK if wins[-1] else Verdict.INCONCLUSIVE,
        traces=counts[-1],
        summary=_summary(method.goal, wins, len(trials), counts, needed),
        recovered=first.guess.value.hex() or None,
        success=first.right[-1],
        confirmed=first.guess.confirmed,
        traces_needed=needed,
        right_bytes=first.right_bytes,
        trials=len(trials),
        success_rate=list(map(SuccessRate, counts, rates)),
        success_interval=success_interval(wins[-1], len(trials)),
        bytes=first.guess.by_byte or UNSET,
        details=first.guess.details,
    )
    if result.success and not first.guess.items() <= first.truth.items():
        result = result.saying(
            "The guess gives the same outputs, and differs only in bits that no decision spells."
        )
    own = "secret, inputs and noise"
    if len(trials) > 1 and all(trial.truth == first.truth for trial in trials):
        own = "inputs and noise"
        result = result.saying("The target fixes the secret, so it was the same in every trial.")
    curve = Figure(
        "success",
        "Success rate against traces",
        "traces",
        "share of trials with the whole secret",
        [Series("success rate", [float(each) for each in counts], rates)],
        f"Over {len(trials)} trials, each with its own {own}." if len(trials) > 1 else "One trial.",
        log_x=True,
    )
    return Finding(_without_luck(result, method, trials), [curve, *first.guess.figures])
