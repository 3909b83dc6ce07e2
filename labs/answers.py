"""Answer files, and the seal that binds one to its handout.

In form 2 each handout has a token and a key of its own. An answer shows the token, and carries an HMAC under
the key. So whoever sees an answer can neither change it, nor write another for the same handout. The seal
covers the time of saving too, so an old answer that is handed in again cannot displace a later one.

Form 1 is the first release's: one token for all of a student's labs, one part, and no seal.
"""

import hmac
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final, Literal

import msgspec

from montleak._json import parse_json
from montleak._limits import ANSWER_BYTES
from montleak._text import read_text
from montleak.errors import InputError
from montleak.labs.secrets import Secrets
from montleak.labs.tasks import CHALLENGE

FORM: Final = 2
"""The `format_version` of the handouts that are made."""


def seal_key(handout: Secrets) -> str:
    return handout.under("seal").key.hex()


@dataclass(frozen=True)
class Answer:
    format_version: Literal[1, 2]
    lab: int
    student: str
    """The handout's token."""
    parts: Mapping[str, Any]
    saved: str = ""
    """In UTC, written so that a later time sorts later."""
    seal: str = ""

    def _seal(self, key: str) -> str:
        text = json.dumps(
            [self.format_version, self.lab, self.student, self.parts, self.saved], sort_keys=True
        )
        return hmac.digest(key.encode(), text.encode(), "sha256").hex()

    def sealed(self, key: str) -> "Answer":
        dated = replace(self, saved=datetime.now(UTC).isoformat(timespec="microseconds"))
        return replace(dated, seal=dated._seal(key))

    def is_sealed_by(self, key: str) -> bool:
        return self.seal == self._seal(key)

    def to_json(self) -> bytes:
        saved = vars(self)
        if self.format_version == 1:
            saved = {"format_version": 1, "lab": self.lab, "student": self.student}
            saved["answer"] = self.parts[CHALLENGE]
        return (json.dumps(saved) + "\n").encode()


def read_answer(path: Path) -> Answer:
    saved = parse_json(read_text(path, ANSWER_BYTES), path)
    if isinstance(saved, dict) and saved.get("format_version", 1) == 1:
        # Nothing vouches for a time in this form, so none is read.
        parts = {CHALLENGE: saved["answer"]} if "answer" in saved else None
        saved = {**saved, "format_version": 1, "parts": parts, "saved": ""}
    try:
        return msgspec.convert(saved, Answer)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path} is not an answer file: {error}.") from error
