"""A Dask client that hands out tasks a few at a time, and says plainly what went wrong."""

import logging
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from distributed import Client, KilledWorker, Security, get_worker, rpc
from distributed.client import ClosedClientError
from distributed.utils import LoopRunner

from montleak.cluster import tasks
from montleak.errors import InputError, SetupError

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 30.0
"""How long a cluster may be without workers, at the start or after it has lost them."""
_POLL_SECONDS = 0.25


@contextmanager
def quiet_dask() -> Iterator[None]:
    """Dask logs tracebacks for what it recovers from, and for what becomes one of our errors."""
    loggers = [logging.getLogger(name) for name in ("distributed", "tornado", "asyncio")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="distributed")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _perform(wanted: Mapping[str, str], parcel: bytes, job: bytes, traces: range) -> Any:
    """Every task checks the versions, because a worker may join at any time."""
    if reason := tasks.refusal(f"The worker {get_worker().address}", tasks.versions(), wanted):
        return tasks.Failure(SetupError, reason)
    return tasks.perform(parcel, job, traces)


class Connection:
    def __init__(self, client: Any, wanted: Mapping[str, str]) -> None:
        self._client, self._wanted = client, wanted
        self._address = client.scheduler.address
        self._had_workers = time.monotonic()
        self.slots = 0
        """The workers' threads, when last counted."""

    def _count_slots(self) -> None:
        slots = sum(
            self._client.sync(self._client.scheduler.ncores, callback_timeout=CONNECT_SECONDS).values()
        )
        if slots:
            self.slots, self._had_workers = slots, time.monotonic()
        elif time.monotonic() - self._had_workers > WORKER_SECONDS:
            raise SetupError(
                f"The cluster at {self._address} has had no workers for {WORKER_SECONDS:g} seconds. "
                f"Start some with: dask worker {self._address}"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker:
            raise SetupError(
                "Several workers died on the same traces, perhaps for lack of memory. "
                "Give them more, or use --window or --decimate."
            ) from None
        except (OSError, CancelledError, ClosedClientError):
            raise SetupError(f"Lost the connection to the scheduler at {self._address}.") from None

    def admit(self) -> None:
        """Waits for a worker, and refuses a cluster whose results could differ from this machine's."""
        with self._explained():
            self._count_slots()
            while not self.slots:
                time.sleep(_POLL_SECONDS / 5)
                self._count_slots()
            answers = self._client.run(tasks.versions, on_error="return")
        for address, found in answers.items():
            if isinstance(found, Mapping):
                if reason := tasks.refusal(f"The worker {address}", found, self._wanted):
                    raise SetupError(reason)
            elif not isinstance(found, OSError):  # One that has just died is no worker.
                raise self._lacking(f"The worker {address}", found)
        try:
            self._client.run_on_scheduler(tasks.versions)
        except (ImportError, AttributeError) as error:
            raise self._lacking(f"The scheduler at {self._address}", error) from None

    def _lacking(self, who: str, error: object) -> SetupError:
        return SetupError(
            f"{who} cannot run montleak {self._wanted['montleak']} ({error}). Install the same everywhere."
        )

    def _result(self, future: Any) -> Any:
        while True:
            try:
                return future.result(_POLL_SECONDS)
            except TimeoutError:
                if not future.done():
                    self._count_slots()
                elif future.status != "error":
                    return future.result()
                else:
                    raise
            except (ImportError, AttributeError) as error:
                raise self._lacking("A worker", error) from None

    def perform(self, parcel: bytes, job: bytes, parts: Iterable[range]) -> Iterator[Any]:
        """A result stays on its worker until its turn."""
        parts, name = iter(parts), f"montleak-{uuid.uuid4().hex}"
        pending: deque[Any] = deque()
        with self._explained():
            self._count_slots()
        while True:
            with self._explained():
                for part in islice(parts, max(0, tasks.TASKS_A_SLOT * self.slots - len(pending))):
                    key = (name, part.start, part.stop)
                    pending.append(self._client.submit(_perform, self._wanted, parcel, job, part, key=key))
                if not pending:
                    return
                result = self._result(pending.popleft())
            yield tasks.unwrapped(result)


def _require_scheduler(address: str) -> None:
    """Dask's client would wait for ever on a port that is open and belongs to something else."""

    async def identity() -> Any:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
            return await peer.identity()

    runner = LoopRunner(asynchronous=False)
    runner.start()
    try:
        if runner.run_sync(identity, callback_timeout=CONNECT_SECONDS).get("type") != "Scheduler":
            raise ConnectionError
    finally:
        runner.stop()


@contextmanager
def connect(address: str, wanted: Mapping[str, str]) -> Iterator[Connection]:
    try:
        _require_scheduler(address)
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, MemoryError):  # Another protocol's greeting reads as an enormous length.
        raise SetupError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, or use --workers N."
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot use the scheduler address {address!r}: {error}. Write it as tcp://HOST:PORT."
        ) from None
    try:
        connection = Connection(client, wanted)
        connection.admit()
        yield connection
    finally:
        with suppress(OSError):
            client.close(timeout=2)
