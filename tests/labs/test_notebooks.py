"""Every solution runs in a real kernel and earns full marks."""

import ast
import json
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support import cli

from montleak.labs import handout
from montleak.labs.course import LESSONS
from montleak.labs.notebook import notebook
from montleak.targets.firmware.toolchain import SHIPPED

# Runs first in the kernel, so that the practice traces are the same every time.
SEEDED = (
    "import itertools, secrets; _seeds = itertools.count(1); secrets.randbits = lambda bits: next(_seeds)"
)


@pytest.mark.parametrize("number", LESSONS)
@pytest.mark.sweep
def test_the_solution_earns_full_marks(number, monkeypatch, tmp_path, aes_capture):
    monkeypatch.setattr(handout.system_random, "token_bytes", lambda size: bytes(size))
    if SHIPPED.exists() and number != 8:
        # Installed from a wheel, these labs need no compiler.
        monkeypatch.setenv("MONTLEAK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    cli("lab", "start", number, "--solution", *["--capture", aes_capture] * LESSONS[number].needs_capture)
    assert "no answer yet" in cli("lab", "check", number, status=2).stderr
    book = nbformat.read(f"lab-{number}/lab-{number}.ipynb", 4)
    book.cells.insert(0, nbformat.v4.new_code_cell(SEEDED))
    NotebookClient(book, timeout=300, resources={"metadata": {"path": f"lab-{number}"}}).execute()
    assert "100 of 100" in cli("lab", "check", number).stdout


@pytest.mark.parametrize(("number", "twist"), [(n, task.name) for n in LESSONS for task in LESSONS[n].twists])
def test_the_students_notebook_is_valid_and_holds_no_solution(number, twist):
    parts = {"challenge": "", "twist": twist, "harder": LESSONS[number].harder.name}
    student, solved = (
        json.loads(notebook(number, parts, solved=solved, alone=False)) for solved in (False, True)
    )
    nbformat.validate(student)
    code, text = (
        ["".join(cell["source"]) for cell in student["cells"] if cell["cell_type"] == "code"],
        json.dumps(student),
    )
    assert all(ast.parse(cell) for cell in code) and "Your turn" in "".join(code)
    assert "# solution" not in "".join(code) and "NotImplementedError" not in json.dumps(solved)
    words = "Learning goals", "Reading.", "## Theory", "Hint", LESSONS[number].title, "40 of the lab's 100"
    assert all(word in text for word in words) and "<!--" not in text
    assert student["cells"][-4:] == solved["cells"][-4:] and "## Your twist" in "".join(
        student["cells"][-4]["source"]
    )
