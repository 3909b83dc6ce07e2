"""`--workers` and `--scheduler`. Dask is imported only for the second."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

from montleak._resources import require_memory
from montleak.capture.bench import Bench
from montleak.checks.base import Setup
from montleak.errors import InputError, SetupError
from montleak.evaluation.options import Options

SCALE_OPTIONS = ("workers", "scheduler")
_WORKER_BYTES = 150_000_000


@dataclass(frozen=True)
class Cluster:
    workers: int
    scheduler: str | None

    @contextmanager
    def running(self, setup: Setup) -> Iterator[None]:
        """Inside this block, the setup's rig splits each campaign among the workers."""
        from montleak.cluster import local, tasks
        from montleak.cluster.split import Split

        link: tasks.Workers
        with ExitStack() as stack:
            if self.scheduler:
                from montleak.cluster import connection

                setup.criteria.progress("waiting for workers", 1)
                wanted = tasks.wanted_versions(hooked=setup.target.blueprint.operation.draw is not None)
                stack.enter_context(connection.quiet_dask())
                link = stack.enter_context(connection.connect(self.scheduler, wanted))
            else:
                threads = max(1, setup.bench.threads // self.workers)
                link = stack.enter_context(local.start(self.workers, threads))
            setup.rig.simulate = lambda campaign: Split(campaign, link)
            yield


def chosen_cluster(options: Options, bench: Bench) -> Cluster | None:
    workers, scheduler = options.optional_integer("workers", 1, 1024), options.text("scheduler")
    if workers is None and scheduler is None:
        return None
    if workers and scheduler is not None:
        raise InputError("Give --workers, which starts workers here, or --scheduler, but not both.")
    if scheduler is not None and not scheduler.strip():
        raise InputError("--scheduler is empty. Write it as tcp://HOST:PORT.")
    flag = "--workers" if workers else "--scheduler"
    if bench.backend != "sim":
        raise InputError(f"The {bench.backend} back end cannot be split: {flag} needs --backend sim.")
    if find_spec(needed := "cloudpickle" if workers else "distributed") is None:
        raise SetupError(
            f"{flag} needs the package {needed}. Install it with: pip install 'montleak[cluster]'"
        )
    if workers:
        require_memory(workers * _WORKER_BYTES, f"A cluster of {workers:,} workers", "Use fewer --workers.")
    return Cluster(workers or 0, scheduler)
