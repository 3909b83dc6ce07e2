"""The HTML report: one file that needs no network."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import jinja2
from markupsafe import Markup, escape
from msgspec import UNSET

from montleak.reports import advice, detail_tables, overview, wording
from montleak.reports.byte_table import byte_rows
from montleak.reports.passes import passes
from montleak.reports.plots import Drawing, drawings, in_trace_samples
from montleak.results import text
from montleak.results.figures import RunFigures
from montleak.results.runs import RunResult
from montleak.results.serialise import to_plain

_PATH_SETTINGS = {"target", "bench", "profile", "files", "baseline", "model"}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, those that reorder text, and what is left of a file name that is not UTF-8."""


@dataclass(frozen=True)
class Cover:
    """What a page holds besides the results."""

    fields: Mapping[str, str] = field(default_factory=dict)
    """What the laboratory says of the evaluation, by its label."""
    back: tuple[str, str] | None = None
    """The name and the address of the page that lists this run among others."""


def _file(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _printable(value: object) -> object:
    if isinstance(value, str) and _UNPRINTABLE.search(value):
        return type(value)(_UNPRINTABLE.sub("\ufffd", value))
    return "" if value is None or value is UNSET else value


def _prose(sentence: str) -> Markup:
    """A sentence, with what it has in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_file),
        autoescape=True,
        optimized=False,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _prose, "passes": passes}
    environment.globals |= {
        "advice": advice,
        "wording": wording,
        "overview": overview,
        "detail_tables": detail_tables,
        "text": text,
        "byte_rows": byte_rows,
    }
    return environment


def _plotly() -> str:
    """Read without importing the package, of which nothing else is needed."""
    found = find_spec("plotly")
    assert found and found.origin
    return (Path(found.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _steps(ascending: Sequence[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise([0, *ascending])]


def _page_data(drawn: Mapping[str, Drawing]) -> str:
    """Plain JSON, which a script reads without waiting, so that printing never finds a figure undrawn.

    To save room, each long list of samples is given as the steps between them.
    """
    plain = {name: to_plain(each) for name, each in drawn.items()}
    for each in plain.values():
        each["map"]["running"]["samples"] = _steps(each["map"]["running"]["samples"])
        for plot in each["plots"]:
            for series in plot["series"] if plot["x_label"] == "sample" else ():
                series["x"] = _steps(series["x"])
    # Without a "<", nothing that a user wrote can end the element.
    return json.dumps(plain, separators=(",", ":")).replace("<", r"\u003c")


def _cover_fields(cover: Cover, time: str) -> dict[str, str]:
    """The three usual fields, filled in or not, and then any others."""
    usual = {"Evaluator": "", "Device": "", "Date": time[:10]}
    return {**usual, **cover.fields}


def render_page(
    template: str, drawn: Mapping[str, Drawing], cover: Cover, time: str, **values: object
) -> str:
    """`drawn` goes to the page's scripts. `time` is when the last of its results was made."""
    values |= {"drawn": drawn, "fields": _cover_fields(cover, time), "back": cover.back}
    parts = [_environment().get_template(template).render(style=Markup(_file("report.css")), **values)]
    scripts = ["links.js"]
    if drawn:
        parts += [f'<script id="data" type="application/json">{_page_data(drawn)}</script>']
        parts += ["<script>", _plotly(), "</script>"]
        scripts += ["plots.js", "picking.js", "export.js", "listing.js", "keys.js", "report.js"]
    parts += ['<script>"use strict";', *map(_file, scripts), "</script>"]
    return "\n".join([*parts, "</body>", "</html>", ""])


def shareable(run: RunResult) -> RunResult:
    """The run with each absolute path among its settings cut to a file name, since pages get passed on."""
    settings, words = dict(run.settings), shlex.split(run.command or "")
    for name in _PATH_SETTINGS & settings.keys():
        given = settings[name]
        if isinstance(given, list):
            settings[name] = [short_path(each) for each in given]
        elif isinstance(given, str):
            settings[name] = short = short_path(given)
            words = [f"--{name}={short}" if word == f"--{name}={given}" else word for word in words]
    return replace(run, settings=settings, command=shlex.join(words) or run.command)


def short_path(path: str) -> str:
    return Path(path).name if Path(path).is_absolute() else path


def render_report(run: RunResult, figures: RunFigures, cover: Cover | None = None) -> str:
    run = in_trace_samples(shareable(run), figures)
    return render_page(
        "report.html",
        drawings(run, figures),
        cover or Cover(),
        run.time,
        results=overview.in_reading_order(run, figures),
        any_simulated=run.simulated,
        cost=detail_tables.cost_rows(run, figures.published),
        cost_notes=list(detail_tables.cost_notes(run, figures.published)),
    )
