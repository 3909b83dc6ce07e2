"""Handouts, rosters and marking."""

import csv
import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from support import cli

from montleak.errors import InputError
from montleak.labs import Lab
from montleak.labs.course import LESSONS
from montleak.labs.handout import folder_name, student_secrets
from montleak.labs.roster import Student, read_roster
from montleak.labs.secrets import Secrets

SECRET = "a long phrase for the tests"
PINNED = ("dbe55fbaa1feb249", 9241501, [1, 1, 1, 0, 0, 2, 2, 0, 1, 0, 2, 2])
PINNED_FORM_2 = "526a57 f952c3 c258c1 514dbe 02d7bf fda600 0c1b39 426e0b 593f25 30b6c2 42c8e2 6f277b"
MADE = (1, 5, 6, 8)
NAMES = ['=HYPERLINK("x")', "../../Zoë O'Neil; rm -rf", "CON"]


@pytest.fixture(scope="module")
def course():
    return Secrets.of_course(SECRET)


def truth(course, student, number, part="challenge", form=2):
    task, secrets = LESSONS[number].draw(student_secrets(course, student), form)[part]
    return task.truth(secrets)


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    with (folder / "roster.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [["Name", "ID"], *([name, f"00{at + 1}"] for at, name in enumerate(NAMES))]
        )
    labs = [f"--lab={number}" for number in MADE]
    cli("lab", "handouts", folder / "roster.csv", "--secret", SECRET, "--out", folder / "out", *labs)
    return folder


def test_names_stay_text_in_paths_and_tables(made):
    index = table(made / "out/index.csv")
    assert [row["name"] for row in index] == ["'" + NAMES[0], *NAMES[1:]]
    assert [row["folder"][:-7] for row in index] == ["HYPERLINK-x", "Zoë-O-Neil-rm-rf", "CON"]
    assert sorted(path.name for path in made.iterdir()) == ["out", "roster.csv"]


def test_a_folders_name_has_only_letters_that_the_file_system_takes(course, monkeypatch):
    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "latin-1")
    assert folder_name(Student("Zoë 李 Li", ""), course)[:-7] == "Zoë-Li"


def test_secrets_follow_from_the_course_secret_as_they_always_have(course):
    """Handouts from an earlier release must still be marked right."""
    student = Student("Ada", "17")
    first = [truth(course, student, number, form=1) for number in (2, 3)]
    assert (student_secrets(course, student).token, *first) == PINNED
    assert truth(Secrets.of_course(SECRET + "!"), student, 2) != truth(course, student, 2)
    digests = {}
    for number, lesson in LESSONS.items():
        drawn = [lesson.draw(Secrets(bytes([key])), 2) for key in range(6)]
        truths = [(task.name, task.truth(secrets)) for each in drawn for task, secrets in each.values()]
        digests[number] = hashlib.sha256(repr(truths).encode()).hexdigest()[:6]
    assert " ".join(digests.values()) == PINNED_FORM_2


@pytest.mark.parametrize("number", range(1, 9))
def test_no_two_forms_parts_or_students_share_an_answer(course, number):
    asked = [("challenge", 1), ("challenge", 2), ("twist", 2), ("harder", 2)]
    answers = [truth(course, Student(name, ""), number, *each) for name in NAMES for each in asked]
    assert len(set(map(repr, answers))) == len(answers)


@pytest.fixture
def handouts(made):
    """The folders of the first two students, which are handed in whole."""
    rows = table(made / "out/index.csv")[:2]
    return [Path(shutil.copytree(made / "out" / row["folder"], f"in/{at}")) for at, row in enumerate(rows)]


def marks(made):
    """The rows of the mark sheet, and what was said about the files."""
    Path("marks.csv").unlink(missing_ok=True)
    said = cli("lab", "mark", made / "roster.csv", "in", "--out=marks.csv", "--secret", SECRET).stderr
    return table("marks.csv"), said


def answer_file(folder):
    (path,) = folder.glob("answer-*.json")
    return path


