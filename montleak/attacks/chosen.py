"""Chosen inputs: the victim's device runs what an attack asks for, and shows it only the public view."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from montleak._progress import Advance
from montleak.capture.campaign import Campaign
from montleak.capture.instruments import find_backend
from montleak.capture.plans import Chosen
from montleak.capture.rig import Rig
from montleak.capture.sources.base import Source
from montleak.capture.sources.public import Public
from montleak.capture.traces import Traces
from montleak.targets.routine import Rows

Measure = Callable[[Source], NDArray[Any]]
"""From the public view of some traces to one number for each."""


def run_chosen(rig: Rig, like: Campaign, name: str, rows: Rows, given: Mapping[str, bytes]) -> Source:
    """Traces of those inputs, with noise and masks of their own. `rows` or `given` has each secret."""
    campaign = like.with_inputs(name, Chosen(rows, given), len(next(iter(rows.values()))))
    # A board cannot give a trace again, so its traces are stored.
    return rig.open(campaign) if find_backend(like.bench.backend).board else rig.unstored(campaign)


class Oracle(Traces):
    """The public view of the victim's `first` traces, and a way to get more under the same secrets.

    It gives no more than `most` in all. Like `Public`, it reaches the secrets only through a closure.
    """

    def __init__(self, rig: Rig, victim: Campaign, first: Source, most: int, advance: Advance) -> None:
        super().__init__(Public(first))
        secret = [each.name for each in victim.routine.inputs if each.role == "secret" and not each.derived]

        def record(rows: Rows) -> Source:
            self.batches += 1
            given = {name: values[0].tobytes() for name, values in first.metadata(range(1), secret).items()}
            return Public(run_chosen(rig, victim, f"{victim.name}-query-{self.batches}", rows, given))

        self._record, self._most, self._advance = record, most, advance
        self._in_batches = not find_backend(victim.bench.backend).board
        self.taken, self.batches = first.count, 0

    @property
    def left(self) -> int:
        return self._most - self.taken

    def offer(self, inputs: Rows, measure: Measure) -> Callable[[int], float]:
        """Gives `ask(row)`, which runs one row of the inputs and measures its trace. Ask for a row only once.

        An adaptive attack offers all that it may want next, and only what it asks for counts. A board runs
        just those. The simulator runs all at once, since 128 traces take it no longer than one.
        """
        answers = measure(self._record(inputs)) if self._in_batches else None

        def ask(row: int) -> float:
            assert self.left > 0
            self.taken += 1
            self._advance(1)
            if answers is None:
                return float(measure(self._record({name: rows[[row]] for name, rows in inputs.items()}))[0])
            return float(answers[row])

        return ask
