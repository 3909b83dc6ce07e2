"""Two runs of one target: a leak has gone only if the later run looked there and earned its pass."""

import copy
import json
import shutil
from pathlib import Path

import pytest
from reports.pages import words
from support import cli

import montleak
from montleak.evaluation.before_and_after import before_and_after
from montleak.results.runs import RunResult
from montleak.results.serialise import from_plain

TARGET = """sources = ["f.c"]
fields = { key = { bytes = 2, secret = true }, out = { bytes = 2, output = true } }
call = { function = "f", args = ["out", "key"] }
"""
CODE = """#include <stdint.h>
volatile uint8_t table[256];
void f(volatile uint8_t *out, const uint8_t *key) {
%s
}
"""
BRANCH, LOOKUP = "if (key[0] & 1) out[0] = table[3];", "out[1] = table[key[1]];"
OTHER_LOOKUP, CLEAN = "out[0] = table[key[0]];", "out[0] = table[1];\nout[1] = key[0] ^ key[1];"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    (folder / "f.toml").write_text(TARGET)
    versions = {"first": f"{BRANCH}\n{LOOKUP}", "second": f"\n\n{OTHER_LOOKUP}\n{LOOKUP}", "clean": CLEAN}
    for name, body in versions.items():
        (folder / "f.c").write_text(CODE % body)
        options = {"check": "timing,taint", "traces": 200, "seed": 1, "no_store": True}
        montleak.evaluate(target=folder / "f.toml", out=folder / name, **options)
    return folder


def read(folder, name):
    return json.loads((folder / name / "results.json").read_text())


def changes(before, after):
    return before_and_after(from_plain(before, RunResult), from_plain(after, RunResult))


def fates(before, after, check):
    (own,) = (each for each in changes(before, after).checks if each.check == check)
    return {
        (line.after or line.before).code if line.after or line.before else None: line.fate
        for line in own.lines
    }


def test_lines_are_matched_though_they_move(folder):
    first, second, clean = (read(folder, name) for name in ("first", "second", "clean"))
    assert fates(first, second, "timing") == {BRANCH: "gone"}
    assert fates(first, second, "taint") == {
        BRANCH: "not found again",
        LOOKUP: "still there",
        OTHER_LOOKUP: "new",
    }
    assert fates(first, clean, "taint") == {BRANCH: "gone", LOOKUP: "gone"}
    assert fates(clean, first, "taint") == {BRANCH: "new", LOOKUP: "new"}


def run_of(code, out, target=TARGET, **options):
    Path("f.toml").write_text(target)
    Path("f.c").write_text(code)
    return montleak.evaluate(target="f.toml", out=out, no_store=True, **options)


def test_a_leak_has_not_gone_because_its_secret_is_no_longer_marked():
    def run(out, role, offset):
        target = f"""sources = ["f.c"]
        fields.key = {{ bytes = 2, {role} = true }}
        fields.pin = {{ bytes = 1, secret = true }}
        fields.out = {{ bytes = 2, output = true }}
        call = {{ function = "f", args = ["out", "key", "pin"] }}"""
        code = CODE.replace("*key", "*key, const uint8_t *pin") % f"{LOOKUP}\nout[0] = *pin + {offset};"
        return run_of(code, out, target, check="taint", traces=64, seed=1)

    before, after = run("before", "secret", 1), run("after", "input", 2)
    assert after["checks"]["taint"]["verdict"] == "no-leak-detected"
    assert fates(before, after, "taint") == {LOOKUP: "not found again"}
    assert "target file or its hooks have changed" in changes(before, after).checks[0].why_not_gone


def test_a_rare_branch_has_not_gone_because_other_inputs_missed_it():
    rare, options = "if (key[0] != 0x5a) out[0] = table[3];", {"check": "timing", "traces": 100}

    def first(verdict, body):
        runs = (run_of(CODE % body, f"{verdict}{seed}", seed=seed, **options) for seed in range(30))
        return next(run for run in runs if run["checks"]["timing"]["verdict"] == verdict)

    before, lucky = first("leak", rare), first("no-leak-detected", f"{rare}\nout[1] = 1;")
    assert fates(before, lucky, "timing") == {rare: "not found again"}
    assert "other inputs" in changes(before, lucky).checks[0].why_not_gone
    same_inputs = run_of(CODE % CLEAN, "same", seed=before["settings"]["seed"], **options)
    every_input = run_of(CODE % CLEAN, "every", seed=99, check="timing,taint", traces=100)
    assert fates(before, same_inputs, "timing") == fates(before, every_input, "timing") == {rare: "gone"}


def test_the_page(folder):
    cli("report", folder / "first", folder / "second", "--out", "page.html")
    text = words(Path("page.html"))
    assert "f, before and after" in text and "Leaks: 1 gone, 1 not found again, 1 new, 1 still there" in text
    assert f"still there {LOOKUP} address, in f f.c:5 f.c:7" in text and str(folder) not in text
    assert read(folder, "second")["checks"]["timing"]["covers"] in text and "was made last" not in text


