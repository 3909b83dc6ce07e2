"""Places what a t-test has found in the code: its peaks, and any difference in the traces' lengths."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from montleak.analysis.accumulators.significance import histogram_t
from montleak.capture.sources.base import Groups, Source
from montleak.capture.timeline import Timeline
from montleak.checks.ttest.scan import Scan
from montleak.locating.code_map import map_samples
from montleak.locating.group_paths import GroupPaths
from montleak.locating.peaks import first_divergence, leaks_of, moment
from montleak.results.checks import finite
from montleak.results.figures import CodeMap
from montleak.results.leaks import LATENCY, Leak, Moment
from montleak.results.text import t_text


@dataclass(frozen=True)
class Placed:
    leaks: list[Leak]
    """The worst first."""
    timeline: Timeline | None = None
    first_divergence: Moment | None = None
    start_differs: bool = False
    notes: str = ""
    """Sentences for the summary."""
    code_map: Callable[[], CodeMap] | None = None
    """It is made only for the test that the report shows."""


def _worst_first(leaks: list[Leak], length_t: float, threshold: float, branch: Moment | None) -> list[Leak]:
    """Padding enters no t-value, so groups whose traces differ in length are a finding of their own."""
    if abs(length_t) > threshold:
        where = vars(branch or Moment())
        leaks = [*leaks, Leak(kind="timing", order=1, t=finite(length_t), confirmed=None, peaks=1, **where)]
    return sorted(leaks, key=lambda leak: -leak.height)


def place_findings(scan: Scan, source: Source, groups: Groups) -> Placed:
    timeline, time_base, threshold = source.timeline(scan.cycles.notable), source.time_base, scan.threshold
    length_t = histogram_t(*scan.lengths, threshold) if min(scan.counts) >= 2 else 0.0
    if timeline is None:
        leaks = _worst_first(leaks_of(scan.peaks, None, time_base), length_t, threshold, None)
        unknown = "These traces' path through the code is not known, so no instruction is named."
        return Placed(leaks, notes=unknown if leaks else "")

    paths = GroupPaths(source, groups, timeline, scan.peaks)
    length_t = max(length_t, paths.call_length_t(threshold), key=abs)
    paths.lengths_differ = abs(length_t) > threshold
    peaks, delaying = paths.traced(), paths.delaying if paths.lengths_differ else None
    branch = moment(timeline, time_base, delaying.address, delaying.cycle) if delaying else None
    leaks = _worst_first(leaks_of(peaks, timeline, time_base), length_t, threshold, branch)
    if delaying and delaying.kind == "latency":
        leaks = [replace(each, cause=LATENCY) if each.kind == "timing" else each for each in leaks]
    notes, start_t = [], paths.start_t(threshold)
    if leaks and leaks[0].kind != "power" and paths.delaying and not timeline.window:
        what = "an instruction" if leaks[0].from_latency else "a branch"
        notes.append(f"To see past {what} that puts the traces out of step, use --window FUNCTION.")
    if abs(start_t) > threshold:
        notes.append(
            f"The window starts at different times in the two groups (|t| {t_text(start_t)}), "
            "so the time before it leaks."
        )
    code = partial(map_samples, timeline, time_base, scan.curves, leaks, peaks)
    divergence = first_divergence(timeline, time_base)
    return Placed(leaks, timeline, divergence, abs(start_t) > threshold, " ".join(notes), code)
