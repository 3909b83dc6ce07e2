"""What travels to a worker, and what runs there."""

import dataclasses
import functools
import io
import pickle
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import Any, Protocol

import cloudpickle

from montleak import _engine
from montleak.capture.campaign import Campaign
from montleak.capture.sources.simulated import Simulated
from montleak.errors import InputError, MontleakError, SetupError

_CACHED_FUNCTION = type(functools.cache(len))
_OPENING = threading.Lock()

TASKS_A_SLOT = 3
"""Enough that no worker waits for the client. It bounds the results that wait for their turn."""


class Workers(Protocol):
    slots: int
    """How many tasks can run at once."""

    def perform(self, parcel: bytes, job: bytes, parts: Iterable[range]) -> Iterator[Any]:
        """The result of `job` on each part of the campaign in `parcel`, in order.

        A task carries all that it needs, so a dead worker's tasks can go to any other.
        """


@functools.cache
def versions() -> dict[str, str]:
    """What decides whether a process gives the same results as this one."""
    return {
        "montleak": version("montleak"),
        "engine revision": str(_engine.SIMULATOR_REVISION),
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "numpy": version("numpy"),
    }


def wanted_versions(*, hooked: bool) -> dict[str, str]:
    """numpy counts only where a hook draws the inputs, because its random streams may change."""
    return {name: value for name, value in versions().items() if hooked or name != "numpy"}


def refusal(who: str, found: Mapping[str, str], wanted: Mapping[str, str]) -> str | None:
    for name, ours in wanted.items():
        if found.get(name) != ours:
            return (
                f"{who} has {name} {found.get(name)}, and this machine has {ours}, so its results "
                "could differ. Install the same everywhere."
            )
    return None


def _cached(function: Callable[..., Any], settings: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # A function under `functools.cache` would go by its name, which a worker cannot find in a hook.
        if isinstance(value, _CACHED_FUNCTION) and value.__module__ not in sys.modules:
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def pack(campaign: Campaign) -> bytes:
    """All that a worker needs: the built firmware, the profile, and hooks as they stand in memory."""
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(dataclasses.replace(campaign))  # A copy has nothing cached.
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise InputError(
            f"The hooks of {campaign.target.name} hold something that cannot be sent to a worker ({error}). "
            "Make it inside the hook that uses it, or run without workers."
        ) from None
    return zlib.compress(packed.getvalue(), 1)


@functools.lru_cache(maxsize=2)
def _unpack(parcel: bytes, threads: int) -> Simulated:
    campaign: Campaign = pickle.loads(zlib.decompress(parcel))
    bench = dataclasses.replace(campaign.bench, threads=threads)
    return Simulated(dataclasses.replace(campaign, bench=bench))


@dataclasses.dataclass(frozen=True)
class Failure:
    """Mostly a user's mistake. It is returned, not raised, so that no worker logs it as a crash."""

    kind: type[Exception]
    message: str


def perform(parcel: bytes, job: bytes, traces: range, threads: int = 1) -> Any:
    """One task. Its answer goes through `unwrapped`."""
    try:
        with _OPENING:
            try:
                source = _unpack(parcel, threads)
            except ImportError as error:
                raise SetupError(f"A worker lacks a package that the hooks import: {error}.") from None
        return pickle.loads(job)(source, traces)
    except MontleakError as error:
        return Failure(type(error), str(error))


def unwrapped(answer: Any) -> Any:
    if isinstance(answer, Failure):
        raise answer.kind(answer.message)
    return answer
