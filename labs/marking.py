"""Marks a class's answers. They are parsed as JSON, and a student's code runs only in the simulator."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted, ns

from montleak._limits import ANSWER_BYTES
from montleak._progress import Progress
from montleak.errors import InputError
from montleak.labs.answers import FORM, Answer, read_answer, seal_key
from montleak.labs.course import LESSONS
from montleak.labs.handout import HANDOUT, student_secrets
from montleak.labs.roster import Student
from montleak.labs.scoring import Mark
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import CHALLENGE, HARDER, SHARES, Drawn, Lesson

_ALWAYS_LISTED = range(1, 9)
"""The labs that have a column even if nobody answered them."""

Files = list[tuple[Path, Answer]]


@dataclass(frozen=True)
class Marked:
    """The mark sheet, with its headings, and the number of answers that it covers."""

    table: list[list[str | int]]
    answers: int
    complaints: list[str]
    """One message for each file that was left out."""


class _LabMark(NamedTuple):
    points: int | None = None
    harder: int | None = None
    notes: str = ""


def _owners(students: list[Secrets]) -> dict[tuple[int, int, str], Secrets]:
    """The student of each handout, by its form, lab and token."""
    owners = {(1, number, student.token): student for student in students for number in _ALWAYS_LISTED}
    for number, lesson in LESSONS.items():
        owners |= {(FORM, number, lesson.secrets(student, FORM).token): student for student in students}
    return owners


def _authentic(path: Path, owners: dict[tuple[int, int, str], Secrets]) -> tuple[Secrets, Answer]:
    """A file's answer and its student, if one of the class's handouts saved it."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > ANSWER_BYTES:
        raise InputError("It is not a small, plain file.")
    try:
        answer = read_answer(path)
    except InputError:
        raise InputError("It is not an answer file.") from None
    form = answer.format_version
    student = owners.get((form, answer.lab, answer.student))
    if student is None:
        raise InputError("It is from no handout of this roster and secret.")
    if form == FORM and not answer.is_sealed_by(seal_key(LESSONS[answer.lab].secrets(student, form))):
        raise InputError("It was changed after it was saved, or was not saved by its handout.")
    return student, answer


def _collect(folder: Path, students: list[Secrets]) -> tuple[dict[tuple[Secrets, int], Files], list[str]]:
    """The answers of each student and lab, and a complaint for each file that is left out."""
    owners, found, complaints = _owners(students), defaultdict[tuple[Secrets, int], Files](list), []
    for path in natsorted(folder.rglob("*"), alg=ns.PATH):
        name = path.relative_to(folder)
        if name.parts[-3:-2] == ("runs",):
            continue  # Lab 8's evaluations, in a folder that was handed in whole.
        if path.suffix.lower() == ".zip":
            complaints.append(f"Left out {name}. Unpack it first.")
        elif path.suffix.lower() == ".json" and path.name != HANDOUT and not path.name.startswith("._"):
            try:
                student, answer = _authentic(path, owners)
                found[student, answer.lab].append((name, answer))
            except InputError as error:
                complaints.append(f"Left out {name}. {error}")
    return dict(found), complaints


def _mark_part(drawn: Drawn, answer: Answer, part: str) -> Mark:
    if part not in answer.parts:
        return Mark(0, "No answer.")
    try:
        return drawn.mark(answer.parts[part])
    except InputError as error:
        return Mark(0, str(error))


def _mark_lab(lesson: Lesson, student: Secrets, files: Files, newest_form: int) -> _LabMark:
    """Marks the latest answer. `newest_form` is the newest in which anybody answered this lab."""
    age = {name: (answer.format_version, answer.saved) for name, answer in files}
    latest = [(name, answer) for name, answer in files if age[name] == max(age.values())]
    (name, answer), notes = latest[0], []
    if any(other.parts != answer.parts for _, other in latest):
        return _LabMark(notes=f"Not marked, as these differ: {', '.join(str(name) for name, _ in latest)}.")
    if any(other.parts != answer.parts for _, other in files):
        notes.append(f"Marked {name}, the latest of {len(files)} answers.")
    if answer.format_version < newest_form:
        notes.append("This answers a handout of the first release, which has no twist.")
    shares, tasks = SHARES[answer.format_version], lesson.draw(student, answer.format_version)
    marks = {
        part: _mark_part(tasks[part], answer, part) for part in tasks if part in {*shares, *answer.parts}
    }
    for part, mark in marks.items():
        if mark.points < 100:
            notes.append(mark.remark if part == CHALLENGE else f"{part.capitalize()}: {mark.remark}")
    points = sum(share * marks[part].points for part, share in shares.items()) // 100
    return _LabMark(points, marks[HARDER].points if HARDER in marks else None, " ".join(notes))


def _table(
    students: dict[Secrets, Student], marks: dict[tuple[Secrets, int], _LabMark]
) -> list[list[str | int]]:
    labs = sorted({*_ALWAYS_LISTED, *(number for _, number in marks)})
    harder = sorted({number for (_, number), mark in marks.items() if mark.harder is not None})
    table: list[list[str | int]] = [
        ["name", "id", *(f"lab {n}" for n in labs), "total", *(f"harder {n}" for n in harder), "notes"]
    ]
    for secrets, student in students.items():
        own = {number: marks.get((secrets, number), _LabMark()) for number in labs}
        points = [mark.points for mark in own.values()]
        points += [sum(filter(None, points)), *(own[number].harder for number in harder)]
        notes = " ".join(f"Lab {number}: {mark.notes}" for number, mark in own.items() if mark.notes)
        if not any((secrets, number) in marks for number in labs):
            notes = "Nothing handed in."
        table.append([student.name, student.label, *("" if each is None else each for each in points), notes])
    return table


def mark_folder(folder: Path, roster: list[Student], course: Secrets, progress: Progress) -> Marked:
    """Marks every answer in `folder` and below, against secrets derived again from `course`."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    students = {student_secrets(course, student): student for student in roster}
    found, complaints = _collect(folder, list(students))
    if not found:
        raise InputError(
            f"No answer in {folder} belongs to this roster and secret. {' '.join(complaints[:1])}".strip()
        )
    forms = {(answer.lab, answer.format_version) for files in found.values() for _, answer in files}
    advance, marks = progress("marking", len(found)), {}
    for (student, number), files in found.items():
        newest_form = FORM if (number, FORM) in forms else 1
        marks[student, number] = _mark_lab(LESSONS[number], student, files, newest_form)
        advance(1)
    return Marked(_table(students, marks), len(found), complaints)
