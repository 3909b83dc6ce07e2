"""Turns a lesson, which is Markdown with Python blocks, into a notebook.

A lesson's file has its main text, and then the statement of each twist and of the harder tier, each under a
line such as `<!-- twist: ladder -->`. A notebook gets only those of its own handout.
"""

import json
import re
from collections.abc import Mapping
from importlib import resources

from montleak.labs.tasks import CHALLENGE, HARDER, SHARES, TWIST

_SOLUTION = re.compile(r"^( *)# solution( only)?\n(.*?)^ *# end\n", re.MULTILINE | re.DOTALL)
_STATEMENT = re.compile(r"^<!-- (\w+: [\w-]+) -->\n", re.MULTILINE)
_HEADINGS = {TWIST: "Your twist", HARDER: "The harder tier"}
_WORKSPACE = """
```python
{part} = lab.challenge("{part}")
print({part})

# Your work goes here. Save its result with: lab.answer(result, "{part}")
```
"""


def lesson_file(name: str) -> str:
    return resources.files(__package__).joinpath("lessons", name).read_text(encoding="utf-8")


def _gap(solution: re.Match[str]) -> str:
    """What a student sees in place of a solution."""
    return "" if solution[2] else f'{solution[1]}raise NotImplementedError("Your turn")\n'


def _text(number: int, parts: Mapping[str, str], alone: bool) -> str:
    text, *rest = _STATEMENT.split(lesson_file(f"{number}.md"))
    statements = dict(zip(rest[::2], rest[1::2], strict=True))
    for part in (part for part in parts if part != CHALLENGE):
        statement = statements[f"{part}: {parts[part]}"]
        share = None if alone else SHARES[2].get(part)
        worth = f"It gives {share} of the lab's 100 points." if share else "It is marked by itself."
        text += f"\n## {_HEADINGS[part]}\n\n*{worth} montleak holds no solution to it.*\n\n{statement}"
        text += "" if "```python" in statement else _WORKSPACE.format(part=part)
    return text


def notebook(number: int, parts: Mapping[str, str], *, solved: bool, alone: bool) -> str:
    """A lab's notebook, as JSON. `parts` names its tasks. Unless it is `solved`, solutions are taken out.

    Lines between `# solution` and `# end` are the student's to write. Those after `# solution only` stand for
    work that the student does outside the notebook, and leave no gap.
    """
    cells: list[dict[str, object]] = []
    pieces = re.split(r"^```python\n(.*?)^```\n", _text(number, parts, alone), flags=re.MULTILINE | re.DOTALL)
    for at, piece in enumerate(pieces):
        cell: dict[str, object] = {"id": f"cell-{at}", "cell_type": "markdown", "metadata": {}}
        if at % 2:
            piece = _SOLUTION.sub(r"\3" if solved else _gap, piece)
            cell |= {"cell_type": "code", "execution_count": None, "outputs": []}
        if piece.strip():
            cells.append(cell | {"source": piece.strip().splitlines(keepends=True)})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    whole = {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}, "cells": cells}
    return json.dumps(whole, indent=1) + "\n"
