"""Prepares a run's figures for its page: axes count the whole trace, and untested samples are left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from montleak.results.checks import (
    ClassifierResult,
    LocatedResult,
    Result,
    Span,
    TimingResult,
    TTestResult,
    WelchResult,
)
from montleak.results.figures import CodeMap, Diverged, Figure, Origin, RunFigures, SampleAddresses, Series
from montleak.results.leaks import Leak, Moment
from montleak.results.runs import RunResult
from montleak.results.text import counted, span_text

_FEWEST_THINNED = 1000
_UNMOVED = Origin()
AnyMoment = TypeVar("AnyMoment", bound=Moment)


@dataclass(frozen=True)
class Plot(Figure):
    """A figure as the page's scripts draw it."""

    x_title: str = ""
    """Stands on the axis in place of `x_label`."""
    legend: bool = False
    """Even a single curve is named."""
    untested: Span | None = None
    """The samples that too few traces reach."""


@dataclass(frozen=True)
class Drawing:
    """All that is drawn of one check."""

    plots: Sequence[Plot]
    map: CodeMap = field(default_factory=CodeMap)
    notes: Sequence[str] = ()
    """What a reader must know of the plots over time."""


def _first_sample(run: RunResult, timed: Sequence[Figure]) -> int:
    """A run numbers its window from 0. A file's samples keep their numbers."""
    starts = [series.x[0] for figure in timed for series in figure.series if series.x]
    return int(min(starts, default=0)) if "files" in run.settings else 0


def _untested(result: Result, first: int) -> Span | None:
    """All traces start together, so those samples are the last."""
    if not (isinstance(result, WelchResult) and result.samples_untested):
        return None
    return Span(first + result.samples - result.samples_untested, first + result.samples - 1)


def _before(series: Series, stop: int) -> Series:
    kept = sum(x < stop for x in series.x)
    return Series(series.name, series.x[:kept], series.y[:kept])


def _over_time(figure: Figure, origin: Origin, untested: Span | None) -> Plot:
    # A mean needs only one trace, so it goes on where the test stops.
    series = [
        _before(each, untested.min) if untested and figure.kind != "mean" else each for each in figure.series
    ]
    series = [replace(each, x=[origin.in_trace(round(x)) for x in each.x]) for each in series]
    return Plot(**vars(replace(figure, series=series)), untested=untested and _moved_span(untested, origin))


def _moved_span(span: Span, origin: Origin) -> Span:
    return Span(origin.in_trace(span.min), origin.in_trace(span.max))


def _moved_map(code: CodeMap, origin: Origin) -> CodeMap:
    def moved(known: SampleAddresses) -> SampleAddresses:
        return replace(known, samples=[origin.in_trace(each) for each in known.samples])

    at, apart = origin.in_trace, code.diverged
    return replace(
        code,
        phases=[(name, at(start), at(stop)) for name, start, stop in code.phases],
        diverged=apart and Diverged(at(apart.start), at(apart.stop), apart.address),
        running=moved(code.running),
        peaks=moved(code.peaks),
    )


def _moved_moment(moment: AnyMoment, origin: Origin) -> AnyMoment:
    return moment if moment.sample is None else replace(moment, sample=origin.in_trace(moment.sample))


def _moved_leak(leak: Leak, origin: Origin) -> Leak:
    return replace(_moved_moment(leak, origin), partner=leak.partner and _moved_moment(leak.partner, origin))


def _moved_result(result: Result, origin: Origin) -> Result:
    if isinstance(result, LocatedResult):
        return replace(result, leaks=[_moved_leak(leak, origin) for leak in result.leaks])
    if isinstance(result, ClassifierResult):
        step, pairs = result.step_sample, result.pair_window
        return replace(
            result,
            step_sample=origin.in_trace(step) if isinstance(step, int) else step,
            pair_window=pairs and _moved_span(pairs, origin),
        )
    return result


def in_trace_samples(run: RunResult, figures: RunFigures) -> RunResult:
    """The run with its samples numbered as the axes of its plots are."""
    checks = {
        name: _moved_result(each, figures.origins.get(name, _UNMOVED)) for name, each in run.checks.items()
    }
    return replace(run, checks=checks)


def _is_thinned(timed: Sequence[Figure]) -> bool:
    spans = (series.x for figure in timed for series in figure.series)
    return any(len(x) > _FEWEST_THINNED and x[-1] - x[0] >= 1.2 * len(x) for x in spans)


def _notes(run: RunResult, result: Result, figures: Sequence[Figure], origin: Origin) -> list[str]:
    notes, rate = [], run.settings.get("samples_per_cycle", 1)
    if rate != 1 and any(each.step == "clock" for each in result.preprocessing or ()):
        notes.append(
            f"After the step `clock`, a sample is a cycle. `--window` counts {rate} samples a cycle."
        )
    if origin != _UNMOVED:
        notes.append(
            "Samples are counted from the routine's first instruction. Sample n of results.json is "
            f"{f'{origin.first:,} + ' * bool(origin.first)}{f'{origin.step} × ' * (origin.step > 1)}n here."
        )
    if isinstance(result, TTestResult) and result.public_values and result.leaks:
        growth = (series.x[-1] for each in figures if each.kind == "growth" for series in each.series)
        drawn = int(next(growth, result.traces))
        notes.append(
            "Each fixed secret and public value is tested by itself, and then all of them together. "
            f"The figures show the worst test, of {counted(drawn, 'trace')}; "
            "a leak's |t| is from the test in which that leak is worst."
        )
    if _is_thinned([each for each in figures if each.over_time]):
        notes.append(
            "These curves are thinned: every stretch keeps its lowest and its highest point, which can hide "
            "a lower peak beside it. Run with `--window` to see each sample of a part."
        )
    return notes


def _small_plot(figure: Figure, result: Result) -> Plot:
    plot = Plot(**vars(figure))
    if figure.kind == "cycles" and isinstance(result, TimingResult) and result.edge_cases:
        edges = f"Edge cases are not drawn, and took {span_text(result.edge_cases)} cycles."
        return replace(plot, caption=f"{plot.caption} {edges}")
    return plot


def _drawing(run: RunResult, check: str, figures: RunFigures) -> Drawing:
    result, own = run.checks[check], figures.checks.get(check, ())
    origin = figures.origins.get(check, _UNMOVED)
    first = _first_sample(run, [each for each in own if each.over_time])
    # Calls that move from trace to trace have no one place in the whole trace.
    unplaced = run.settings.get("window") and check not in figures.origins and not first

    def plot(figure: Figure) -> Plot:
        if not figure.over_time:
            return _small_plot(figure, result)
        timed = _over_time(figure, origin, _untested(result, first))
        if figure.kind == "mean" and "files" in run.settings and not run.simulated:
            timed = replace(timed, y_label="value in the file")
        return replace(timed, x_title="sample of the window") if unplaced else timed

    code = _moved_map(figures.maps.get(check, CodeMap()), origin)
    return Drawing([plot(each) for each in own], code, _notes(run, result, own, origin))


def drawings(run: RunResult, figures: RunFigures) -> Mapping[str, Drawing]:
    return {check: _drawing(run, check, figures) for check in run.checks}
