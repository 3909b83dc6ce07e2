"""`spa`: can the secret decision be read from one unseen trace of the whole operation?

The first half of the traces is labelled. It trains linear discriminants on samples and, against masking, on
centred products of pairs of samples (Chari et al., CRYPTO 1999), and picks one. The second half scores that
one alone, so the choice cannot raise the false-alarm rate. It is a leak if the exact lower confidence bound
on the balanced accuracy is above ½.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from montleak.analysis.accumulators.significance import excess_margin
from montleak.analysis.classifiers.accuracy import BalancedAccuracy
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Random
from montleak.capture.sources.base import CYCLES, LENGTH, Groups, Source, by_bit
from montleak.capture.timeline import Timeline
from montleak.checks.base import MIN_CLASS, Check, Criteria, Job, Setup
from montleak.checks.bit_points import NEAR, POOL, labelled_batches, pair_region
from montleak.checks.bit_reader import BitReader, train_readers
from montleak.checks.cycle_histogram import CycleHistogram
from montleak.checks.ttest.scan import require_scan_memory
from montleak.locating.group_paths import GroupPaths
from montleak.locating.peaks import leaks_of, new_peaks
from montleak.results.checks import ClassifierResult, Span, Verdict
from montleak.results.evidence import Fact, Row
from montleak.results.figures import Figure, Finding, Series
from montleak.results.leaks import Moment
from montleak.results.text import place_text
from montleak.targets.landmarks import Step
from montleak.targets.routine import BIT

_FEWEST_IN_HALF = 10
_PLOTTED = 5000


def _plan(setup: Setup) -> Job:
    step, campaign = setup.step(), setup.campaign("spa", Random())
    require_scan_memory(campaign.usual_width, setup.criteria)
    return Job([campaign], partial(_judge, setup, campaign, step))


def _class_counts(source: Source, traces: range, cycles: CycleHistogram) -> tuple[int, int]:
    ones = 0
    for batch, metadata in source.survey(traces, [BIT, CYCLES]):
        cycles.add(batch, metadata)
        ones += int(by_bit(metadata).sum())
    return len(traces) - ones, ones


@dataclass
class _Marks:
    """How the readers did on the test traces. Counts are for bit 0 and bit 1."""

    right: NDArray[np.int64]
    """Readers × 2."""
    disagreements: NDArray[np.int64] = field(default_factory=lambda: np.zeros(2, np.int64))
    """Between the first reader and the last."""
    scores: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    bits: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(0, np.uint8))
    """These two are the first reader's, on the traces that are plotted."""


def _mark(criteria: Criteria, source: Source, testing: range, readers: list[BitReader]) -> _Marks:
    marks = _Marks(np.zeros((len(readers), 2), np.int64))
    advance = criteria.progress("classifying", len(testing))
    for batch in labelled_batches(source, testing, readers[0].centring.samples):
        scores, bits = np.array([reader.scores(batch) for reader in readers]), batch.bits
        guesses = scores > 0
        marks.right += [np.bincount(bits[each == bits], minlength=2) for each in guesses]
        marks.disagreements += np.bincount(bits[guesses[0] != guesses[-1]], minlength=2)
        marks.scores = np.append(marks.scores, scores[0])[:_PLOTTED]
        marks.bits = np.append(marks.bits, bits)[:_PLOTTED]
        advance(len(bits))
    return marks


def _moments(samples: Sequence[int], source: Source, timeline: Timeline) -> list[Moment]:
    """The instruction that runs at each sample or, where the bit has sent the traces apart, the branch."""
    if not source.time_base.known:
        return [Moment(sample=sample) for sample in samples]
    peaks = new_peaks(samples, [source.time_base.cycle_of(sample) for sample in samples])
    traced = GroupPaths(source, Groups(names=(BIT,), split=by_bit), timeline, peaks).traced(pulsed=False)
    leaks = (leaks_of(alone, timeline, source.time_base)[0] for alone in traced[:, None])
    return [Moment(**{each.name: getattr(leak, each.name) for each in fields(Moment)}) for leak in leaks]


def _score_figure(scores: NDArray[np.float64], bits: NDArray[np.uint8]) -> Figure:
    edges = np.histogram_bin_edges(scores, 60)
    middles = ((edges[:-1] + edges[1:]) / 2).tolist()
    series = [
        Series(f"bit {bit}", middles, np.histogram(scores[bits == bit], edges)[0].tolist()) for bit in (0, 1)
    ]
    caption = "Each unseen trace gets a score. Where the two heaps lie apart, one trace gives the bit away."
    return Figure(
        "scores", "Scores of unseen traces", "classifier score", "traces", series, caption, style="bars"
    )


