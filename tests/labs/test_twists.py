"""Every twist and harder tier can be solved from its handout alone, and not by the lesson's own code."""

import contextlib
import csv
import itertools
import json
import secrets
from pathlib import Path

import numpy as np
import pytest
from labs.solvers import solve
from support import cli, shared

from montleak.labs import Lab
from montleak.labs.answers import read_answer
from montleak.labs.course import LESSONS, choose_lessons
from montleak.labs.handout import Edition, write_lab
from montleak.labs.secrets import Secrets

TWISTS = [(number, "twist", task.name) for number, lesson in LESSONS.items() for task in lesson.twists]
HARDER = [(number, "harder", lesson.harder.name) for number, lesson in LESSONS.items()]
QUICK = {(1, "twist", "hum"), (6, "twist", "output"), (7, "twist", "two-cores"), (9, "twist", "rotated")}
QUICK |= {(11, "twist", "lost"), (12, "twist", "stuck")}
PUBLIC = {"power", "cycles", "groups", "base", "a", "low", "x", "plaintext", "ciphertext", "log"}
PUBLIC |= {"public", "digest", "r", "s"}


def hand_out(number, part, name, capture, nth=0, solved=False):
    """Fills this folder with a class's handout that has that task. Returns what marks its saved answers."""
    (lesson,), bench = choose_lessons([number], {}, capture if LESSONS[number].needs_capture else None)
    students = (Secrets(f"student {at}".encode()) for at in itertools.count())
    student = next(
        itertools.islice((s for s in students if lesson.draw(s, 2)[part].task.name == name), nth, None)
    )
    write_lab(Path(), lesson, student, Edition(bench, harder=part == "harder", solved=solved))

    def mark(part):
        parts = {
            key: value for path in Path().glob("answer-*") for key, value in read_answer(path).parts.items()
        }
        return lesson.draw(student, 2)[part].mark(parts[part]).points if part in parts else 0

    return mark


@pytest.mark.parametrize(
    ("number", "part", "name", "student"),
    [
        pytest.param(*task, student, marks=[pytest.mark.slow] * (student > 0 or task not in QUICK))
        for student in range(3)
        for task in TWISTS + HARDER
    ],
)
def test_it_can_be_solved_from_the_handout_alone(number, part, name, student, aes_capture):
    mark = hand_out(number, part, name, aes_capture, student)
    for path in Path().glob("*.npz"):
        with np.load(path) as arrays:
            assert set(arrays) <= PUBLIC and len({"a", "low"} & set(arrays)) < 2
    solve(Lab(), Path(), part)
    assert mark(part) == 100


def run_solved_notebook(number, monkeypatch, may_fail=()):
    """From the first cell that reads the challenge on, the exceptions in `may_fail` only end the run."""
    monkeypatch.setenv("MPLBACKEND", "agg")
    seeds = itertools.count(1)
    monkeypatch.setattr(secrets, "randbits", lambda bits: next(seeds))
    cells = json.loads(Path(f"lab-{number}.ipynb").read_text())["cells"]
    code, names = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"], {}
    practice = list(itertools.takewhile(lambda cell: "lab.challenge(" not in cell, code))
    try:
        exec("\n".join(practice), names)
        with contextlib.suppress(*may_fail):
            exec("\n".join(code[len(practice) :]), names)
    finally:
        pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.mark.slow
@pytest.mark.parametrize("number", LESSONS)
def test_in_a_handout_the_solution_earns_only_the_challenge(number, aes_capture, monkeypatch):
    mark = hand_out(number, "twist", LESSONS[number].twists[0].name, aes_capture, solved=True)
    run_solved_notebook(number, monkeypatch)
    assert (mark("challenge"), mark("twist")) == (100, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "part", "name"), [task for task in TWISTS + HARDER if task[0] != 8])
def test_the_solutions_code_gets_little_from_it(number, part, name, aes_capture, monkeypatch):
    mark = hand_out(number, part, name, aes_capture, solved=True)
    Path(f"{part}.npz").replace("challenge.npz")
    save = Lab.answer
    monkeypatch.setattr(Lab, "answer", lambda lab, value: save(lab, value, part))
    # On other arrays, the code often does not even run.
    run_solved_notebook(number, monkeypatch, may_fail=[Exception])
    assert mark(part) <= 25


CAPTURES = {
    "xmega_aes": ("powertraces.npy", "plaintexts.npy"),
    "stm32f3_aes": ("traces.npy", "textins.npy"),
    "cw_project_aes": ("Tutorial_B5.cwp", None),
    "cw_project_jitter": ("jittertime.cwp", None),
}


def imported(name):
    folder, (traces, plaintexts) = shared(f"traces/{name}"), CAPTURES[name]
    cli(
        "import",
        folder / traces,
        *[f"--field=plaintext={folder}/{plaintexts}"] * bool(plaintexts),
        "--out=aes.h5",
    )
    return Path("aes.h5")


@pytest.mark.slow
@pytest.mark.parametrize(("number", "part", "name"), [task for task in TWISTS + HARDER if task[0] == 9])
@pytest.mark.parametrize("capture", list(CAPTURES)[:3])
def test_lab_9_on_the_public_captures(capture, number, part, name, monkeypatch):
    mark = hand_out(number, part, name, imported(capture), solved=True)
    run_solved_notebook(number, monkeypatch)
    solve(Lab(), Path(), part)
    assert (mark("challenge"), mark(part)) == (100, 100) and not Lab().challenge().simulated


def test_a_capture_that_students_could_not_break_is_refused():
    assert (
        "aligned traces"
        in cli("lab", "start", 9, "--capture", imported("cw_project_jitter"), status=2).stderr
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({}, "needs a field plaintext"), ({"plaintext": np.eye(20, 16, dtype=np.uint8)}, "has 20 traces")],
)
def test_a_capture_that_lacks_something(arrays, message):
    np.savez("few.npz", traces=np.random.default_rng(0).normal(size=(20, 99)), **arrays)
    cli("import", "few.npz", "--out=few.h5")
    assert message in cli("lab", "start", 9, "--capture=few.h5", status=2).stderr


def test_the_harder_tier_has_a_column_of_its_own(aes_capture):
    Path("roster.csv").write_text("name\nAda\n")
    secret = "--secret=a long phrase for the tests"
    cli("lab", "handouts", "roster.csv", secret, "--lab=9", "--harder", "--capture", aes_capture, "--out=out")
    (folder,) = Path("out").glob("Ada*/lab-9")
    for part in ("twist", "harder"):
        solve(Lab(folder), folder, part)
    cli("lab", "mark", "roster.csv", "out", secret, "--out=marks.csv")
    (row,) = csv.DictReader(Path("marks.csv").read_text("utf-8-sig").splitlines())
    assert (row["lab 9"], row["total"], row["harder 9"]) == ("40", "40", "100") and "lab 10" not in row
