"""Beam search for an exponent: replay the schedule on guessed digits, and keep the guesses that fit best.

A wrong digit makes every later value wrong, so a guess that survives by chance falls back a few digits on.
Every value is an array of guesses × traces × anything.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak.targets.schedule import Schedule, State

Array = NDArray[Any]
_MOST_LEADING_ZEROS = 24


class Evidence(ABC):
    """What was seen of each product after the conversion in, and how well a replay explains it."""

    one: Array
    base: Array
    """In Montgomery form, for one guess."""
    shows_leading_zeros = True
    """False if it cannot tell when a product ran. A guess that skips the exponent's leading zeros is then
    always some digits ahead of the right one, and pushes it out of the beam."""

    @abstractmethod
    def multiply(self, a: Array, b: Array, product: NDArray[np.intp]) -> tuple[Array, Array]:
        """The result, and what it adds to each guess's sums if it is that guess's product of that number."""

    @abstractmethod
    def score(self, sums: Array) -> NDArray[np.float64]:
        """One for each guess. Higher is better."""

    def renew(self, values: list[Array], sums: Array) -> tuple[list[Array], Array]:
        """A chance to tidy the guesses that are kept."""
        return values, sums


@dataclass(frozen=True)
class Candidate:
    digits: tuple[int, ...]
    margins: tuple[float, ...]
    """By how much each digit outscored its best rival, on the same earlier digits."""

    def delayed(self, zeros: int) -> "Candidate":
        """With so many more leading zeros, and without as many of its last digits."""
        return Candidate((0,) * zeros + self.digits[:-zeros], (0.0,) * zeros + self.margins[:-zeros])


class _Replay:
    """Counts each guess's products, and adds up their evidence."""

    def __init__(self, evidence: Evidence, products: NDArray[np.intp], sums: Array) -> None:
        self._evidence, self.products, self.sums = evidence, products, sums

    def __call__(self, a: Array, b: Array) -> Array:
        result, gain = self._evidence.multiply(a, b, self.products)
        self.products, self.sums = self.products + 1, self.sums + gain
        return result


def _flat(state: State[Array], value: Array) -> list[Array]:
    return [value, state.one, state.kept, state.accumulator, *state.powers]


def _rows(parts: Sequence[Array], chosen: Sequence[NDArray[np.intp]]) -> Array:
    return np.concatenate([part[rows] for part, rows in zip(parts, chosen, strict=True)])


def search(schedule: Schedule, evidence: Evidence, width: int) -> Iterator[Candidate]:
    """Every guess that reaches the last digit, best first."""
    replay = _Replay(evidence, np.zeros(1, np.intp), np.zeros((), np.float32))
    state = schedule.start(replay, evidence.one, evidence.base, evidence.one)
    values = _flat(state, schedule.before(replay, state))
    products, sums = replay.products, replay.sums
    steps: list[tuple[Array, Array, Array]] = []
    for place in range(schedule.length):
        last, children, replays = place + 1 == schedule.length, [], []
        for digit in range(1 << schedule.digit_bits):
            replay = _Replay(evidence, products, sums)
            value, one, kept, accumulator, *powers = values
            state = schedule.after(replay, State(one, kept, accumulator, tuple(powers)), value, digit, place)
            # Some schedules do the same products for either digit, and only the next one's tell.
            children.append(_flat(state, value if last else schedule.before(replay, state)))
            replays.append(replay)
        scores = np.array([evidence.score(each.sums) for each in replays])
        ranked = np.sort(scores, axis=0)
        margins = scores - np.where(scores == ranked[-1], ranked[-2], ranked[-1])
        best = np.argsort(-scores, axis=None, kind="stable")
        digits, parents = np.divmod(best if last else np.sort(best[:width]), scores.shape[1])
        steps.append((digits, parents, margins[digits, parents]))
        if not last:
            chosen = [parents[digits == digit] for digit in range(len(children))]
            products = _rows([each.products for each in replays], chosen)
            values, sums = evidence.renew(
                [_rows(parts, chosen) for parts in zip(*children, strict=True)],
                _rows([each.sums for each in replays], chosen),
            )
    for rank in range(len(steps[-1][0])):
        at, path = rank, []
        for digits, parents, margins in reversed(steps):
            path.append((int(digits[at]), float(margins[at])))
            at = parents[at]
        yield Candidate(*zip(*path[::-1], strict=True))


def most_tried(exponent_bits: int) -> int:
    """How many guesses are held to the public values. More would find a short exponent with no leak."""
    return 1 << min(max(1, exponent_bits - 12), 16)


def best_candidate(
    schedule: Schedule, evidence: Evidence, width: int, confirms: Callable[[int], bool]
) -> tuple[Candidate, bool]:
    """The first guess whose exponent `confirms` accepts, and True; or else the best, and False."""
    candidates = search(schedule, evidence, width)
    first = next(candidates)
    delays = () if evidence.shows_leading_zeros else range(1, min(_MOST_LEADING_ZEROS + 1, schedule.length))
    tried = chain([first], candidates, map(first.delayed, delays))
    for candidate in islice(tried, most_tried(schedule.exponent_bits)):
        if confirms(schedule.exponent(candidate.digits)):
            return candidate, True
    return first, False