def test_marking(made, course, handouts, capsys):
    (first, second), student = handouts, read_roster(made / "roster.csv")[0]
    for folder in handouts:
        for number, part in ((1, "challenge"), (5, "twist"), (6, "twist"), (6, "challenge")):
            Lab(folder / f"lab-{number}").answer(truth(course, student, number, part), part)
    assert capsys.readouterr().out.count("your instructor marks it") == 8
    assert (
        "40 of the 100 points, has no" in cli("lab", "check", 1, "--folder", first / "lab-1", status=1).stdout
    )
    assert "right form" in cli("lab", "check", 6, "--folder", first / "lab-6").stdout
    Lab(first / "lab-8").answer_with_code("repair.S")
    saved = json.loads(answer_file(second / "lab-6").read_text())
    Path("in/again.json").write_text(json.dumps(saved, indent=4, sort_keys=True), encoding="utf-16")
    Path("in/stranger.json").write_text(json.dumps(saved | {"student": "0"}))
    (first / "lab-8/runs/one").mkdir(parents=True)
    (first / "lab-8/runs/one/results.json").write_text("{}")
    Path("in/broken.json").write_text("[" * 50_000)

    (own, copied, absent), said = marks(made)
    assert "stranger.json" in said and "broken.json" in said and "again.json" not in said
    assert "results.json" not in said
    assert [own[f"lab {number}"] for number in MADE] == ["60", "40", "100", "0"] and own["total"] == "200"
    assert "still leaks" in own["notes"] and "Lab 1: Twist: No answer." in own["notes"]
    assert own["name"].startswith("'=") and int(copied["total"]) < 20
    assert (absent["total"], absent["notes"]) == ("0", "Nothing handed in.")
    flags = ("lab", "mark", made / "roster.csv", "in", "--secret")
    assert "never overwritten" in cli(*flags, SECRET, "--out=marks.csv", status=2).stderr
    assert "this roster and secret" in cli(*flags, "another long phrase", "--out=b.csv", status=2).stderr


def test_a_classmate_who_saw_an_answer_can_neither_void_it_nor_take_it(made, course, handouts):
    (victim, thief), student = [folder / "lab-6" for folder in handouts], read_roster(made / "roster.csv")[0]
    Lab(victim).answer(1)
    early = json.loads(answer_file(victim).read_text())
    for part in ("challenge", "twist"):
        Lab(victim).answer(truth(course, student, 6, part), part)
    seen = json.loads(answer_file(victim).read_text())
    own_token = Lab(thief).handout["student"]
    forgeries = {
        "changed": seen | {"parts": {"challenge": 1}},
        "postdated": early | {"saved": "9999"},
        "other-lab": seen | {"lab": 1},
        "unsealed": {"format_version": 1, "lab": 6, "student": seen["student"], "answer": 1},
        "both-forms": seen | {"format_version": 1, "answer": 1},
        "renamed": seen | {"student": own_token},
    }
    for name, content in (forgeries | {"replayed": early, "copied": seen}).items():
        Path(f"in/{name}.json").write_text(json.dumps(content))
    # The thief's own handout, under the victim's token.
    handout = json.loads((thief / "handout.json").read_text())
    (thief / "handout.json").write_text(json.dumps(handout | {"student": seen["student"]}))
    Lab(thief).answer(1)

    (own, other, _), said = marks(made)
    assert (own["lab 6"], other["notes"]) == ("100", "Nothing handed in.")
    assert all(f"{name}.json" in said for name in forgeries) and answer_file(thief).name in said


def test_an_answer_in_the_first_form_displaces_no_later_one(made, course, handouts):
    students = read_roster(made / "roster.csv")
    Lab(handouts[0] / "lab-6").answer(truth(course, students[0], 6))
    for at, student in enumerate(students):
        old = {"format_version": 1, "lab": 6, "student": student_secrets(course, student).token}
        Path(f"in/old-{at}.json").write_text(json.dumps(old | {"answer": truth(course, student, 6, form=1)}))
    Path("in/other.json").write_text(json.dumps(old | {"answer": 1}))
    postdated = old | {"student": student_secrets(course, students[1]).token, "saved": "9999"}
    Path("in/postdated.json").write_text(json.dumps(postdated | {"parts": {"challenge": 1}}))
    (both, old_only, differing), _ = marks(made)
    assert both["lab 6"] == "60" and old_only["lab 6"] == "100" and "first release" in old_only["notes"]
    assert differing["lab 6"] == "" and "differ: old-2.json, other.json" in differing["notes"]


def test_a_handout_holds_no_key_but_that_of_its_seal(made, course):
    student = student_secrets(course, read_roster(made / "roster.csv")[0])
    folder, keys = made / "out" / table(made / "out/index.csv")[0]["folder"], [course, student]
    for number in MADE:
        keys += [LESSONS[number].secrets(student, form) for form in (1, 2)]
        keys += [drawn.secrets for drawn in LESSONS[number].draw(student, 2).values()]
    hidden = [student.token, *(each.key.hex() for each in keys)]
    hidden += [str(each.number(seed, 2**63)) for each in keys for seed in ("noise", "seed")]
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".npz", ".ipynb", ".S", ".toml"}
    assert not [(path, text) for path in files for text in hidden if text.encode() in path.read_bytes()]
    assert "seal_key" not in Lab(folder / "lab-1").handout


def test_an_answer_that_was_edited_is_noticed_before_it_is_handed_in(handouts):
    folder = handouts[0] / "lab-6"
    Lab(folder).answer(3)
    answer_file(folder).write_text(answer_file(folder).read_text().replace(": 3}", ": 5}"))
    assert "was changed" in cli("lab", "check", 6, "--folder", folder, status=2).stderr


