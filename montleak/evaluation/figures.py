"""Gathers figures.json: all that a report draws, so that it can be rebuilt from the run's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from montleak.analysis.signal.peaks import thin
from montleak.capture.campaign import Campaign
from montleak.evaluation.cycles import call_overhead
from montleak.locating.code_map import map_samples
from montleak.locating.listing import listing
from montleak.results.checks import Result
from montleak.results.figures import CodeMap, Figure, Finding, Origin, PublishedCost, RunFigures, Series
from montleak.targets.catalogue.published import RECORD, published_figure
from montleak.targets.catalogue.variants import AVR, processor_of
from montleak.targets.landmarks import Product
from montleak.targets.target import Target

_MOST_POINTS, _FEWEST_IN_SERIES = 300_000, 200
"""In all of a report's figures together."""
_PROBES = 128
"""The traces that show whether a call always starts at the same time."""


def _thinned(series: Series, most: int) -> Series:
    if len(series.y) <= most:
        return series
    kept = thin(np.asarray(series.y, float), max(3, -(-2 * len(series.y) // most))).tolist()
    return Series(series.name, [series.x[at] for at in kept], [float(f"{series.y[at]:.6g}") for at in kept])


def _room(figures: Sequence[Figure]) -> int:
    """The most points in a series, with short series leaving their share to long ones."""
    lengths, left = sorted(len(series.y) for figure in figures for series in figure.series), _MOST_POINTS
    for at, length in enumerate(lengths):
        if length > (share := left // (len(lengths) - at)):
            return max(share, _FEWEST_IN_SERIES)
        left -= length
    return _MOST_POINTS


def _code_map(finding: Finding[Result], campaigns: Sequence[Campaign]) -> CodeMap | None:
    """A check that made no map gets one from its first campaign, of which its samples are taken to be."""
    if finding.code_map or not campaigns:
        return finding.code_map
    campaign, leaks = campaigns[0], list(finding.result.found)
    # A leak of two samples together is at both.
    leaks += [replace(leak, **vars(leak.partner)) for leak in leaks if leak.partner]
    if curves := [series for figure in finding.figures if figure.over_time for series in figure.series]:
        return map_samples(campaign.timeline(), campaign.sampling, curves, leaks)
    return CodeMap(listing=listing(campaign.timeline(), leaks)) if leaks else None


def _origin(campaign: Campaign) -> Origin | None:
    """None if a sample has no one place in the whole trace, as in a call that starts at different times."""
    if not campaign.power or campaign.scope:
        return None
    if not campaign.window_is_steady:
        spans = campaign.spans(campaign.inputs(range(min(campaign.count, _PROBES))))
        if len(np.unique(spans.starts[spans.lengths > 0])) > 1:
            return None
    return Origin(campaign.sampling.offset, campaign.sampling.decimation)


def _published(target: Target, campaigns: Sequence[Campaign]) -> PublishedCost | None:
    """The paper's figure for a target on an AVR or, for a Montgomery product that has none, the record."""
    blueprint, parameters = target.blueprint, target.parameters
    if processor_of(parameters.device) != AVR:
        return None
    figure = published_figure(target.name, parameters.bits, parameters.options)
    if figure is None and blueprint.radix_bits and isinstance(blueprint.landmarks.intermediate, Product):
        figure = published_figure(RECORD, parameters.bits)
    if figure is None:
        return None
    whole = [each for each in campaigns if each.routine is blueprint.operation]
    overhead = call_overhead(whole[0].timeline()) if figure.counted == "body" and whole else None
    return PublishedCost(**vars(figure), overhead=overhead)


def run_figures(
    findings: Mapping[str, Finding[Result]],
    target: Target | None = None,
    campaigns: Mapping[str, Sequence[Campaign]] | None = None,
) -> RunFigures:
    """`campaigns` are those of each check. Results of stored files have neither those nor a target."""
    plans, most = campaigns or {}, _room([figure for each in findings.values() for figure in each.figures])

    def thinned(finding: Finding[Result]) -> Finding[Result]:
        figures = [
            replace(each, series=[_thinned(series, most) for series in each.series])
            for each in finding.figures
        ]
        return replace(finding, figures=figures)

    findings = {name: thinned(finding) for name, finding in findings.items()}
    maps = {name: _code_map(finding, plans.get(name, ())) for name, finding in findings.items()}
    return RunFigures(
        checks={name: finding.figures for name, finding in findings.items()},
        maps={name: found for name, found in maps.items() if found},
        origins={name: found for name, own in plans.items() if own and (found := _origin(own[0]))},
        published=_published(target, [each for plan in plans.values() for each in plan]) if target else None,
    )
