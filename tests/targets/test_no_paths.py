"""What a run writes can be shared: it names no folder of the machine, and still quotes the source."""

import re
import subprocess
from pathlib import Path

import h5py
import own
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli

import montleak
from montleak.targets.avr.architecture import AVR
from montleak.targets.devices import DEVICES
from montleak.targets.firmware.elf import Firmware
from montleak.targets.firmware.elf_writer import FIRST_SECTIONS, Elf
from montleak.targets.firmware.line_table import LineRange
from montleak.targets.firmware.line_table_writer import dwarf_sections
from montleak.targets.firmware.portable import relative_names
from montleak.targets.user.load import load_target

USER = "kerckhoffs"
ABSOLUTE = re.compile(rb"(?<![\w./])/(tmp|usr|build|home|var|opt)/")
BRANCH = "if (*key == {0}) key[1] *= key[2];"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The working folder is a project in this home, and the cache is empty and in it too."""
    home = tmp_path.resolve() / "home" / USER
    for name in ("project", "library", "cache"):
        (home / name).mkdir(parents=True)
    monkeypatch.setenv("MONTLEAK_CACHE", str(home / "cache"))
    monkeypatch.chdir(home / "project")
    return home


def assert_no_paths(results):
    folder = Path(results["folder"])
    page = (folder / "report.html").read_bytes()
    stores = list(folder.rglob("*.h5"))
    assert b'"series"' in page and stores, "the page's figures must be plain text, to be searched"
    contents = [page, (folder / "figures.json").read_bytes(), *(each.read_bytes() for each in stores)]
    for path in stores:
        with h5py.File(path) as store:
            attached = [bytes(each[()]) for each in store["firmware"].values()]
        assert any(each.startswith(b"\x7fELF") for each in attached)
        assert not any(ABSOLUTE.search(each) for each in attached)
        contents += attached
    assert not any(USER.encode() in each for each in contents)


def run(**options):
    return montleak.evaluate(check=["timing", "taint"], traces=40, seed=1, out="run", **options)


def quoted(results):
    return {leak["source"]: leak["code"] for leak in results["checks"]["taint"]["leaks"]}


def test_a_variant_and_its_board_image(home):
    results = run(variant="hfips-conditional", bits=64)
    assert_no_paths(results)
    assert all(source.startswith("hfips-conditional.S:") and code for source, code in quoted(results).items())
    cli("build", "--variant=hfips-conditional", "--bits=64", "--out=board.elf")
    assert not ABSOLUTE.search(Path("board.elf").read_bytes())


def test_a_project_with_files_inside_and_outside_its_folder(home):
    library, head = home / "library", "#include <stdint.h>\n"
    (library / "inline.h").write_text(f"static inline void h(uint8_t *key) {{\n{BRANCH.format(1)}\n}}\n")
    (library / "f.c").write_text(f"{head}void g(uint8_t *key) {{\n{BRANCH.format(2)}\n}}\n")
    Path("plus.cpp").write_text(f'{head}extern "C" void p(uint8_t *key) {{\n{BRANCH.format(3)}\n}}\n')
    (library / "skip.S").write_text(".global s\ns: movw r30, r24\nld r0, Z\nsbrc r0, 0\nlpm\nret\n")
    file = own.body(
        "g(key); p(key); s(key); h(key);",
        "#include <inline.h>\nvoid g(uint8_t *), p(uint8_t *), s(uint8_t *);\n",
        top=f"cflags = ['-I{library}', '-g3', '-DDATA=\"{home}\"']",
    )
    others = f"'{library / 'f.c'}', '{Path('plus.cpp').resolve()}', '../library/skip.S'"
    file.write_text(file.read_text().replace('"f.c"', f'"f.c", {others}'))
    results = run(target=file)
    assert_no_paths(results)
    assert quoted(results) == {
        "inline.h:2": BRANCH.format(1),
        "library/f.c:3": BRANCH.format(2),
        "plus.cpp:3": BRANCH.format(3),
        "skip.S:4": "sbrc r0, 0",
    }
    names = {"f.c", "library/f.c", "plus.cpp", "../library/skip.S", "inline.h", "montleak_harness.c"}
    assert load_target(file).firmware.sources.keys() == names


@pytest.mark.parametrize("flag", ["-gstabs", "-gdwarf-4"])
def test_a_ready_image_that_was_built_in_another_folder(home, flag):
    file = own.body(BRANCH.format(1), "int main(void) { return 0; }\n")
    source = Path("f.c").rename(home / "library" / "f.c")
    command = ["avr-gcc", "-mmcu=atmega328p", "-Os", flag, source, "-o", Path("f.elf").resolve()]
    subprocess.run(command, cwd=home, check=True)
    assert USER.encode() in Path("f.elf").read_bytes()
    file.write_text(file.read_text().replace('sources = ["f.c"]', 'firmware = "f.elf"'))
    results = run(target=file)
    assert_no_paths(results)
    assert quoted(results) == {"f.c:4": BRANCH.format(1)}

    # binutils sees the same code, symbols and lines in the file that was written again.
    firmware = load_target(file).firmware
    Path("again.elf").write_bytes(firmware.elf)
    for tool in (["avr-objdump", "-dr"], ["avr-size"]):
        before, after = (
            subprocess.run([*tool, name], capture_output=True, text=True, check=True)
            for name in ("f.elf", "again.elf")
        )
        assert after.stdout.replace("again.elf", "f.elf") == before.stdout and not after.stderr
    function = firmware.function("f")
    addresses = [hex(function.address + at) for at in range(0, function.size, 2)]
    lines = subprocess.check_output(["avr-addr2line", "-e", "again.elf", *addresses], text=True)
    assert set(lines.split()) == {"f.c:3", "f.c:4"}


def test_files_outside_the_folder_get_short_names_that_differ():
    expected = {
        "x.c": "x.c",
        "/p/src/y.c": "src/y.c",
        "/p2/y.c": "p2/y.c",
        "/h/a/lib/x.c": "a/lib/x.c",
        "/h/b/lib/x.c": "b/lib/x.c",
        "C:/Users/me/z.c": "z.c",
        "/x.c": "3/x.c",
    }
    assert relative_names(expected, Path("/p")) == expected


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(1, 300), st.sampled_from("abé"), st.integers(1, 9000)))
)
def test_a_written_line_table_reads_back(steps):
    lines, end = [], 0
    for gap, size, file, line in steps:
        lines.append(LineRange(end + gap, end := end + gap + size, file, line, "."))
    elf = Elf(AVR.elf_machine, sections=(*FIRST_SECTIONS, *dwarf_sections(lines))).to_bytes()
    assert Firmware(DEVICES["atmega128"], elf, {}).lines == lines
