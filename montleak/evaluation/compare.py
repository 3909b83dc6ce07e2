"""`montleak compare`: the same checks on several variants, each in a run of its own."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from montleak._outputs import CannotWrite, refuse_existing, write_over
from montleak._progress import Notify, Progress, log_notice
from montleak.capture.budget import Cost
from montleak.checks.registry import DEFAULT_CHECKS, OWN_DEFAULT_CHECKS
from montleak.errors import InputError
from montleak.evaluation import folder as folders
from montleak.evaluation.folder import COMPARISON
from montleak.evaluation.gate.review import worst_status
from montleak.evaluation.options import VARIANT_OPTIONS, Options, flag, make_bench
from montleak.evaluation.reporting import compare_runs
from montleak.evaluation.run import RUN_OPTIONS, Run
from montleak.results.runs import Brief, ComparedVariant, Comparison, RunHeader, RunResult
from montleak.results.serialise import from_plain, to_json, to_plain
from montleak.targets.catalogue.variants import find_variant

_ATTACKS = ("cpa", "timing-attack")
_SUMMARY = "comparison.json"


def _options_for(subjects: Sequence[str | Path], given: Mapping[str, object]) -> list[dict[str, object]]:
    """An option that only some variants have goes to those, and a target file takes none of them."""
    chosen: list[tuple[dict[str, object], set[str]]] = []
    for subject in subjects:
        if isinstance(subject, Path):
            chosen.append(({"target": subject}, {"fixed_secrets"}))
        else:
            each = find_variant(subject)
            takes = {"bits", *each.options, *(["modulus"] if each.default_modulus else [])}
            chosen.append(({"variant": each.name}, takes))
    particular = given.keys() & {"bits", "modulus", "fixed_secrets", *VARIANT_OPTIONS}
    for name in sorted(particular.difference(*(takes for _, takes in chosen))):
        raise InputError(f"None of these variants has the option {flag(name)}.")
    return [
        {name: value for name, value in given.items() if name not in particular - takes} | what
        for what, takes in chosen
    ]


def _labels(subjects: Sequence[str | Path]) -> list[str]:
    """For rows and folders. Files of one name are numbered."""
    labels: list[str] = []
    for subject in subjects:
        stem = subject.stem if isinstance(subject, Path) else subject
        numbered = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
        labels.append(next(each for each in numbered if each not in labels))
    return labels


def _row(name: str, run: RunResult) -> ComparedVariant:
    (count, attack), bits = run.best_attack or (None, None), run.settings.get("bits")
    assert run.cycles and run.folder
    return ComparedVariant(
        variant=name,
        bits=bits if isinstance(bits, int) else None,
        cycles=run.cycles,
        code_bytes=run.target.code_bytes or 0,
        traces_to_break=count,
        broken_by=attack,
        checks={check: from_plain(to_plain(result), Brief) for check, result in run.checks.items()},
        warnings=run.warnings or (),
        folder=run.folder,
    )


def compare_variants(
    asked: Sequence[str | Path], given: Mapping[str, object], progress: Progress, notify: Notify = log_notice
) -> Comparison:
    """A path, or a name that ends in .toml, is a target file."""
    subjects: list[str | Path] = []
    for each in asked:
        if isinstance(each, Path) or each.lower().endswith(".toml"):
            subjects.append(Path(each))
        else:
            subjects += (part.strip() for part in each.split(","))
    subjects = list(dict.fromkeys(subjects))
    names, files = _labels(subjects), [isinstance(each, Path) for each in subjects]
    if len(names) < 2:
        raise InputError("Name two variants or more, as in: montleak compare hfips-conditional hfips-masked")
    options = Options(given, RUN_OPTIONS)
    out = options.path("out")
    if out:
        folders.refuse_used(out)
        refuse_existing(*(out / name for name in (COMPARISON, _SUMMARY, *names)))
    usual = [*OWN_DEFAULT_CHECKS * any(files), *(*DEFAULT_CHECKS, *_ATTACKS) * (not all(files))]
    shared = {"check": usual, **options.given, "seed": make_bench(options).seed}

    def labelled(name: str) -> Progress:
        return lambda label, total: progress(f"{name}: {label}", total)

    # Every run is set up before the first starts, so that a mistake costs nothing.
    runs = [
        Run(own | {"out": out and out / name}, labelled(name))
        for name, own in zip(names, _options_for(subjects, shared), strict=True)
    ]
    cost = sum((run.cost for run in runs), Cost())
    cost.require_disk(out or folders.RUNS)
    if notice := cost.notice():
        notify(notice)
    folder = folders.claim(out, "compare", RunHeader(variants=names))
    try:
        return _compare(names, runs, folder)
    except CannotWrite as error:
        if any(folder.glob("*/*.h5")):
            raise CannotWrite(
                error.fault, f"{folder} keeps its traces. Try again with another --out."
            ) from error
        (folder / COMPARISON).unlink(missing_ok=True)
        folders.release(*(folder / name for name in names), folder)
        raise CannotWrite(error.fault) from error


def _compare(names: Sequence[str], runs: Sequence[Run], folder: Path) -> Comparison:
    results = []
    for name, run in zip(names, runs, strict=True):
        run.folder = folder / name
        results.append(run.execute())
    first = results[0]
    comparison = Comparison(
        time=first.time,
        simulated=first.simulated,
        profile=first.profile if all(each.profile == first.profile for each in results) else None,
        settings={
            name: value
            for name, value in first.settings.items()
            if name != "variant" and all(each.settings.get(name) == value for each in results)
        },
        checks=list(first.checks),
        variants=[_row(name, each) for name, each in zip(names, results, strict=True)],
        exit_status=worst_status(each.exit_status or 0 for each in results),
        folder=str(folder),
        report=str(compare_runs([folder / name for name in names], folder / COMPARISON)),
    )
    write_over(folder / _SUMMARY, to_json(comparison).encode())
    return comparison
