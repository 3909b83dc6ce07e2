"""Every command that writes, under a limit on file size: the kernel refuses writes as on a full disk."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import cli
from typer.testing import CliRunner

from montleak.cli import app
from montleak.labs import Lab

resource = pytest.importorskip("resource")

SECRET = "--secret=a-long-phrase-for-the-tests"
SMALL = "--bits=64 --traces=200 --seed=1"
COMMANDS = [
    f"capture run --variant=hfips-masked {SMALL} --check=tvla --out=out",
    f"capture run --variant=hfips-masked {SMALL} --check=tvla --no-store --out=out",
    f"capture record --variant=hfips-masked {SMALL} --out=out.h5",
    f"compare hfips-masked hfips-conditional {SMALL} --check=timing --no-store --out=out",
    *(f"build --variant=hfips-masked --bits=64 --out=out.{ending}" for ending in ("elf", "hex", "S")),
    "tvla IN/run/tvla.h5 --out=out",
    "cpa IN/aes.h5 --out=out",
    "import IN/aes.npz --out=out.h5",
    "import IN/packed.npz --out=out.h5",
    "import IN/scope.csv --layout=rows --out=out.h5",
    *(f"export IN/aes.h5 --out=out.{ending}" for ending in ("h5", "npz", "trs", "zip", "cwp")),
    "report IN/run --out=out.html",
    "calibrate IN/random.h5 --out=out.toml",
    "lab start 1 --out=out",
    f"lab handouts IN/roster.csv {SECRET} --lab=1 --out=out",
    f"lab mark IN/roster.csv IN/answers {SECRET} --out=out.csv",
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("inputs"))
        cli(*COMMANDS[0].replace("=out", "=run").split())
        cli(*COMMANDS[2].replace("=out", "=random").split(), "--traces=30", "--window=0:400")
        numbers = np.random.default_rng(1).integers(256, size=(99, 66), dtype=np.uint8)
        np.savez("aes.npz", traces=numbers[:, 16:], plaintext=numbers[:, :16])
        np.savez_compressed("packed.npz", traces=numbers)
        np.savetxt("scope.csv", numbers, "%d", ",")
        cli("import", "aes.npz", "--out=aes.h5")
        Path("roster.csv").write_text("name\nAda\n")
        cli("lab", "handouts", "roster.csv", SECRET, "--lab=1", "--out=answers")
        Lab(next(Path("answers").glob("*/lab-1"))).answer([4] * 32)
    return folder


@contextmanager
def files_limited_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def sizes():
    return {path: path.stat().st_size for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.sweep
def test_a_failed_write_says_so_and_does_not_block_the_next_try(command, inputs):
    words = [word.replace("IN/", f"{inputs}/") for word in command.split()]
    cli(*words)
    whole = sizes()
    # With no room at all, and with too little for the middle and for the largest of the outputs.
    ordered = sorted(whole.values())
    for limit in sorted({0, ordered[len(ordered) // 2] // 2, ordered[-1] * 9 // 10}):
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        with files_limited_to(limit):
            outcome = CliRunner().invoke(app, words, catch_exceptions=False)
        message = outcome.stderr
        assert outcome.exit_code == 2 and message.count("\n") == 1, message
        assert "Error: Cannot" in message and " out" in message and "File too large" in message
        if "--resume" in message:
            assert words[0] == "capture" and all(sizes().values())
            cli(*words, "--resume")
            assert sizes().keys() == whole.keys()
        else:
            assert not list(Path().iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["variants", "variants --json", "report missing --json"])
def test_standard_output_on_a_full_disk(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "montleak", *command.split()],
            stdout=full,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
        )
    assert (done.returncode, done.stderr[:7], done.stderr.count(b"\n")) == (2, b"Error: ", 1), done.stderr
