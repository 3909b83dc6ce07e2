"""`montleak lab`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from montleak.cli.flags import BENCH, with_flags
from montleak.cli.output import command
from montleak.reports.terminal import plain

_RECORDING = {name: BENCH[name] for name in ("backend", "bench", "flash")}
Number = Annotated[int, typer.Argument(metavar="N", help="As `montleak lab list` gives it.")]
Roster = Annotated[Path, typer.Argument(metavar="ROSTER", help="CSV or .xlsx, with a column name.")]
Secret = Annotated[
    str,
    typer.Option(
        metavar="TEXT", envvar="MONTLEAK_COURSE_SECRET", help="A long phrase that only instructors know."
    ),
]
Harder = Annotated[bool, typer.Option("--harder", help="Add the harder tier, which is marked by itself.")]
CaptureFile = Annotated[
    Path | None, typer.Option(metavar="FILE.h5", help="Measured AES-128 traces, which lab 9 needs.")
]


def list_() -> None:
    """List the labs."""
    with command() as output:
        from montleak.labs.course import LESSONS

        lines = [f"{lesson.number:>2}  {lesson.title}" for lesson in LESSONS.values()]
        output.result(
            None, "\n".join([*lines, "", "Each takes about 90 minutes. Begin with: montleak lab start 1"])
        )


@with_flags(_RECORDING)
def start(
    number: Number,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder. Default: lab-N.")] = None,
    solution: Annotated[bool, typer.Option("--solution", help="With the tasks worked out.")] = False,
    harder: Harder = False,
    capture: CaptureFile = None,
    **bench: Any,
) -> None:
    """Make a folder with a lab's notebook and a challenge of your own."""
    with command() as output:
        from importlib.util import find_spec

        from montleak.labs.course import choose_lessons
        from montleak.labs.handout import Edition, start_alone

        folder, ((lesson,), source) = out or Path(f"lab-{number}"), choose_lessons([number], bench, capture)
        start_alone(folder, lesson, Edition(source, harder, solved=solution))
        ready = all(map(find_spec, ("jupyterlab", "matplotlib", "flint")))
        lines = [
            f"Lab {number} is in {folder}.",
            *([] if ready else ["First: pip install jupyterlab matplotlib python-flint"]),
        ]
        lines.append(f"Open it with: jupyter lab {shlex.quote(str(folder / f'lab-{number}.ipynb'))}")
        output.result(None, "\n".join(lines))


def check(
    number: Number,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: lab-N, or this folder.")
    ] = None,
) -> None:
    """Mark your saved answer. The exit status is 1 if it earns less than full marks."""
    with command() as output:
        from montleak.errors import InputError
        from montleak.labs import Lab

        own = Path(f"lab-{number}")
        lab = Lab(folder or (own if own.is_dir() else Path()))
        if lab.handout["lab"] != number:
            raise InputError(f"That folder holds lab {lab.handout['lab']}, not lab {number}.")
        full, text = lab._check()
        output.result(None, text)
    raise typer.Exit(0 if full else 1)


@with_flags(_RECORDING)
def handouts(
    roster: Roster,
    secret: Secret,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    lab: Annotated[list[int] | None, typer.Option(metavar="N", help="May repeat. Default: all.")] = None,
    harder: Harder = False,
    capture: CaptureFile = None,
    **bench: Any,
) -> None:
    """Make a handout for each student of a class, with secrets of their own."""
    with command() as output:
        from montleak.labs.course import LESSONS, choose_lessons
        from montleak.labs.handout import Edition, write_class
        from montleak.labs.roster import read_roster
        from montleak.labs.secrets import Secrets

        students, course = read_roster(roster), Secrets.of_course(secret)
        possible = [each.number for each in LESSONS.values() if capture or not each.needs_capture]
        lessons, source = choose_lessons(lab or possible, bench, capture)
        write_class(out, students, course, lessons, Edition(source, harder), output.progress)
        lines = [f"Made {len(students)} handouts in {out}. Its index.csv says whose each folder is."]
        if not lab:
            lines += [
                f"Lab {each} is left out: it needs --capture." for each in LESSONS if each not in possible
            ]
        output.result(None, "\n".join(lines))


def mark(
    roster: Roster,
    answers: Annotated[Path, typer.Argument(metavar="ANSWERS", help="A folder; its folders are read too.")],
    secret: Secret,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="A new file.")],
) -> None:
    """Mark a class's answers."""
    with command() as output:
        from montleak._outputs import refuse_existing
        from montleak.labs.marking import mark_folder
        from montleak.labs.roster import read_roster, write_table
        from montleak.labs.secrets import Secrets

        refuse_existing(out)
        students = read_roster(roster)
        marked = mark_folder(answers, students, Secrets.of_course(secret), output.progress)
        write_table(out, marked.table)
        for complaint in marked.complaints:
            output.errors.print(plain(complaint), soft_wrap=True)
        output.result(None, f"Marked {marked.answers} answers of {len(students)} students into {out}.")
