"""Campaigns on local workers, and on real Dask schedulers with worker processes on 127.0.0.1."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import cli

import montleak
from montleak.capture.bench import Bench
from montleak.capture.campaign import Campaign
from montleak.capture.plans import Random
from montleak.capture.sources.simulated import Simulated
from montleak.checks.ttest import forecast, sums
from montleak.errors import FirmwareFault, InputError, SetupError, WrongOutput
from montleak.evaluation import workers as scale
from montleak.evaluation.run import Run
from montleak.results.serialise import to_plain
from montleak.targets.catalogue.build import build_target

distributed = pytest.importorskip("distributed")

from montleak.cluster import connection, local, split, tasks  # noqa: E402

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SMALL = {"variant": "hfips-conditional", "bits": 64, "seed": 7}

SOURCE = """
void mix(unsigned char *out, unsigned char *key, unsigned char *text) {
    for (unsigned char at = 0; at < 2; at++) out[at] = key[at] ^ text[at];
    if (key[0] == 77 && key[1] < 16) { %s }
}
"""
TARGET = """
sources = ["mix.c"]
hooks = "hooks.py"
[fields]
key = { bytes = 2, secret = true }
text = { bytes = 2 }
out = { bytes = 2, output = true }
[call]
function = "mix"
args = ["out", "key", "text"]
"""
HOOKS = """
import functools
from pathlib import Path
import neighbour

FIXED = Path(__file__).with_name("fixed.bin").read_bytes()

@functools.cache
def one(a, b):
    return neighbour.xor(a, b)

def inputs(rng, group):
    return {"key": rng.bytes(2) if group else FIXED}

def reference(fields):
    return bytes(map(one, fields["key"], fields["text"]))
"""


def own_target(rarely="", hooks=HOOKS):
    """`rarely` runs in one trace of 4,096."""
    folder = Path("own")
    folder.mkdir()
    files = {"mix.c": SOURCE % rarely, "mix.toml": TARGET, "hooks.py": hooks, "fixed.bin": "ab"}
    for name, text in {**files, "neighbour.py": "def xor(a, b): return a ^ b"}.items():
        (folder / name).write_text(text)
    return {"target": folder / "mix.toml", "seed": 7}


@contextmanager
def dask_process(folder, *words):
    """With no compiler to be found, in a folder that holds nothing of the user's."""
    command = [sys.executable, "-m", "dask", *words, *LOOPBACK]
    environment = {**os.environ, "PATH": "", "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack, file = folder, stack, folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", str(file))
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = stack.enter_context(distributed.Client(self.address, set_as_default=False))
        self.workers = []

    def start(self, *words):
        return self.stack.enter_context(dask_process(self.folder, *words))

    def staffed(self, count):
        self.workers = [each for each in self.workers if each.poll() is None]
        while len(self.workers) < count:
            self.workers.append(self.start("worker", self.address, "--no-nanny", "--nthreads", "1"))
        self.client.wait_for_workers(count, timeout=120)
        return self.address


def running_cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


cluster = pytest.fixture(running_cluster, scope="module", name="cluster")
# For a test that needs it empty, or kills it.
own_cluster = pytest.fixture(running_cluster, name="own_cluster")


@pytest.fixture
def short_tasks(monkeypatch):
    monkeypatch.setattr(split, "_TASK_TRACES", 512)


def sockets(process):
    """`Process.net_connections` needs psutil 6."""
    return [each for each in psutil.net_connections() if each.pid == process.pid]


def comparable(results):
    return {name: value for name, value in results.items() if name not in ("time", "folder", "seconds")}


def alone(**options):
    return comparable(montleak.evaluate(**options, no_store=True, threads=1))


def on_first_progress(action):
    """Acts once, when the first traces are done."""
    actions = [action]
    return lambda label, total: lambda done: actions and actions.pop()()


