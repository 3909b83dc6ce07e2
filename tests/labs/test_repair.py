"""Lab 8's marker, on repairs that are sound and on ones that only look so."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from labs.routines import PLAIN, SOLUTIONS, SOUND, UNSOUND, assembled, source

import montleak
from montleak.errors import InputError
from montleak.labs import repair
from montleak.labs.challenges.assembly import LESSON, starting_files
from montleak.labs.repair import Assignment, mark_code
from montleak.labs.secrets import Secrets
from montleak.targets.catalogue.lab_slot import machine_code

TASK = Assignment("reduce", 13, (0x3C, 0xA6), seed=5)


def cases(table):
    return [pytest.param(*rest, id=name) for name, *rest in table]


@pytest.mark.sweep
@pytest.mark.parametrize(("points", "body", "before"), cases(SOUND))
def test_a_sound_repair_passes(points, body, before):
    mark = mark_code(TASK, assembled(TASK, body, before))
    assert mark.points == points and "right and constant-time" in mark.remark, mark


@pytest.mark.sweep
@pytest.mark.parametrize(("remark", "body"), cases(UNSOUND))
def test_an_unsound_repair_earns_nothing(remark, body):
    mark = mark_code(TASK, assembled(TASK, body))
    assert mark.points == 0 and remark in mark.remark and "slot.S" not in mark.remark, mark


def test_the_code_as_given_is_right_and_leaks():
    assert (
        "still leaks"
        in mark_code(TASK, machine_code(starting_files("challenge", TASK)["repair.S"], "reduce").hex()).remark
    )


@pytest.mark.slow
@pytest.mark.parametrize("size", [repair.SIZES[0], 16, repair.SIZES[-1]])
@pytest.mark.parametrize("name", SOLUTIONS)
def test_every_routine_can_keep_its_budget(name, size):
    task = replace(TASK, name=name, size=size)
    mark = mark_code(task, assembled(task, SOLUTIONS[name]))
    assert mark.points == 100, mark


def test_the_cycles_are_those_of_the_routine_alone():
    for name, text in (starting_files("challenge", TASK) | {"repair.S": source(TASK, PLAIN)}).items():
        Path(name).write_text(text)
    (cycles,) = montleak.record(target="repair.toml", traces=1, power=False).fields["cycles"]
    assert f"in {cycles} cycles" in mark_code(TASK, assembled(TASK, PLAIN)).remark


def test_no_two_students_of_a_class_have_the_same_routine():
    drawn = [LESSON.draw(Secrets(bytes([at])), 2) for at in range(100)]
    for part in ("challenge", "twist"):
        tasks = [each[part].task.truth(each[part].secrets) for each in drawn]
        assert len({replace(task, seed=0) for task in tasks}) == 100
        assert mark_code(tasks[1], assembled(tasks[0], SOLUTIONS[tasks[0].name])).points == 0


def test_any_two_input_bytes_take_every_pair_of_values():
    columns = np.hstack(repair._all_pairs(repair.SIZES[-1], np.random.default_rng(0))).T.astype(int)
    for at, first in enumerate(columns):
        assert all(np.bincount(256 * first + second).max() == 1 for second in columns[:at])


def test_marking_gives_no_compiler_a_students_text(monkeypatch):
    Path("key").write_text("the marker's own")
    code = assembled(TASK, "ret")
    mark_code(TASK, code)  # The slot's own firmware is built at most once.
    monkeypatch.setattr(subprocess, "Popen", lambda *given, **more: pytest.fail(f"ran {given}"))
    for text in (f'.incbin "{Path("key").absolute()}"', f'#include "{Path("key").absolute()}"'):
        with pytest.raises(InputError, match="machine code in hex"):
            mark_code(TASK, text)
    assert "wrong result" in mark_code(TASK, code).remark


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reduce: frobnicate r1", "does not assemble"),
        (".global other\nother: ret", "Unknown symbol 'reduce'"),
        (".global reduce\nreduce: ret\n.data\n.byte 1", "without initial values"),
        (".global reduce\nreduce: ret\n.lcomm big, 300", "256 bytes of variables"),
    ],
)
def test_source_that_cannot_be_handed_in(text, message):
    with pytest.raises(InputError, match=message):
        machine_code(text + "\n", "reduce")