def _summary(result: ClassifierResult, step: str) -> str:
    if result.verdict != Verdict.LEAK:
        return (
            f"The best classifier of order 1 or 2 is right {result.accuracy:.1%} of the time, "
            "which chance (50%) can explain."
        )
    summary = f"One trace gives the bit {result.accuracy:.1%} of the time (chance is 50%)."
    places = [place_text(each) for each in result.strongest or ()]
    if result.winning_order == 2:
        summary += f" That is at order 2, and clearest in the product of {' with '.join(places)}."
    elif places:
        summary += f" That is at order 1, and clearest at {places[0]}."
    if result.accuracy_before is None:
        return summary
    blame = (
        "so that step adds the rest" if result.step_to_blame else "too close to blame that step for the rest"
    )
    return f"{summary} Before the {step} it is {result.accuracy_before:.1%}, {blame}."


def _pairs_left_out(region: range, step_end: int) -> str:
    if region.stop < step_end:
        return (
            f" Pairs were sought only in samples {region.start:,} to {region.stop:,}: move on with --window."
        )
    return f" Pairs more than {NEAR} samples apart were not all tried." if len(region) > POOL else ""


def _judge(setup: Setup, campaign: Campaign, step: Step) -> Finding[ClassifierResult]:
    source, cycles, alpha = setup.rig.open(campaign), CycleHistogram(), setup.criteria.alpha
    training, testing = range(source.count // 2), range(source.count // 2, source.count)
    trained, tested = (_class_counts(source, half, cycles) for half in (training, testing))
    counts = trained[0] + tested[0], trained[1] + tested[1]
    result = ClassifierResult(
        verdict=Verdict.NOT_EXERCISED,
        traces=source.count,
        summary=f"The bit is 0 in {counts[0]:,} traces and 1 in {counts[1]:,}, "
        f"and each class needs {MIN_CLASS}.",
        class_counts=counts,
        bit_rate=counts[1] / source.count,
        cycles=cycles.span,
    )
    if min(counts) < MIN_CLASS or min(*trained, *tested) < _FEWEST_IN_HALF:
        return Finding(
            result.saying("Use more traces." if min(counts) else "It never changed with these operands.")
        )
    shortest = source.time_base.samples_before(min(cycles.counts))
    if source.window and len(cycles.counts) > 1:
        shortest = min(int(each[LENGTH].min()) for _, each in source.survey(range(source.count), [LENGTH]))
    if not shortest:
        return Finding(replace(result, summary="Some traces end before the window starts."))

    # A second reader sees only what comes before the step. If it does as well, the step is not to blame.
    timeline = campaign.timeline(cycles.notable)
    deciding = timeline.call_samples(step.function, source.time_base)
    ends = [shortest, *([min(shortest, deciding.start)] if deciding.start else [])]
    region = pair_region(deciding, shortest)
    readers = train_readers(setup.criteria, source, training, ends, region)
    marks, balanced = _mark(setup.criteria, source, testing, readers), BalancedAccuracy(tested, alpha)
    right, *right_before = marks.right.tolist()
    accuracy, threshold = balanced.of(right), balanced.threshold()
    before = balanced.of(right_before[0]) if right_before else None
    least_excess = excess_margin(alpha, tested, marks.disagreements)
    verdict = Verdict.LEAK if accuracy > threshold else Verdict.NOT_EXERCISED
    strongest = readers[0].strongest if verdict == Verdict.LEAK else []
    result = replace(
        result,
        verdict=verdict,
        accuracy=accuracy,
        accuracy_bound=balanced.lower_bound(right),
        accuracy_upper_bound=balanced.upper_bound(right),
        min_accuracy=threshold,
        accuracy_before=before,
        step_to_blame=None if before is None else accuracy - before > least_excess,
        step_sample=deciding.start,
        training_traces=len(training),
        test_traces=len(testing),
        points=len(readers[0].samples),
        winning_order=readers[0].order,
        strongest=_moments(strongest, source, timeline),
        pair_window=Span(region.start, region.stop - 1),
    )
    summary = _summary(result, step.title)
    if verdict != Verdict.LEAK:
        summary += _pairs_left_out(region, min(deciding.stop, shortest))
    evidence = dict[Row, Fact]()
    if deciding.start == deciding.stop:
        unseen = f"The traces hold no sample of the {step.title}."
        summary, evidence["coverage"] = f"{summary} {unseen}", Fact("missing", f"{unseen} Move the --window.")
    result = replace(result, summary=summary, evidence=evidence)
    return Finding(result, [_score_figure(marks.scores, marks.bits)])


SPA = Check("spa", "Does a single trace give the secret bit away?", _plan)