@pytest.mark.slow
def test_a_script_without_a_main_guard_gets_the_same_results_from_local_workers():
    options = {**SMALL, "traces": 1500, "order": 2}
    Path("script.py").write_text(f"import montleak\nmontleak.evaluate(**{options}, workers=2, out='run')")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert comparable(json.loads(Path("run/results.json").read_text())) == alone(**options)
    assert not list(Path("run").glob("*.h5"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_local_workers_open_no_port_and_end_with_ctrl_c():
    # A shell's background jobs inherit an ignored SIGINT.
    program = "import signal, montleak.cli as c; signal.signal(2, signal.default_int_handler); c.main()"
    words = "capture run --variant hfips-masked --traces 2000000000 --workers 1 --out run"
    command = [sys.executable, "-c", program, *words.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        try:
            wait_for(Path("run").exists)
            processes = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
            hosts = {link.laddr.ip for each in processes for link in sockets(each)}
            os.killpg(run.pid, signal.SIGINT)
            errors = run.communicate(timeout=60)[1]
        finally:
            run.kill()
    assert (len(processes), hosts) == (2, set())
    *cost, last = errors.splitlines()
    assert run.returncode == 130 and last.startswith("Interrupted.")
    assert all(line.startswith("This will take") for line in cost)
    assert not any(each.is_running() for each in processes)


def local_workers():
    return [each for each in psutil.Process().children() if "montleak.cluster.local" in each.cmdline()]


def test_a_local_worker_that_is_killed_changes_no_result_and_nor_does_a_hook_that_prints(short_tasks):
    hooks = HOOKS.replace("    return bytes(map", "    print('noise', flush=True)\n    return bytes(map")
    options = {**own_target(hooks=hooks), "traces": 6000, "check": ["timing", "tvla"]}
    run = Run({**options, "workers": 2}, on_first_progress(lambda: local_workers()[0].kill()))
    assert comparable(to_plain(run.execute())) == alone(**options)
    assert not local_workers()


def test_local_workers_that_all_die(short_tasks):
    kill = on_first_progress(lambda: [each.kill() for each in local_workers()])
    with pytest.raises(SetupError, match="Every worker has died"):
        Run({**SMALL, "traces": 1_000_000, "check": ["timing"], "workers": 2}, kill).execute()


def test_a_local_worker_reports_a_crash_and_lives_on():
    target = build_target("hfips-masked", bits=64)
    campaign = Campaign("test", target, target.blueprint.operation, Random(), 4, Bench())
    with local.start(1, 1) as pool:
        source = split.Split(campaign, pool)
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            list(source.map(lambda _, traces: 1 // traces.start, [range(2)]))
        assert list(source.map(lambda _, traces: len(traces), [range(3)])) == [3]


@pytest.mark.parametrize("advantage", [0, 4])
def test_a_long_routine_is_swept_here_unless_workers_far_outnumber_the_threads(advantage, monkeypatch):
    for module in sums, forecast:
        monkeypatch.setattr(module, "BLOCK_SAMPLES", 500)
    monkeypatch.setattr(split, "_SWEEP_ADVANTAGE", advantage)
    fed, feed = [], split.Split.feed
    monkeypatch.setattr(split.Split, "feed", lambda *given: fed.append(1) or feed(*given))
    options = {**SMALL, "traces": 300, "check": ["tvla"]}
    assert comparable(montleak.evaluate(**options, workers=1)) == alone(**options)
    assert bool(fed) == (advantage == 0)


def test_a_cluster_without_workers(own_cluster, monkeypatch):
    cluster = own_cluster
    monkeypatch.setattr(connection, "WORKER_SECONDS", 0.1)
    with pytest.raises(SetupError, match=f"no workers.*dask worker {cluster.address}"):
        montleak.evaluate(**SMALL, scheduler=cluster.address)
    assert not Path("runs").exists()


def test_a_worker_that_is_killed_midway_changes_no_result(cluster, short_tasks):
    options = {**SMALL, "traces": 12_000, "check": ["timing", "tvla", "spa"]}
    address, victim = cluster.staffed(2), cluster.workers[0]
    results = to_plain(Run({**options, "scheduler": address}, on_first_progress(victim.kill)).execute())
    assert victim.wait(10) != 0
    assert comparable(results) == alone(**options)


def test_an_attack_through_workers(cluster, monkeypatch):
    monkeypatch.setattr(split, "_TASK_CYCLES", 1 << 20)
    options = {**SMALL, "variant": "exp-conditional", "exponent_bits": 8, "traces": 500}
    options["check"] = ["timing-attack"]
    assert comparable(montleak.evaluate(**options, scheduler=cluster.staffed(1))) == alone(**options)


def test_reads_that_are_split_equal_the_campaigns(cluster, monkeypatch):
    monkeypatch.setattr(split, "_TASK_CYCLES", 1)
    target = build_target("hfips-conditional", bits=64)
    campaign = Campaign("any", target, target.blueprint.operation, Random(), 400, Bench(seed=1))
    here = Simulated(campaign)
    traces, ending = range(3, 390), slice(here.width() - 8, None)
    block, bits = here.read(traces, ending), here.metadata(traces, ["bit"])["bit"]
    with connection.connect(cluster.staffed(1), tasks.versions()) as link:
        source = split.Split(campaign, link)
        assert source.width() == here.width()
        source._here = None  # So that this process cannot answer.
        theirs = source.read(traces, ending)
        assert np.array_equal(source.metadata(traces, ["bit"])["bit"], bits)
    assert np.array_equal(theirs.traces, block.traces) and np.array_equal(theirs.lengths, block.lengths)


def test_workers_need_none_of_the_users_files(cluster):
    options = {**own_target(), "traces": 600, "check": ["control", "timing", "tvla"]}
    expected = alone(**options)
    run = Run({**options, "scheduler": cluster.staffed(1)})
    shutil.rmtree("own")
    assert comparable(to_plain(run.execute())) == expected


@pytest.mark.parametrize(
    ("rarely", "kind"), [("out[0]++;", WrongOutput), ("*(volatile char *)0x9000 = 1;", FirmwareFault)]
)
def test_a_workers_error_is_the_one_that_a_single_process_gives(cluster, short_tasks, rarely, kind):
    options = {**own_target(rarely), "traces": 50_000, "check": ["control"]}
    run = Run({**options, "scheduler": cluster.staffed(1)})
    with pytest.raises(kind) as there:
        run.execute()
    with pytest.raises(kind) as here:
        alone(**options)
    assert str(there.value) == str(here.value)


def test_hooks_that_cannot_travel(cluster):
    hooks = (
        HOOKS.replace("return bytes(", "return LOCK and bytes(") + "import _thread\nLOCK = _thread.RLock()"
    )
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        montleak.evaluate(**own_target(hooks=hooks), scheduler=cluster.staffed(1))


@pytest.mark.parametrize(("name", "midway"), [("montleak", False), ("engine revision", True)])
def test_a_worker_of_another_version_is_refused(cluster, name, midway):
    def pretend(changes):
        tasks.versions.cache_clear()
        tasks.versions().update(changes)

    def change():
        cluster.client.run(pretend, {name: "0"})

    options = {**SMALL, "scheduler": cluster.staffed(1)}
    try:
        with pytest.raises(SetupError, match=f"The worker tcp://127.0.0.1:[0-9]+ has {name} 0, and this"):
            Run(options, on_first_progress(change)).execute() if midway else (
                change(),
                Run(options).execute(),
            )
    finally:
        cluster.client.run(pretend, {})
    assert Path("runs").exists() == midway


def test_a_scheduler_that_dies_midway(own_cluster, short_tasks, monkeypatch):
    cluster = own_cluster
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    options = {**SMALL, "traces": 1_000_000, "check": ["timing"], "scheduler": cluster.staffed(1)}
    cluster.client.close()
    with pytest.raises(SetupError, match="Lost the connection to the scheduler"):
        Run(options, on_first_progress(cluster.scheduler.kill)).execute()


@pytest.mark.parametrize("listening", [False, True])
def test_a_scheduler_that_does_not_answer(listening, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if listening:
            deaf.listen()
        with pytest.raises(SetupError, match="No Dask scheduler answers"):
            montleak.evaluate(**SMALL, scheduler=f"127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--workers", 0], "--workers must be a whole number from 1"),
        (["--workers", 2, "--scheduler", "x"], "not both"),
        (["--workers", 2, "--backend", "simavr"], "The simavr back end cannot be split"),
        (["--scheduler", ""], "--scheduler is empty"),
        (["--workers", 2], "pip install 'montleak[cluster]'"),
    ],
)
def test_what_is_refused_before_anything_starts(words, message, monkeypatch):
    monkeypatch.setattr(scale, "find_spec", lambda name: None)
    assert message in cli("capture", "run", "--variant", "hfips-masked", *words, status=2).stderr


def test_workers_give_the_same_traces_of_an_imperfect_bench(cluster, short_tasks):
    options = {**SMALL, "traces": 600, "check": ["tvla"], "jitter": 1, "gain_drift": 3, "preprocess": "none"}
    shared = montleak.evaluate(**options, scheduler=cluster.staffed(2))
    assert shared["checks"] == alone(**options)["checks"]
