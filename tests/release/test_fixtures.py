"""What the release left on a user's disk opens whole."""

import gzip
import html
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from release.frozen import (
    FIXTURES,
    assert_same,
    assert_same_traces,
    need_the_same_compiler,
    read_json,
    recorded,
    replay,
)
from release.keys import layout
from support import cli, cli_json

from montleak.labs import Lab

pytestmark = pytest.mark.usefixtures("project")

RUNS = sorted(path.parent.relative_to(FIXTURES).as_posix() for path in FIXTURES.rglob("results.json*"))
STORES = sorted(f"stores/{path.stem}" for path in FIXTURES.glob("stores/*.h5.gz"))
SECRET = "a phrase for the fixtures"
# So that a notebook's practice traces are the same every time.
SEEDED = "import secrets; secrets.randbits = lambda bits: 1\n"


def squeezed(text):
    """Without the blanks and backticks that a page turns into mark-up."""
    return re.sub(r"[\s`]", "", text)


def shown(page):
    return squeezed(
        html.unescape(re.sub(r"<script.*?</script>|<style.*?</style>|<[^>]*>", "", page, flags=re.S))
    )


def verdict_words(name, verdict):
    if name == "control" and verdict in ("leak", "no-leak-detected"):
        return "failed" if verdict == "leak" else "passed"
    return verdict.replace("-", "")


@pytest.mark.parametrize("run", RUNS)
def test_a_rebuilt_report_shows_every_verdict_summary_leak_and_figure(run):
    results, figures = read_json(f"{run}/results.json"), read_json(f"{run}/figures.json")
    cli("report", run)
    page = Path(run, "report.html").read_text(encoding="utf-8")
    text = shown(page)
    # A page names the target file without its folder.
    expected = [results["target"]["name"], re.sub(r"=/\S*/", "=", results.get("command", ""))]
    expected += [*results.get("meaning", ()), *results.get("warnings", ())]
    for name, entry in results["checks"].items():
        assert name + verdict_words(name, entry["verdict"]) in text.lower()
        expected += [entry["question"], entry["summary"]]
        for leak in entry.get("leaks", ()):
            expected += [leak.get(key) for key in ("instruction", "source", "cause", "accepted")]
        for figure in figures["checks"][name]:
            expected += [figure["title"], figure["caption"]]
    assert [each for each in expected if each and squeezed(each) not in text] == []
    assert page.count("data-figure=") >= sum(map(len, figures["checks"].values()))
    assert read_json(f"{run}/results.json") == results


def test_runs_of_every_kind_go_on_one_page():
    cli("report", *RUNS, "--out", "all.html")
    text = shown(Path("all.html").read_text(encoding="utf-8"))
    for run in RUNS:
        results = read_json(f"{run}/results.json")
        expected = [results["target"]["name"], *results["checks"]]
        assert [each for each in expected if squeezed(each) not in text] == []


@pytest.mark.parametrize("store", [each for each in STORES if "external-scope" not in each])
def test_an_export_keeps_all_of_a_store(store):
    cli("export", store, "--out", "copy.h5")
    assert_same_traces(store, "copy.h5")
    assert_same(layout(store), layout("copy.h5"))
    with h5py.File(store) as old, h5py.File("copy.h5") as new:
        for name in {"firmware/sources", "firmware/call", "profile"} & {*layout(store)["paths"]}:
            assert new[name][()].tobytes() == old[name][()].tobytes()


def test_an_oscilloscopes_traces_join_the_recorded_inputs():
    samples = np.arange(40, dtype=np.int16).reshape(4, 10)
    np.save("shots.npy", samples)
    cli("import", "shots.npy", "--inputs", "stores/external-scope.h5", "--out", "joined.h5")
    with h5py.File("stores/external-scope.h5") as inputs, h5py.File("joined.h5") as joined:
        np.testing.assert_array_equal(joined["traces"], samples)
        for name in ("a", "b", "result"):
            np.testing.assert_array_equal(joined["metadata"][name], inputs["metadata"][name])


def test_an_interrupted_store_gives_only_its_committed_traces():
    assert cli_json("export", "interrupted/variant.h5", "--out", "part.npz")["traces"] == 50
    with h5py.File("stores/variant.h5") as whole, np.load("part.npz") as part:
        np.testing.assert_array_equal(part["traces"], whole["traces"][:50])


def test_an_interrupted_store_resumes():
    need_the_same_compiler()
    entry = recorded("simulated", "stores/variant.h5")
    replay(entry | {"command": entry["command"].replace("stores/", "interrupted/") + " --resume"})
    assert_same_traces("stores/variant.h5", "interrupted/variant.h5")


@pytest.mark.parametrize("run", ["variant", "mix"])
def test_an_interrupted_run_resumes(run):
    need_the_same_compiler()
    results = cli_json("capture", "run", "--resume", "--out", f"interrupted/{run}")
    # The release had one fixed secret, which the command that repeats its run must now say.
    results["command"] = results["command"].replace(" --fixed-secrets=1", "")
    assert_same(read_json(f"runs/{run}/results.json") | {"folder": f"interrupted/{run}"}, results)
    assert_same_traces(f"runs/{run}/tvla.h5", f"interrupted/{run}/tvla.h5")


def test_a_lone_students_answer_keeps_its_mark():
    assert "100 of 100" in cli("lab", "check", 1).stdout
    Lab("lab-1").answer([8] * 32)
    assert "Lab 1: 0 of 100" in cli("lab", "check", 1, status=1).stdout


def test_a_notebook_that_was_handed_out_still_runs(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    next(Path("lab-1").glob("answer-*.json")).unlink()
    cells = read_json("lab-1/lab-1.ipynb")["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    subprocess.run([sys.executable, "-c", SEEDED + code], cwd="lab-1", check=True, capture_output=True)
    assert "100 of 100" in cli("lab", "check", 1).stdout


def test_a_classs_answers_keep_their_marks(monkeypatch):
    monkeypatch.setenv("MONTLEAK_COURSE_SECRET", SECRET)
    cli("lab", "mark", "given/roster.csv", "answers", "--out", "again.csv")
    again, marks = (Path(name).read_text(encoding="utf-8-sig") for name in ("again.csv", "marks.csv"))
    assert again == marks and ",800," in marks


def test_a_classs_handouts_open_and_later_ones_have_other_secrets():
    (folder,) = Path("class").glob("Student-*")
    assert "right form" in cli("lab", "check", 1, "--folder", folder / "lab-1").stdout
    assert "100 of 100" in cli("lab", "check", 8, "--folder", folder / "lab-8").stdout
    cli("lab", "handouts", "given/roster.csv", "--lab", 1, "--lab", 8, "--secret", SECRET, "--out", "again")
    for lab in ("lab-8", "lab-1"):
        old, new = Lab(folder / lab), Lab(Path("again", folder.name, lab))
        assert old.handout["student"] != new.handout["student"]
    assert np.abs(new.challenge()["power"].mean(axis=0) - old.challenge()["power"].mean(axis=0)).max() > 20


def test_no_fixture_names_the_machine_that_wrote_it():
    paths = re.compile(rb"/(?:home|Users|root|tmp|var|work|opt)/[\w.-]+")
    for path in FIXTURES.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            assert set(paths.findall(data)) <= {b"/home/user"}, path
