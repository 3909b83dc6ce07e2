"""Lab 8: routines to write in constant time, and the files from which a student starts."""

from dataclasses import replace
from functools import partial

from montleak.labs.notebook import lesson_file
from montleak.labs.repair import SIZES, Assignment, mark_code
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import CHALLENGE, Lesson, Task


def _without_codes(name: str, secrets: Secrets) -> Assignment:
    return Assignment(name, SIZES[secrets.number("size", len(SIZES))], seed=secrets.number("seed", 2**63))


def _assignment(name: str, secrets: Secrets) -> Assignment:
    no, yes = secrets.shuffled("codes", 256)[:2]
    return replace(_without_codes(name, secrets), codes=(no, yes))


def starting_files(part: str, task: Assignment) -> dict[str, str]:
    """A source file and its target file. The challenge's source works and leaks, and the others are empty."""
    assert task.codes
    stem, source = ("repair", "repair.S.in") if part == CHALLENGE else (part, "empty.S.in")
    values = {"STEM": stem, "NAME": task.name, "SIZE": task.size, "BUDGET": task.budget}
    values |= {"NO": f"{task.codes[0]:#04x}", "YES": f"{task.codes[1]:#04x}"}
    files = {f"{stem}.S": lesson_file(source), f"{stem}.toml": lesson_file("target.toml.in")}
    for key, value in values.items():
        files = {name: text.replace(f"@{key}@", str(value)) for name, text in files.items()}
    return files


def _task(name: str) -> Task:
    return Task(name, None, partial(_assignment, name), mark_code)


LESSON = Lesson(
    8,
    "Repair a leaky routine",
    _task("reduce"),
    (_task("distance"), _task("halve"), _task("twice")),
    _task("normalise"),
    in_form_1=Task("reduce", None, partial(_without_codes, "reduce"), mark_code),
)
