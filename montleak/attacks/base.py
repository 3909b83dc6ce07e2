"""The interface of an attack.

An `Attack` is a function from traces without secrets to a guess, whether a user wrote it or we did. A
`Method` sets one up for a target, and `trials` runs and scores it. To add an attack, write a `Method` and
list it in checks/registry.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from montleak.attacks.attacker import Attacker
from montleak.capture.sources.base import Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult, ByteGuess
from montleak.results.figures import Figure, Series

Attack = Callable[[Traces], Mapping[str, bytes]]
"""From the public view of some traces to a guess of each secret field, in memory order; {} if it has none."""


class Guess(dict[str, bytes]):
    """An attack's answer, with what the attack can say about it."""

    def __init__(
        self,
        secrets: Mapping[str, bytes] | None = None,
        confirmed: bool | None = None,
        *,
        figures: Sequence[Figure] = (),
        by_byte: Sequence[ByteGuess] = (),
        **details: object,
    ) -> None:
        """`confirmed` says whether the public values bear it out, and is None if they cannot say.

        The figures, `by_byte` and `details` of the first trial's last guess go into the result.
        """
        super().__init__(secrets or {})
        self.confirmed, self.figures, self.by_byte, self.details = confirmed, figures, by_byte, details

    @property
    def value(self) -> bytes:
        """All of its fields, one after another."""
        return b"".join(self.values())


class Method(ABC):
    """One kind of attack. Its constructor raises `NotApplicable` if the target lacks the landmarks for it."""

    check: ClassVar[str]
    """The check that runs it. Of several methods for one check, the first that applies is used."""
    question: ClassVar[str]
    goal: ClassVar[str] = "the whole secret"
    """What it recovers, for a sentence."""
    needs_power: ClassVar[bool] = True
    budgeted: ClassVar[bool] = False
    """Its traces may be very long. They are then not stored, and fewer trials are run."""
    chooses_inputs: ClassVar[bool] = False
    """Its attack is called once in a trial, on an `Oracle` that has one trace and runs inputs on demand."""
    fewest_traces = 10
    """The attack starts with this many, and takes more step by step."""
    labelled_traces = 0
    """How many traces it will ask of `Attacker.labelled`, so that a run can plan the disk space."""
    telling_bits: Mapping[str, bytes] | None = None
    """A mask of the bits of each secret that it can learn. A confirmed guess may differ in the others."""
    against_luck = "use more --trials"
    """What to do when guessing could explain its successes."""

    def __init__(self, attacker: Attacker) -> None:
        self.attacker = attacker

    def traces(self) -> int:
        """The most that it takes from the victim in a trial."""
        return self.attacker.traces

    def window(self) -> str | None:
        """The part of each trace to record, unless the user names another. None is the whole."""
        return None

    def prepare(self) -> None:  # noqa: B027
        """Learns what it can on the attacker's own device. Raises `NoVerdict` if the attack cannot start."""

    @abstractmethod
    def new_attack(self) -> Attack:
        """The attack for one trial. It is called on more and more traces, and may remember earlier ones."""

    def guesses_tried(self, attempts: int) -> int:
        """How many values of the secret one trial can try against the outputs, in that many calls."""
        return 1

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        """Adds to the result, from the first trial. The attack is over, so this may read the secrets."""
        return result


def byte_figure(best: NDArray[Any], second: NDArray[Any]) -> Figure:
    """From the |correlation| of the best and the second-best guess of each byte."""
    places = [float(at) for at in range(len(best))]
    return Figure(
        "guesses",
        "The best two guesses for each byte",
        "byte of the secret",
        "|correlation|",
        [Series("best guess", places, best.tolist()), Series("runner-up", places, second.tolist())],
        "A byte is found where its best guess stands clear of the next.",
        style="points",
    )
