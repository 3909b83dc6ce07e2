"""What a lab consists of: a challenge, the twists of which a student draws one, and a harder tier."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from montleak.errors import InputError
from montleak.labs.capture import Capture
from montleak.labs.scoring import Mark
from montleak.labs.secrets import Secrets
from montleak.labs.traces import Traces, only, record
from montleak.targets.routine import Rows

CHALLENGE, TWIST, HARDER = PARTS = ("challenge", "twist", "harder")
SHARES = {1: {CHALLENGE: 100}, 2: {CHALLENGE: 60, TWIST: 40}}
"""For each form of handout, what its parts give of a lab's 100 points. The harder tier has its own 100."""
Setting = Mapping[str, object]
"""Options of `montleak.record`."""


@dataclass(frozen=True)
class Bench:
    """Where the traces of a handout come from."""

    options: Setting = field(default_factory=dict)
    """The back end and its options."""
    capture: Capture | None = None

    def record(self, secrets: Secrets, setting: Setting, inputs: Rows, *names: str) -> Traces:
        """One trace for each row of `inputs`. Only the arrays in `names` are kept."""
        count, seed = len(next(iter(inputs.values()))), secrets.number("noise", 2**63)
        options = {**setting, **self.options, "seed": seed, "traces": count, "inputs": inputs}
        return only(record(options, power="power" in names, fields=names != ("power",)), *names)


@dataclass(frozen=True)
class Task:
    """Its right answer follows from the secrets alone, so marking needs neither traces nor their noise."""

    name: str
    traces: Callable[[Secrets, Bench], Traces] | None
    """All that the student is given. None if the answer is code."""
    truth: Callable[[Secrets], Any]
    mark: Callable[[Any, Any], Mark]
    """From the truth and an answer. Raises `InputError` for an answer of the wrong form."""


class Drawn(NamedTuple):
    """A task with one student's secrets for it."""

    task: Task
    secrets: Secrets

    def mark(self, answer: object) -> Mark:
        return self.task.mark(self.task.truth(self.secrets), answer)


@dataclass(frozen=True)
class Lesson:
    number: int
    title: str
    challenge: Task
    twists: tuple[Task, ...]
    """A student draws by position, so a change here would mark existing handouts wrongly."""
    harder: Task
    in_form_1: Task | None = None
    """The challenge of the first release's handouts, where that was another."""
    on_a_board: bool = True
    """Whether a board can record its traces."""
    needs_capture: bool = False

    def draw(self, student: Secrets, form: int) -> dict[str, Drawn]:
        """A student's task for each part. Handouts of form 1 have only the challenge."""
        own = self.secrets(student, form)
        if form == 1:
            return {CHALLENGE: Drawn(self.in_form_1 or self.challenge, own)}
        tasks = self.challenge, self.twists[own.number("which twist", len(self.twists))], self.harder
        return {part: Drawn(task, own.under(part)) for part, task in zip(PARTS, tasks, strict=True)}

    def secrets(self, student: Secrets, form: int) -> Secrets:
        """The key of one handout. Nothing in one form says anything about the other's."""
        return student.under(f"lab {self.number}" if form == 1 else f"lab {self.number}, form {form}")

    def task(self, part: str, name: str) -> Task:
        """The task that a handout names for one of its parts."""
        twists = {task.name: task for task in self.twists}
        found = {CHALLENGE: self.challenge, TWIST: twists.get(name), HARDER: self.harder}.get(part)
        if found is None:
            raise InputError(f"Lab {self.number} has no {part} {name!r}")
        return found
