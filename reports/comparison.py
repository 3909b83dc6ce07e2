"""Several runs on one page: variant against check, traces to break, and cycles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from montleak.reports import overview
from montleak.reports.page import Cover, render_page, shareable, short_path
from montleak.reports.plots import Drawing, Plot
from montleak.results.changes import BeforeAndAfter, bench_differences, conditions
from montleak.results.figures import RunFigures
from montleak.results.runs import RunResult
from montleak.results.text import counted, joined


@dataclass(frozen=True)
class ComparedRun:
    folder: str
    results: RunResult
    figures: RunFigures
    link: str | None
    """The address of its report, from the page."""


def traces_to_break(run: RunResult) -> tuple[str, str]:
    """A figure and its note. Reading one secret bit is not yet a break."""
    if run.control_failed:
        return "unknown", "the control failed"
    if run.best_attack:
        count, name = run.best_attack
        attack = run.attacks[name]
        doubts = ", at times" * (not attack.traces_needed) + ", unconfirmed" * overview.is_unconfirmed(attack)
        return f"{count:,}", f"by {name}{doubts}"
    if run.attacks:
        tried = [f"by {name} with {counted(each.traces, 'trace')}" for name, each in run.attacks.items()]
        return overview.unbroken(run.attacks.values()), ", nor ".join(tried)
    return "–", "no attack run"


def _shared(runs: Sequence[ComparedRun]) -> dict[str, str]:
    """The conditions that all of the runs have, with one value."""
    first, *others = (conditions(run.results) for run in runs)
    return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}


def _apart(run: ComparedRun, among: Sequence[ComparedRun]) -> str:
    """What sets a run apart from those, or else its folder if it has a twin among them."""
    own, shared, name = conditions(run.results), _shared(among), run.results.target.name
    twins = [each for each in among if (each.results.target.name, conditions(each.results)) == (name, own)]
    parts = [f"{key} {value}" for key, value in own.items() if key not in shared]
    return ", ".join(parts + [run.folder] * (len(twins) > 1))


def _title(run: ComparedRun, runs: Sequence[ComparedRun]) -> str:
    name = run.results.target.name
    namesakes = [each for each in runs if each.results.target.name == name]
    return f"{name} ({_apart(run, namesakes)})" if len(namesakes) > 1 else name


def _overlaid(runs: Sequence[ComparedRun], titles: Sequence[str]) -> list[Plot]:
    """For each check, one plot with every run's success curve."""
    plots: dict[str, Plot] = {}
    for run, title in zip(runs, titles, strict=True):
        for check, own in run.figures.checks.items():
            for figure in [each for each in own if each.kind == "success" and each.series][:1]:
                labels = (f"{check}: success rate against traces", figure.x_label, figure.y_label)
                together = plots.setdefault(check, Plot("success", *labels, [], log_x=True, legend=True))
                together.series.append(replace(figure.series[0], name=title))
    return list(plots.values())


def _cautions(runs: Sequence[ComparedRun], titles: Sequence[str]) -> Iterator[str]:
    """What makes the rows hard to compare, and then each warning once."""
    origins = {title: run.results.simulated for run, title in zip(runs, titles, strict=True)}
    for simulated, words in {True: "Simulated, not measured on a board", None: "Of unknown origin"}.items():
        if names := [title for title, own in origins.items() if own is simulated]:
            yield f"{words}." if len(names) == len(origins) else f"{words}: {joined(names)}."
    if unlike := bench_differences([run.results for run in runs]):
        yield f"These runs are from different benches: they differ in {joined(unlike)}. Compare with care."
    drawn: dict[str, list[str]] = {}
    for run, title in zip(runs, titles, strict=True):
        failed = ["The control failed, so no verdict can be trusted."] * run.results.control_failed
        for caution in [*failed, *(run.results.warnings or ()), *overview.coverage(run.results)]:
            drawn.setdefault(caution, []).append(title)
    yield from (f"{joined(names)}: {caution}" for caution, names in drawn.items())


def render_comparison(
    runs: Sequence[ComparedRun], cover: Cover, changes: BeforeAndAfter | None = None
) -> str:
    """`changes` are those from the first of two runs to the second."""
    # A page that is passed on names no absolute path, unless the runs could not be told apart without it.
    distinct = len({short_path(run.folder) for run in runs}) == len(runs)
    runs = [
        replace(
            run, results=shareable(run.results), folder=short_path(run.folder) if distinct else run.folder
        )
        for run in runs
    ]
    titles = [_title(run, runs) for run in runs]
    rows = [
        {"run": run, "apart": _apart(run, runs), "title": title, "broken": traces_to_break(run.results)}
        for run, title in zip(runs, titles, strict=True)
    ]
    plots = _overlaid(runs, titles)
    return render_page(
        "comparison.html",
        {"attacks": Drawing(plots)} if plots else {},
        cover,
        max(run.results.time for run in runs),
        rows=rows,
        titled={title: run.results for run, title in zip(runs, titles, strict=True)},
        shared=_shared(runs),
        changes=changes,
        stored=any("files" in run.results.settings for run in runs),
        any_simulated=any(run.results.simulated for run in runs),
        questions=overview.questions(run.results for run in runs),
        cautions=list(_cautions(runs, titles)),
        most_cycles=max(run.results.cycles.max if run.results.cycles else 1 for run in runs),
    )
