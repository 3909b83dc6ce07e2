"""The commands that wrote the fixtures give the same files and answers today."""

import copy
from pathlib import Path

import pytest
from release.frozen import (
    RECORD,
    assert_keys_kept,
    assert_same,
    assert_same_traces,
    differences,
    here,
    need_the_same_compiler,
    recorded,
    replay,
)
from release.keys import documents, printed_kind

pytestmark = pytest.mark.usefixtures("project")

# A figure's points and a fitted profile's weights are rounded, so their last digit may turn.
TOLERANCES = {"figures.json": 1e-3, "calibrate --json": 1e-2}


# The release's `spa` understated: its bound was Hoeffding's, and it chose samples by a fixed |t|. So the
# bound and the threshold are tighter now, and the classifier reads other samples and gives other scores.
SPA_CORRECTED = {"accuracy_bound", "min_accuracy", "points", "accuracy_before"}


def without_corrected_spa(old):
    """`accuracy`, the verdict and the blame are still compared."""
    checks = old.get("checks") if isinstance(old, dict) else None
    spa = checks.get("spa") if isinstance(checks, dict) else None
    if isinstance(spa, dict) and "class_counts" in spa:
        spa = {key: value for key, value in spa.items() if key not in SPA_CORRECTED}
    elif isinstance(spa, list) and [each["kind"] for each in spa] == ["scores"]:
        spa = [{**spa[0], "series": [{"name": each["name"]} for each in spa[0]["series"]]}]
    else:
        return old
    return {**old, "checks": {**checks, "spa": spa}}


def with_pairs_blamed_earlier(kind, old):
    """The release's `bivariate` blamed what ran at a pair's samples, a cycle after their cause."""
    old = copy.deepcopy(old)
    checks = old.get("checks") if isinstance(old, dict) else None
    if not (isinstance(checks, dict) and "bivariate" in checks):
        return old
    if kind == "figures.json":
        del old["maps"]["bivariate"]["listing"], old["maps"]["bivariate"]["peaks"]["addresses"]
        return old
    for leak in checks["bivariate"]["leaks"]:
        for place, instruction in (leak, "st X+, r22"), (leak["partner"], "ld r22, X"):
            place.update(cycle=place["cycle"] - 1, instruction=instruction)
            for key in {"address", "source", "code"} & place.keys():
                del place[key]
    return old


def without_guessing_entropy(kind, new):
    """`montleak cpa` draws one figure more than the release did."""
    if kind != "figures.json" or "cpa" not in new["checks"]:
        return new
    figures = [each for each in new["checks"]["cpa"] if each["kind"] != "rank"]
    return {**new, "checks": {**new["checks"], "cpa": figures}}


def assert_repeats(kind, old, new):
    assert_keys_kept(kind, old, new)
    new = without_guessing_entropy(kind, new)
    old = with_pairs_blamed_earlier(kind, old)
    assert_same(without_corrected_spa(old), new, TOLERANCES.get(kind, 1e-6))


def with_the_releases_rows(old, new):
    """The `fast` method may only get quicker and smaller, and later figures come after the release's."""
    fast = []
    for was, row in zip(old["fast"], new["fast"], strict=True):
        costs = {key: was[key] for key in ("atmega128_cycles", "xmega_cycles", "code_bytes")}
        assert all(row[key] <= cost for key, cost in costs.items())
        fast.append({**row, **costs, "saving_percent": was["saving_percent"]})
    return {**new, "fast": fast, "published": new["published"][: len(old["published"])]}


def assert_prints_the_same(entry):
    kind = "error --json" if "error" in entry["printed"] else printed_kind(entry["command"])
    printed = replay(entry)
    if entry["command"] == "cycles --table":
        printed = with_the_releases_rows(entry["printed"], printed)
    assert_repeats(kind, entry["printed"], printed)


def assert_writes_the_same(entry, out):
    released = Path(out).rename(Path(out).with_name(f"released-{Path(out).name}"))
    assert_prints_the_same(entry)
    written = {path.relative_to(out): content for _, path, content in documents(Path(out))}
    for kind, path, content in documents(released):
        name = path.relative_to(released)
        if kind == "store" and out in RECORD["simulated"]:
            # A new store names these two files without their folders.
            for key in {"target", "profile"} & content["attributes"].keys():
                content["attributes"][key] = Path(content["attributes"][key]).name
        assert_repeats(kind, content, here(written[name]))
        if kind == "store":
            assert_same_traces(path, out / name)


@pytest.mark.parametrize("out", RECORD["simulated"])
def test_a_seed_gives_the_same_files(out):
    need_the_same_compiler()
    assert_writes_the_same(recorded("simulated", out), out)


@pytest.mark.parametrize("out", RECORD["derived"])
def test_the_releases_files_give_the_same_files(out):
    assert_writes_the_same(recorded("derived", out), out)


@pytest.mark.parametrize("name", RECORD["queries"])
def test_a_command_gives_the_same_answer(name):
    entry = recorded("queries", name)
    if entry["command"].startswith(("capture", "cycles")):
        need_the_same_compiler()
    if name == "tvla of two files":
        # Both files hold the same mixture of inputs, so the release's pass had tested nothing.
        entry["printed"]["verdict"] = "not-exercised"
    assert_prints_the_same(entry)


@pytest.mark.parametrize(
    ("new", "count"),
    [
        ({"t": 4.5 + 1e-9, "leaks": [{"sample": 3, "added": 1}], "seconds": 9}, 0),
        ({"t": 4.501, "leaks": [{"sample": 3}], "seconds": 1}, 1),
        ({"t": 4.5, "leaks": [{"sample": 4}], "seconds": 1}, 1),
        ({"t": None, "leaks": [], "seconds": 1}, 2),
        ({"t": 4.5, "leaks": [{}]}, 2),
    ],
)
def test_the_comparison_sees_changes_and_allows_additions(new, count):
    assert len(list(differences({"t": 4.5, "leaks": [{"sample": 3}], "seconds": 1}, new))) == count
