"""Bad input gets one short message that names the file and the fault, exit status 2, and leaves nothing."""

import csv
import io
import json
import os
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import own
import pytest
from stores import imported, store_of
from support import cli, cli_json

import montleak
from montleak.errors import InputError
from montleak.labs import Lab
from montleak.labs.roster import read_roster

SECRET = ("--secret", "a long phrase for the tests")
SMALL = ("--variant=hfips-masked", "--bits=64", "--traces=20")
RUN = ("capture", "run", *SMALL, "--check=tvla")
NINES, DEEP = "9" * 5000, "[" * 100_000 + "]" * 100_000
BAD_JSON = {
    "deep": (DEEP, "nested more than 32"),
    "deeper than the limit": (
        '{"format_version": 1, "a": ' + "[" * 40 + "]" * 40 + "}",
        "nested more than 32",
    ),
    "huge number": (f'{{"format_version": 1, "a": {NINES}}}', "more than 4,000 digits"),
    "cut": ('{"format_version": 1', "is damaged"),
}
bad_json = pytest.mark.parametrize(("text", "fault"), BAD_JSON.values(), ids=BAD_JSON)


def refused(words, *parts):
    before = set(Path().rglob("*"))
    message = cli(*words, status=2).stderr
    assert all(part in message for part in parts) and len(message) < 600, message[:900]
    assert set(Path().rglob("*")) == before


BAD_TOML = {
    "arrays": ("a = " + "[" * 5000 + "]" * 5000, "nested more than 32"),
    "arrays that parse": ("a = " + "[" * 200 + "]" * 200, "nested more than 32"),
    "inline tables": ("a = " + "{a = " * 5000 + "1" + "}" * 5000, "nested more than 32"),
    "dotted key": ("a." * 100_000 + "a = 1", "nested more than 32"),
    "quoted heading": ("[" + '"#" . ' * 100_000 + "a]", "nested more than 32"),
    "decimal": (f"a = {NINES}", "more than 4,000 digits"),
    "hex": (f"[fields]\nkey = {{ bytes = 0x{NINES} }}", "more than 4,000 digits"),
    "large": ("# padding\n" * 110_000, "limit of 1 MB"),
}


@pytest.mark.parametrize(("text", "fault"), BAD_TOML.values(), ids=BAD_TOML)
def test_toml(text, fault):
    Path("bad.toml").write_text(text)
    refused(("capture", "run", "--target=bad.toml"), "bad.toml", fault)
    refused((*RUN, "--profile=bad.toml"), "bad.toml", fault)
    refused((*RUN, "--backend=dry-run", "--bench=bad.toml"), "bad.toml", fault)


def test_dots_in_comments_and_strings_are_no_nesting():
    dots = "a." * 99
    file = own.body("out[0] = key[0];", top=f'# {dots}\ncflags = ["-DA={dots}"]')
    assert own.check(file, "timing", traces=9)["verdict"] != "leak"


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/zero")
def test_a_file_that_never_ends():
    refused((*RUN, "--profile=/dev/zero"), "/dev/zero")
    refused(("capture", "run", "--target=/dev/zero"), "/dev/zero", "limit")
    refused(("lab", "handouts", "/dev/zero", *SECRET, "--out=out"), "/dev/zero", "limit of 4 MB")


@bad_json
def test_json_of_a_run(text, fault):
    Path("run").mkdir()
    for name in ("settings", "results", "figures"):
        Path(f"run/{name}.json").write_text(text)
    refused(("report", "run"), "results.json", fault)
    refused(("capture", "run", "--resume", "--out=run"), "settings.json", fault)


def test_json_with_more_values_than_fit_memory():
    Path("results.json").write_text("[" + "[]," * 2_100_000 + "[]]")
    refused(("report", "."), "results.json", "more than 4,000,000 values")


