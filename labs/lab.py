"""A lab's folder, as its notebook uses it."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from montleak._limits import CHALLENGE_BYTES, checked_zip, read_bytes
from montleak._outputs import write_over
from montleak._text import read_text
from montleak.errors import InputError, unknown
from montleak.labs.answers import Answer, read_answer
from montleak.labs.course import LESSONS
from montleak.labs.handout import HANDOUT, OWN_KEY, read_handout
from montleak.labs.scoring import Mark
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import CHALLENGE, HARDER, SHARES, Drawn
from montleak.labs.traces import Traces, record
from montleak.targets.catalogue.lab_slot import machine_code


def _plain(value: Any) -> Any:
    """numpy's arrays and numbers as JSON has them, and a whole number as an integer."""
    if isinstance(value, list | tuple | set) or np.ndim(value):
        return [_plain(each) for each in value]
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return (
        int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value
    )


class Lab:
    """`bench` takes the options of `capture record` that choose the back end, such as `backend` and `flash`.

    By default, traces come from the back end that recorded the challenge.
    """

    def __init__(self, folder: str | Path = ".", **bench: Any) -> None:
        self._folder = Path(folder).absolute()
        if not (self._folder / HANDOUT).is_file():
            raise InputError(f"{self._folder} is not a lab's folder. `montleak lab start N` makes one.")
        self._handout, self.handout = read_handout(self._folder / HANDOUT)
        self.handout.pop("seal_key", None)  # So that no notebook prints it.
        self._lesson = LESSONS[self._handout.lab]
        self._answer_file = self._folder / f"answer-{self._handout.lab}-{self._handout.student[:6]}.json"
        self._alone = (self._folder / OWN_KEY).exists()
        # On one's own the challenge is the whole lab, as it is in form 1.
        self._shares = SHARES[1 if self._alone else self._handout.format_version]
        self.bench = {"backend": self._handout.backend, **bench}

    def record(
        self,
        variant: str,
        traces: int,
        *,
        fix: dict[str, int] | None = None,
        power: bool = True,
        **options: Any,
    ) -> Traces:
        """Practice traces, with all their inputs. `fix` holds some inputs, and the others are random."""
        return record(
            {"variant": variant, "traces": traces, "fix": fix, **self.bench, **options}, power=power
        )

    def challenge(self, part: str = CHALLENGE) -> Traces:
        """The traces whose secret you are to find. The other parts are "twist" and "harder"."""
        self._require(part)
        if part in self._handout.routines:
            raise InputError(f"Lab {self._lesson.number} has no traces. Its answers are code.")
        path = self._folder / f"{part}.npz"
        archive = checked_zip(read_bytes(path, CHALLENGE_BYTES), CHALLENGE_BYTES, path)
        try:
            with np.load(archive, allow_pickle=False) as arrays:
                return Traces(dict(arrays), self._handout.simulated)
        except (ValueError, EOFError, OverflowError, MemoryError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error

    def answer(self, value: Any, part: str = CHALLENGE) -> None:
        """Saves one part's answer, in place of any earlier one, and says what can be said about it."""
        self._require(part)
        handout, value = self._handout, _plain(value)
        mark = self._mark(part, value)
        parts = {**self._saved_parts(), part: value}
        answer = Answer(handout.format_version, handout.lab, handout.student, parts)
        write_over(self._answer_file, answer.sealed(handout.seal_key).to_json())
        print("\n".join([self._verdict(part, mark), *self._what_is_left(parts)]))

    def answer_with_code(self, source: str | Path, part: str = CHALLENGE) -> None:
        """Assembles one of lab 8's routines, and saves its machine code as the answer."""
        self._require(part)
        if part not in self._handout.routines:
            raise InputError(f"The answers of lab {self._lesson.number} are not code. Use `lab.answer`.")
        code = machine_code(read_text(self._folder / source), self._handout.routines[part].name)
        self.answer(code.hex(), part)

    def _require(self, part: str) -> None:
        if part == HARDER and part not in self._handout.parts:
            raise InputError("This handout has no harder tier. One that is made with --harder has.")
        if part not in self._handout.parts:
            raise unknown("part", str(part), self._handout.parts)

    def _saved_parts(self) -> dict[str, Any]:
        """What the answer file holds, if this handout saved it as it stands."""
        try:
            saved = read_answer(self._answer_file)
        except InputError:
            return {}
        return dict(saved.parts) if self._saved_here(saved) else {}

    def _saved_here(self, answer: Answer) -> bool:
        return self._handout.format_version == 1 or answer.is_sealed_by(self._handout.seal_key)

    def _mark(self, part: str, answer: Any) -> Mark | None:
        """None where that takes a key that the folder lacks. Then only the answer's form is checked."""
        task, key = self._lesson.task(part, self._handout.parts[part]), self._folder / OWN_KEY
        if part in self._handout.routines:
            return task.mark(self._handout.routines[part], answer)
        if not self._alone:
            Drawn(task, Secrets(b"any student")).mark(answer)
            return None
        text = read_text(key).strip()
        if not re.fullmatch("[0-9a-f]{64}", text):
            raise InputError(f"{key} is damaged: it must hold 64 hex digits.")
        tasks = self._lesson.draw(Secrets(bytes.fromhex(text)), self._handout.format_version)
        return tasks[part].mark(answer)

    def _verdict(self, part: str, mark: Mark | None) -> str:
        share = self._shares.get(part)
        name = f"Lab {self._lesson.number}" + ("" if share == 100 else f", {part}")
        if mark is None:
            return f"{name}: the answer has the right form."
        if share is None:
            return f"{name}: {mark.points}%, beside the lab's mark. {mark.remark}"
        return f"{name}: {mark.points * share // 100} of {share}. {mark.remark}"

    def _what_is_left(self, parts: dict[str, Any]) -> list[str]:
        lines = [
            f"The {part}, which gives {share} of the 100 points, has no answer yet."
            for part, share in self._shares.items()
            if part not in parts
        ]
        return lines + [f"Hand in {self._answer_file.name}; your instructor marks it."] * (not self._alone)

    def _check(self) -> tuple[bool, str]:
        """Whether the saved answer may earn full marks, as far as this folder can tell, and why."""
        if not self._answer_file.exists():
            raise InputError(f"Lab {self._lesson.number} has no answer yet. The notebook saves one.")
        saved = read_answer(self._answer_file)
        if not self._saved_here(saved):
            raise InputError(
                f"{self._answer_file} was changed after it was saved. Save it from the notebook."
            )
        parts = {part: saved.parts[part] for part in self._handout.parts if part in saved.parts}
        marks = {part: self._mark(part, value) for part, value in parts.items()}
        lines = [self._verdict(part, mark) for part, mark in marks.items()]
        short = {part for part, mark in marks.items() if mark and mark.points < 100}
        full = all(part in marks and part not in short for part in self._shares)
        return full, "\n".join([*lines, *self._what_is_left(parts)])