@pytest.mark.parametrize(
    ("number", "answer"),
    [(1, [4] * 31), (2, "0x12"), (2, -1), (3, [3] * 12), (6, 1.5), (8, 7), (8, "00" * 5000)],
)
def test_an_answer_of_the_wrong_form_is_named(course, number, answer):
    with pytest.raises(InputError, match=r"must be|the most is"):
        LESSONS[number].challenge.mark(truth(course, Student("Ada", ""), number), answer)


@pytest.mark.parametrize(("number", "guess"), [(1, [4] * 32), (3, [1] * 12), (4, [0] * 128), (7, [1] * 128)])
def test_a_constant_guess_earns_next_to_nothing(course, number, guess):
    marks = [
        LESSONS[number].challenge.mark(truth(course, Student(str(at), ""), number), guess).points
        for at in range(50)
    ]
    assert np.mean(marks) < 5


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,id\nZoë Müller,007\nJo Li,8\n", "utf-8"),
        (
            "sep=;\r\nCourse 101;;\r\n\r\nMatrikelnummer;Nachname;Vorname\r\n7;Müller;Zoë\r\n;;\r\n8;Li;Jo",
            "cp1252",
        ),
        (
            "First name\tSurname\tID number\tEmail address\n"
            'Zoë\t Müller\t="007"\tz@example.org\nJo\tLi\t8.0\t\n',
            "utf-16",
        ),
        (
            "Student,SIS User ID,Points\r    Points Possible,,10\rZoe\u0308\u00a0Mu\u0308ller,7,\rJo Li,8,\r",
            "utf-8-sig",
        ),
    ],
)
def test_rosters_as_spreadsheets_save_them(text, encoding):
    Path("roster.csv").write_bytes(text.encode(encoding))
    assert [(each.name, each.identity) for each in read_roster(Path("roster.csv"))] == [
        ("Zoë Müller", "7"),
        ("Jo Li", "8"),
    ]


def test_a_workbook_and_a_lone_column():
    book = openpyxl.Workbook()
    for row in (["Winter term"], ["Name", "Student ID"], ["Li, Jo", 8], [None, None]):
        book.active.append(row)
    book.save("roster.xlsx")
    assert read_roster(Path("roster.xlsx")) == [Student("Li, Jo", "8")]
    Path("roster.csv").write_text("Name\nLi, Jo\n")
    assert read_roster(Path("roster.csv")) == [Student("Li, Jo", "")]


@pytest.mark.parametrize(
    ("text", "secret", "message"),
    [
        ("Jo Li\nAda\n", SECRET, "needs a row of headings"),
        ("name\n", SECRET, "lists no students"),
        ("name\nJo Li\njo  li\n", SECRET, "row 3 repeats row 2"),
        ("name,id\nJo,1\nAda,\n", SECRET, "'Ada' has no id"),
        ("name,id\nLi, Jo,1\n", SECRET, "in quotes"),
        ("name,id\nJo,1.23457E+11\n", SECRET, "rounded the id"),
        ("name\nJo\n", "short", "12 characters"),
    ],
)
def test_a_roster_that_cannot_be_trusted_makes_nothing(text, secret, message):
    Path("roster.csv").write_text(text)
    assert message in cli("lab", "handouts", "roster.csv", "--secret", secret, "--out=out", status=2).stderr
    assert not Path("out").exists()


def test_a_student_alone_never_loses_work():
    assert "8  Repair" in cli("lab", "list").stdout
    cli("lab", "start", 4)
    Lab("lab-4").answer(np.zeros(128, bool))
    assert "0 of 100" in cli("lab", "check", 4, status=1).stdout
    assert "never overwritten" in cli("lab", "start", 4, status=2).stderr
    assert "no lab 99" in cli("lab", "start", 99, status=2).stderr
    assert "--capture" in cli("lab", "start", 9, status=2).stderr
    with pytest.raises(InputError, match="--harder"):
        Lab("lab-4").challenge("harder")
    assert "lab start" in cli("lab", "check", 2, status=2).stderr


def test_an_empty_folder_is_filled_and_not_replaced(monkeypatch):
    Path("mine").mkdir()
    monkeypatch.chdir("mine")
    cli("lab", "start", 8, "--out=.")
    assert {path.name for path in Path().iterdir()} == {
        ".key",
        "handout.json",
        "lab-8.ipynb",
        "repair.S",
        "repair.toml",
        "twist.S",
        "twist.toml",
    }


def test_a_lab_on_the_board_back_end():
    pytest.importorskip("chipwhisperer", reason="the dry run needs the hardware extra")
    cli("lab", "start", 1, "--backend=dry-run")
    lab = Lab("lab-1")
    practice = lab.record("hfips-masked", 3, window="final_subtraction")
    assert lab.bench == {"backend": "dry-run"} and practice.simulated
    assert lab.challenge()["power"].shape == (50, practice["power"].shape[1])
