"""Pages from the folders of finished runs. They need neither the traces nor the firmware."""

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from montleak._outputs import write_new, write_over
from montleak.errors import InputError
from montleak.evaluation import folder as folders
from montleak.evaluation.before_and_after import before_and_after
from montleak.reports.comparison import ComparedRun, render_comparison
from montleak.reports.page import Cover, render_report
from montleak.reports.suite import render_suite
from montleak.results.figures import RunFigures
from montleak.results.runs import ReportFields, RunResult, SuiteResult
from montleak.results.serialise import read_json, read_results, to_json

_LONGEST_FIELD = 500


def parse_fields(given: Sequence[str]) -> dict[str, str]:
    """Each `--field NAME=TEXT`. A name is the same whether or not it begins with a capital."""
    fields = {}
    for each in given:
        name, equals, text = (part.strip() for part in each.partition("="))
        if not (name and equals):
            raise InputError(f"--field takes NAME=TEXT, as in --field 'evaluator=Your name', not {each!r}.")
        if len(each) > _LONGEST_FIELD:
            raise InputError(f"A --field has {_LONGEST_FIELD} characters at most, and one has {len(each):,}.")
        fields[name[0].upper() + name[1:]] = text
    return fields


def _merged(kept: Mapping[str, str], given: Mapping[str, str] | None) -> dict[str, str]:
    """An empty text takes its field away."""
    return {name: text for name, text in {**kept, **(given or {})}.items() if text}


def _results(folder: Path) -> RunResult | SuiteResult:
    if not folder.is_dir():
        hint = " Give the folder that holds it." if folder.exists() else ""
        raise InputError(f"{folder} is not a run's folder.{hint}")
    if (folder / folders.SETTINGS).exists() and not (folder / folders.RESULTS).exists():
        raise InputError(f"The run in {folder} has not finished. `capture run --resume --out` finishes it.")
    return read_results(folder / folders.RESULTS)


def _one_run(folder: Path) -> RunResult:
    results = _results(folder)
    if isinstance(results, SuiteResult):
        raise InputError(f"{folder} holds a suite. To compare its targets, name their folders inside it.")
    return results


def _members(suite: SuiteResult, folder: Path) -> dict[str, Path]:
    """The folder of each target that is still there. The suite may have moved since it ran."""
    names = {name: re.split(r"[/\\]", run.folder or "")[-1] for name, run in suite.targets.items()}
    inside = {name: folder / own for name, own in names.items() if re.fullmatch(r"[\w-]+", own)}
    return {name: own for name, own in inside.items() if (own / folders.RESULTS).exists()}


def suite_page(
    suite: SuiteResult, folder: Path, start: Path, fields: Mapping[str, str] | None = None
) -> bytes:
    """The summary of the suite in `folder`, for a page that lies in `start`."""
    links = {name: _link(own / folders.REPORT, start) for name, own in _members(suite, folder).items()}
    cover = Cover(_merged(folders.kept_fields(folder), fields))
    return _rendered(
        lambda: render_suite(suite, {name: to for name, to in links.items() if to}, cover), [folder]
    )


def _rendered(render: Callable[[], str], sources: Sequence[Path]) -> bytes:
    """Results of the right types can still contradict one another, if someone has edited them."""
    try:
        return render().encode()
    except (LookupError, TypeError, ValueError, ArithmeticError, jinja2.UndefinedError) as error:
        names = " or ".join(map(str, sources))
        raise InputError(f"The results in {names} are damaged ({type(error).__name__}: {error}).") from error


def rebuild_report(folder: Path, out: Path | None = None, fields: Mapping[str, str] | None = None) -> Path:
    """Writes the run's report.html again, and keeps the `fields`. With `out`, it writes only that file."""
    run, own = _results(folder), folder / folders.REPORT
    out = out if out and out.resolve() != own.resolve() else None
    merged = _merged(folders.kept_fields(folder), fields)
    if isinstance(run, SuiteResult):
        for member in () if out else _members(run, folder).values():
            rebuild_report(member, None, fields)
        page = suite_page(run, folder, (out or own).parent, fields)
    else:
        figures = read_json(folder / folders.FIGURES, RunFigures)
        # A copy is made to be passed on alone, so it links to nothing.
        cover = Cover(merged, None if out else folders.listed_in(folder))
        page = _rendered(lambda: render_report(run, figures, cover), [folder])
    if out:
        write_new(out, page)
        return out
    if fields:
        write_over(folder / folders.FIELDS, to_json(ReportFields(fields=merged)).encode())
    write_over(own, page)
    return own


def _link(report: Path, start: Path) -> str | None:
    if not report.exists():
        return None
    try:
        return quote(os.fsencode(Path(os.path.relpath(report.resolve(), start.resolve())).as_posix()))
    except ValueError:
        # Windows has no relative path from one drive to another.
        return report.resolve().as_uri()


def compare_runs(
    runs: Sequence[Path], out: Path | None = None, fields: Mapping[str, str] | None = None
) -> Path:
    """One page with a row for each run, in a new file: `out`, or comparison.html with a number if need be."""
    start, distinct = out.parent if out else Path(), list({run.resolve(): run for run in runs}.values())
    compared = [
        ComparedRun(
            str(run),
            _one_run(run),
            read_json(run / folders.FIGURES, RunFigures)
            if (run / folders.FIGURES).exists()
            else RunFigures(checks={}),
            _link(run / folders.REPORT, start),
        )
        for run in distinct
    ]

    def render() -> str:
        changes = before_and_after(compared[0].results, compared[1].results) if len(compared) == 2 else None
        return render_comparison(compared, Cover(_merged({}, fields)), changes)

    page = _rendered(render, distinct)
    numbered = (
        Path(f"comparison-{number}.html" if number > 1 else folders.COMPARISON)
        for number in itertools.count(1)
    )
    out = out or next(path for path in numbered if not os.path.lexists(path))
    write_new(out, page)
    return out
