"""Handouts: the folder with a lab's notebook and traces, for one student or a whole class."""

import json
import re
import secrets as system_random
import sys
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from montleak._json import parse_json
from montleak._outputs import staged_folder
from montleak._progress import Progress
from montleak._text import read_text
from montleak.errors import InputError
from montleak.labs.answers import FORM, seal_key
from montleak.labs.challenges.assembly import starting_files
from montleak.labs.course import LESSONS
from montleak.labs.notebook import notebook
from montleak.labs.repair import Assignment
from montleak.labs.roster import Student, write_table
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import CHALLENGE, HARDER, Bench, Lesson

HANDOUT, OWN_KEY = "handout.json", ".key"


@dataclass(frozen=True)
class Handout:
    """handout.json. All of it is public to its student."""

    format_version: Literal[1, 2]
    lab: int
    student: str
    """The token by which an answer names this handout."""
    backend: str
    simulated: bool = True
    parts: dict[str, str] = field(default_factory=lambda: {CHALLENGE: ""})
    """The name of each part's task."""
    routines: dict[str, Assignment] = field(default_factory=dict)
    """What each part asks for, where the answers are code."""
    seal_key: str = ""


def read_handout(path: Path) -> tuple[Handout, dict[str, Any]]:
    """The checked content, and the same as it stands in the file."""
    plain = parse_json(read_text(path), path)
    try:
        handout = msgspec.convert(plain, Handout)
        if handout.lab not in LESSONS:
            raise InputError(f"There is no lab {handout.lab}")
        lesson = LESSONS[handout.lab]
        if handout.format_version == 1 and not lesson.challenge.traces:
            routine = msgspec.convert({"name": "reduce", "size": plain.get("size")}, Assignment)
            handout = replace(handout, routines={CHALLENGE: routine})
        for part, name in handout.parts.items():
            task = lesson.task(part, name)
            if not (task.traces or part in handout.routines):
                raise InputError(f"The {part} has no routine")
    except (msgspec.ValidationError, UnicodeError, InputError) as error:
        raise InputError(f"{path} is damaged, or is from a later montleak. {error}.") from error
    return handout, plain


def student_secrets(course: Secrets, student: Student) -> Secrets:
    return course.under(f"student {student.identity}")


@dataclass(frozen=True)
class Edition:
    """What all the handouts of one command have in common."""

    bench: Bench
    harder: bool = False
    alone: bool = False
    """The student has no instructor, so the folder holds the key, for `lab check`."""
    solved: bool = False
    """The notebook has its solutions."""


def write_lab(folder: Path, lesson: Lesson, student: Secrets, edition: Edition) -> None:
    """Fills one lab's folder."""
    bench = edition.bench if lesson.on_a_board else replace(edition.bench, options={})
    tasks = {
        part: drawn for part, drawn in lesson.draw(student, FORM).items() if part != HARDER or edition.harder
    }
    simulated, routines = True, {}
    for part, (task, secrets) in tasks.items():
        if task.traces:
            traces = task.traces(secrets, bench)
            np.savez_compressed(folder / f"{part}.npz", **traces.arrays)  # type: ignore[arg-type]
            simulated = traces.simulated
        else:
            routines[part] = replace(task.truth(secrets), seed=0)
            for name, text in starting_files(part, routines[part]).items():
                (folder / name).write_text(text, encoding="utf-8")
    own, parts = lesson.secrets(student, FORM), {part: drawn.task.name for part, drawn in tasks.items()}
    backend = str(bench.options.get("backend") or "sim")
    handout = Handout(FORM, lesson.number, own.token, backend, simulated, parts, routines, seal_key(own))
    (folder / HANDOUT).write_text(json.dumps(msgspec.to_builtins(handout), indent=2) + "\n", encoding="utf-8")
    book = notebook(lesson.number, parts, solved=edition.solved, alone=edition.alone)
    (folder / f"lab-{lesson.number}.ipynb").write_text(book, encoding="utf-8")
    if edition.alone:
        (folder / OWN_KEY).write_text(student.key.hex(), encoding="ascii")


def start_alone(folder: Path, lesson: Lesson, edition: Edition) -> None:
    """Writes one lab for a student with no instructor."""
    with staged_folder(folder) as made:
        write_lab(made, lesson, Secrets(system_random.token_bytes(32)), replace(edition, alone=True))


def folder_name(student: Student, secrets: Secrets) -> str:
    """The name's letters and digits, which are safe in a path on every system, and a unique tag."""
    name, encoding = unicodedata.normalize("NFC", student.name), sys.getfilesystemencoding()
    words = re.findall(r"[^\W_]+", name.encode(encoding, "ignore").decode(encoding))
    return f"{'-'.join(words)[:40].strip('-') or 'student'}-{secrets.under('folder').token[:6]}"


def write_class(
    folder: Path,
    students: list[Student],
    course: Secrets,
    lessons: list[Lesson],
    edition: Edition,
    progress: Progress,
) -> None:
    """Writes a folder of labs for each student, and an index.csv that says whose each is."""
    advance = progress("handouts", len(students) * len(lessons))
    with staged_folder(folder) as made:
        index = [["name", "id", "folder"]]
        for student in students:
            secrets = student_secrets(course, student)
            index.append([student.name, student.label, folder_name(student, secrets)])
            for lesson in lessons:
                own = made / index[-1][-1] / f"lab-{lesson.number}"
                own.mkdir(parents=True)
                write_lab(own, lesson, secrets, edition)
                advance(1)
        write_table(made / "index.csv", index)