@pytest.fixture(scope="module")
def power(tmp_path_factory):
    """A leaking t-test, and a real pass of other firmware in its place."""
    folder, examples = tmp_path_factory.mktemp("power"), Path(__file__).parents[2] / "examples"
    options = {"target": examples / "masked/masked.toml", "check": "tvla", "seed": 1, "no_store": True}
    before = montleak.evaluate(**options, order=2, out=folder / "before")
    after = montleak.evaluate(**options, out=folder / "after")
    for leak in before["checks"]["tvla"]["leaks"]:
        leak["t"] = 20.0
    after["identity"]["firmware_sha256"] = "repaired"
    after["checks"]["tvla"]["order"] = 2
    return before, after


@pytest.mark.parametrize(
    ("where", "change", "reason"),
    [
        ("settings", {}, None),
        ("settings", {"seed": 2}, None),
        ("checks.tvla", {"traces": 5000}, None),
        ("checks.tvla", {"verdict": "not-exercised"}, "reached no verdict"),
        ("checks.tvla", {"verdict": "inconclusive"}, "reached no verdict"),
        ("checks.tvla", {"verdict": "not-applicable"}, "did not make this check"),
        ("checks.tvla", {"evidence": {}}, "kept no evidence"),
        ("checks.tvla", {"traces": 500}, "took 500 traces, against 2,000"),
        ("checks.tvla", {"order": 1}, "only up to order 1"),
        ("checks.tvla", {"alpha": 1e-20}, "stricter --alpha"),
        ("checks.tvla", {"samples_untested": 3}, "only a part"),
        ("checks.tvla.evidence.coverage", {"value": 0.9}, "only a part"),
        ("settings", {"decimate": 4}, "only a part"),
        ("identity", {"device_sha256": "edited"}, "differ in device"),
        ("settings", {"noise": 9.0}, "differ in noise"),
        ("settings", {"preprocess": ["lowpass:0.1"]}, "differ in preprocess"),
        ("identity", {"profile_sha256": "edited"}, "differ in profile"),
        ("identity", {"fixed_secrets": 1}, "fewer fixed secrets"),
        ("target", {"summary": "other, from masked.toml"}, "differ in the call"),
        ("target", {"device": "ATmega2560"}, "differ in device"),
    ],
)
def test_what_a_pass_needs_to_show_that_a_leak_went(power, where, change, reason):
    before, after = copy.deepcopy(power)
    part = after
    for key in where.split("."):
        part = part[key]
    part.update(change)
    (tvla,) = changes(before, after).checks
    assert {line.fate for line in tvla.lines} == {"not found again" if reason else "gone"}
    assert reason in tvla.why_not_gone if reason else tvla.why_not_gone is None
    # The other way round, the same doubt keeps a leak from being called new.
    assert set(fates(after, before, "tvla").values()) == {"first seen" if reason else "new"}


def test_a_leak_near_the_threshold_has_gone_only_after_more_traces(power):
    before, after = copy.deepcopy(power)
    for leak in before["checks"]["tvla"]["leaks"][1:]:
        leak["t"] = before["checks"]["tvla"]["threshold"] + 0.5
    (tvla,) = changes(before, after).checks
    assert {(line.before.t == 20, line.fate) for line in tvla.lines} == {
        (True, "gone"),
        (False, "not found again"),
    }
    assert "by chance" in tvla.why_not_gone
    assert set(fates(after, before, "tvla").values()) == {"new", "first seen"}
    after["checks"]["tvla"]["traces"] *= 4
    assert set(fates(before, after, "tvla").values()) == {"gone"}


def test_a_leak_of_unchanged_firmware_has_not_gone(power):
    before, after = copy.deepcopy(power)
    after["identity"] = before["identity"]
    assert "the same firmware" in changes(before, after).checks[0].why_not_gone


def test_a_leak_beyond_the_end_of_a_list_is_still_there(power):
    before, after = power[0], copy.deepcopy(power[0])
    leaks = from_plain(before, RunResult).checks["tvla"].leaks
    assert len({leak.fingerprint for leak in leaks}) > 1
    tvla = after["checks"]["tvla"]
    tvla |= {"leaks": tvla["leaks"][:1], "fingerprints": [leak.fingerprint for leak in leaks]}
    assert {*fates(before, after, "tvla").values(), *fates(after, before, "tvla").values()} == {"still there"}


def test_other_targets_and_benches_are_told_apart(folder):
    shutil.copytree(folder / "clean", "other")

    def page(**change):
        Path("other/results.json").write_text(json.dumps(read(folder, "clean") | change))
        Path("page.html").unlink(missing_ok=True)
        cli("report", folder / "first", "other", "--out", "page.html")
        return words(Path("page.html"))

    text = page(target={"name": "g", "device": read(folder, "clean")["target"]["device"]})
    assert "These are different targets" in text and "gone" not in text
    text = page(simulated=False, time="2020-01-01T00:00:00+00:00")
    assert (
        "from different benches: they differ in origin" in text and "Leaks: 0 gone, 3 not found again" in text
    )
    assert "was made last" in text