@bad_json
def test_json_inside_a_store_or_an_export(text, fault):
    for part in ("firmware/sources", "firmware/call", "given", "scope_settings"):
        Path("a.h5").unlink(missing_ok=True)
        cli("capture", "record", *SMALL, "--plan=fixed-vs-random", "--out=a.h5")
        with h5py.File("a.h5", "r+") as file:
            if part in file:
                del file[part]
                file[part] = np.frombuffer(text.encode(), np.uint8)
            else:
                file.attrs[part] = text
        refused(("tvla", "a.h5", "--window=final_subtraction"), "a.h5", part, fault)
    np.savez("a.npz", traces=np.ones((2, 3)), montleak=text.encode())
    refused(("import", "a.npz", "--out=b.h5"), "a.npz", fault)


@pytest.mark.parametrize("digits", [25, 400, 4200, 5000])
@pytest.mark.parametrize(
    "flag",
    [
        *("--traces=N", "--seed=N", "--bits=N", "--bits=-N", "--noise=N", "--decimate=N", "--max-cycles=N"),
        *("--order=N", "--trials=N", "--workers=N", "--threads=N", "--samples-per-cycle=N", "--cache=N"),
        *("--modulus=N", "--modulus=-N", "--modulus=0xN", "--window=N:", "--window=final_subtraction:N"),
    ],
)
def test_a_huge_number_in_a_flag(flag, digits):
    before = set(Path().iterdir())
    cli(*RUN, flag.replace("N", "9" * digits), status=2)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("name", ["traces", "seed", "noise", "alpha", "modulus", "bits", "cache", "window"])
def test_a_huge_number_from_python(name):
    for number in (10**400 + 1, -(10**5000)):
        with pytest.raises(InputError):
            montleak.evaluate(**{"variant": "hfips-masked", "bits": 64, name: number})


def claiming(rows, width=10, written=(), **attributes):
    """A small store whose datasets have `rows` rows, of which only those named are written."""
    with h5py.File("a.h5", "w") as file:
        file.attrs.update({"format_version": 1, "rows_committed": rows, **attributes})
        file.create_dataset("traces", (rows, width), np.int16, chunks=(8, 10))
        file.create_dataset("metadata/group", (rows,), np.uint8, chunks=(8,))
        file.create_dataset("metadata/length", (rows,), np.int64, chunks=(8,))
        for name in written:
            file[name][...] = np.arange(rows) % 2 if "group" in name else 10


@pytest.mark.parametrize(
    ("store", "fault"),
    [
        ({"rows": 10**12}, "not all were written to /metadata/group"),
        ({"rows": 99, "written": ["metadata/group", "metadata/length"]}, "not all were written to /traces"),
        ({"rows": 9, "width": 10**12, "written": ["metadata/group", "metadata/length"]}, "/traces claims"),
        *(
            ({"rows": 9, "written": ["traces", "metadata/group", "metadata/length"], name: value}, name)
            for name, value in [("samples_per_cycle", 1e300), ("adc_bits", 2**62), ("offset", "x")]
        ),
    ],
)
def test_a_store_that_claims_more_than_it_holds(store, fault):
    claiming(**store)
    for words in (("tvla",), ("cpa",), ("export", "--out=b.npz"), ("import", "--out=b.h5")):
        refused((*words, "a.h5"), "a.h5", fault)
    refused(("capture", "record", *SMALL, "--resume", "--out=a.h5"), "a.h5", fault)


def test_an_attachment_or_a_foreign_dataset_that_claims_more_than_the_file_holds():
    with h5py.File(path := store_of(np.ones((4, 5))), "r+") as file:
        file.create_dataset("profile", (10**10,), np.uint8, chunks=(9,))
    refused(("tvla", path), "/profile", str(path), "limit of 64 MB")
    with h5py.File("b.h5", "w") as file:
        file.create_dataset("traces", (10**6, 1000), np.int16, chunks=(8, 10))
    refused(("import", "b.h5", "--out=c.h5"), "b.h5", "/traces claims 2,000,000,000 bytes")
    with h5py.File("b.h5", "r+") as file:
        file["real"] = np.ones((3, 4))
    assert imported("b.h5", "--select=real").traces.shape == (3, 4)


