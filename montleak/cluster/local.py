"""Workers on this machine: processes that run this module, and take tasks through a pipe.

Dask takes seconds to start, and `multiprocessing` would run a user's script again in each worker.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any

from montleak.cluster import tasks
from montleak.errors import SetupError

Process = subprocess.Popen[bytes]


class Pool:
    """Each task is handed out by a thread, which waits for an idle worker and then for its answer."""

    def __init__(self, processes: list[Process], threads: ThreadPoolExecutor) -> None:
        self.slots, self._processes, self._threads = len(processes), processes, threads
        self._idle: SimpleQueue[Process] = SimpleQueue()
        for process in processes:
            self._idle.put(process)

    def _ask(self, parcel: bytes, job: bytes, traces: range) -> Any:
        while any(process.poll() is None for process in self._processes):
            process = self._idle.get()
            assert process.stdin and process.stdout
            try:
                pickle.dump((parcel, job, traces), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                process.kill()
                process.wait()
            else:
                self._idle.put(process)
                return answer
        self._idle.put(self._processes[0])  # This wakes a thread that waits, to find that it is dead too.
        raise SetupError(
            "Every worker has died, perhaps for lack of memory. Use fewer --workers, or a --window."
        )

    def perform(self, parcel: bytes, job: bytes, parts: Iterable[range]) -> Iterator[Any]:
        parts, pending = iter(parts), deque[Future[Any]]()
        try:
            while True:
                more = islice(parts, tasks.TASKS_A_SLOT * self.slots - len(pending))
                pending.extend(self._threads.submit(self._ask, parcel, job, part) for part in more)
                if not pending:
                    return
                yield tasks.unwrapped(pending.popleft().result())
        finally:
            for future in pending:
                future.cancel()


def _close(process: Process) -> None:
    with suppress(OSError), process:  # A task may be left in the pipe's buffer.
        pass


@contextmanager
def start(workers: int, threads: int) -> Iterator[Pool]:
    """`threads` is for each worker.

    The workers have a session of their own, so that Ctrl-C reaches only this process, which then ends them.
    """
    with ExitStack() as pipes, ThreadPoolExecutor(workers) as handlers, ExitStack() as running:
        processes = []
        for _ in range(workers):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(threads)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            pipes.callback(_close, process)
            running.callback(process.kill)
            processes.append(process)
        yield Pool(processes, handlers)


def _serve(threads: int) -> None:
    """Until a pipe closes, which it does however the run ends."""
    with (
        suppress(EOFError, BrokenPipeError),
        open(os.dup(0), "rb") as asked,
        open(os.dup(1), "wb") as answers,
    ):
        for stream in 0, 1:  # So that a hook which prints does not write into the answers.
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        while True:
            parcel, job, traces = pickle.load(asked)
            try:
                answer = tasks.perform(parcel, job, traces, threads)
            except Exception:
                answer = tasks.Failure(RuntimeError, f"In a worker:\n{traceback.format_exc()}")
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