@pytest.mark.parametrize(("name", "value"), [("a", 1.5), ("length", b"x")])
def test_a_field_of_the_wrong_form(name, value):
    cli("capture", "record", *SMALL, "--plan=fixed-vs-random", "--out=a.h5")
    with h5py.File("a.h5", "r+") as file:
        del file["metadata"][name]
        file["metadata"][name] = np.full(20, value)
    refused(("tvla", "a.h5", "--window=final_subtraction"), "a.h5 is damaged", name)


def test_unwritten_padding_is_no_damage():
    np.save("a.npy", np.ones((1, 9000), np.int16))
    np.save("b.npy", np.ones((200, 5), np.int16))
    path = imported("a.npy", "b.npy").path
    cli("export", path, "--out=whole.npz")
    with montleak.open_traces(path) as traces:
        assert traces[:].sum() == 9000 + 200 * 5


def workbook(change=lambda sheet: None, edit=lambda xml: xml, part="xl/worksheets/sheet1.xml"):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["name", "id"], ["Ada", 1]):
        book.active.append(row)
    change(book.active)
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile("roster.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name == part else old.read(name))
    return Path("roster.xlsx")


def extra(xml):
    return lambda sheet: sheet.replace(b"</sheetData>", xml + b"</sheetData>")


@pytest.mark.parametrize(
    ("how", "fault"),
    [
        ({"edit": lambda xml: xml[: len(xml) // 2]}, "is damaged"),
        ({"edit": lambda xml: xml[: len(xml) // 2], "part": "xl/workbook.xml"}, "is damaged"),
        ({"change": lambda sheet: sheet.cell(1 << 20, 26, "x")}, "'x' in row 1,048,576"),
        ({"edit": extra(b'<row r="99999999999"><c><v>1</v></c></row>')}, "spans more than"),
        ({"edit": extra(b'<row><c r="XFD1"/></row>' * 2000)}, "spans more than"),
        ({"edit": extra(b"<row>" + b"<c/>" * 2_000_000 + b"</row>")}, "2,000,000 XML tags"),
        ({"change": lambda sheet: sheet.parent.create_sheet("Notes", 0)}, "opens at the sheet 'Notes'"),
        ({"edit": extra(b" " * 17_000_000)}, "once unpacked, is larger than the limit of 16 MB"),
    ],
)
def test_a_damaged_or_sparse_workbook(how, fault):
    refused(("lab", "handouts", workbook(**how), *SECRET, "--lab=2", "--out=out"), "roster.xlsx", fault)


def test_a_cut_workbook_and_a_sparse_csv_file():
    Path("cut.xlsx").write_bytes(workbook().read_bytes()[:2000])
    refused(("lab", "handouts", "cut.xlsx", *SECRET, "--out=out"), "cut.xlsx", "cut short")
    Path("roster.csv").write_text("name\nAda" + "\n" * 60_000 + ",x")
    refused(("lab", "handouts", "roster.csv", *SECRET, "--out=out"), "roster.csv", "row 60,002")


def test_formatting_and_wrong_dimensions_do_not_change_a_roster():
    merged = b'</sheetData><mergeCells><mergeCell ref="C3:XFD1048576"/></mergeCells>'
    for edit in (
        extra(b'<row r="1048576"><c r="Z1048576" s="0"/></row>'),
        lambda xml: xml.replace(b"A1:B2", b"A1:A1"),
        lambda xml: xml.replace(b"</sheetData>", merged),
    ):
        assert [(each.name, each.label) for each in read_roster(workbook(edit=edit))] == [("Ada", "1")]


def test_a_damaged_handout():
    cli("lab", "start", 1)
    Lab("lab-1").answer([4] * 32)
    handout = json.loads(Path("lab-1/handout.json").read_text())
    for name, text in [
        (".key", "not hex"),
        ("handout.json", DEEP),
        *(("handout.json", json.dumps(handout | {key: None})) for key in ("lab", "student", "backend")),
        (next(Path("lab-1").glob("answer*")).name, BAD_JSON["huge number"][0]),
    ]:
        path = Path("lab-1", name)
        sound = path.read_bytes()
        path.write_text(text)
        refused(("lab", "check", 1), name)
        path.write_bytes(sound)
    Path("lab-1/challenge.npz").write_bytes(Path("lab-1/challenge.npz").read_bytes()[:999])
    with pytest.raises(InputError, match=r"challenge\.npz is damaged"):
        Lab("lab-1").challenge()


ODD = os.fsdecode(b"caf\xe9") if sys.platform == "linux" else ""
odd_names = pytest.mark.skipif(not ODD, reason="other systems refuse such names")


@odd_names
def test_marks_are_whole_with_an_undecodable_name_escaped():
    Path("roster.csv").write_text("name\nAda\nBob\n")
    cli("lab", "handouts", "roster.csv", *SECRET, "--lab=1", "--out=out")
    (folder,) = Path("out").glob("Ada*/*")
    Path("answers").mkdir()
    for name, weight in (("plain", 1), (ODD, 2)):
        Lab(folder).answer([weight] * 32)
        next(folder.glob("answer-*")).rename(f"answers/{name}.json")
    Path(f"answers/{ODD}2.json").write_text(DEEP[:9999])
    assert (
        r"Left out caf\xe92.json"
        in cli("lab", "mark", "roster.csv", "answers", *SECRET, "--out=m.csv").stderr
    )
    ada, bob = csv.DictReader(Path("m.csv").read_text("utf-8-sig").splitlines())
    assert r"Marked caf\xe9.json, the latest" in ada["notes"] and bob["name"] == "Bob"


@odd_names
def test_undecodable_names_pass_through_every_command():
    Path(ODD).mkdir()
    os.chdir(ODD)
    target = own.body("out[0] = key[0] ^ text[0];").rename(f"{ODD}.toml")
    profile = Path(f"{ODD}-profile.toml")
    profile.write_text((own.EXAMPLES.parent / "leakage_models/profiles/cw303.toml").read_text())
    flags = (f"--target={target}", f"--profile={profile}", "--traces=200")
    assert r"caf\xe9" in cli("capture", "run", *flags, f"--out={ODD}").stdout
    assert "caf\ufffd" in Path(ODD, "report.html").read_text()
    assert cli_json("capture", "run", "--resume", f"--out={ODD}")["folder"] == ODD
    cli("compare", target, "hfips-masked", "--traces=20", "--check=timing")
    cli("report", ODD)
    cli("tvla", f"{ODD}/tvla.h5", f"--out={ODD}-tvla")
    cli("report", ODD, f"{ODD}-tvla")
    cli("build", f"--target={target}", f"--out={ODD}.hex")
    cli("capture", "record", *SMALL, "--traces=30", "--window=0:400", f"--out={ODD}.h5")
    cli("calibrate", f"{ODD}.h5", "--out=fitted.toml")
    cli(*RUN, "--profile=fitted.toml")
    with h5py.File(f"{ODD}.h5") as file:
        traces = file["traces"][()]
    refused(("export", f"{ODD}.h5", f"--out={ODD}.zip"), r"caf\xe9", "plainer name")
    for ending in (".trs", ".npz"):
        cli("export", f"{ODD}.h5", f"--out={ODD}{ending}")
        assert np.array_equal(imported(ODD + ending).traces, traces)
    np.save(f"{ODD}.npy", np.arange(30))
    assert "x" in imported(f"{ODD}.npz", f"--field=x={ODD}.npy").fields
    refused(("tvla", f"{ODD}-missing.h5"), r"caf\xe9-missing.h5")


@pytest.mark.parametrize(
    "words",
    [
        ("capture", "record", "--traces=9", "--out=a.h5"),
        ("cycles",),
        ("build", "--out=a.elf"),
    ],
)
def test_a_second_target_or_variant_is_not_dropped(words):
    refused(
        (*words, "--target=a.toml", "--target=b.toml"), "--target is given more than once (a.toml, b.toml)"
    )
    refused((*words, "--variant=a", "--variant=b"), "--variant is given more than once")


def test_other_repeats_keep_working():
    found = cli_json(*RUN, "--variant=hfips-masked", "--traces=30")
    assert (found["settings"]["variant"], found["settings"]["traces"]) == ("hfips-masked", 30)
    assert "more than once" in cli_json(*RUN, "--variant=hfips-conditional", status=2)["error"]
