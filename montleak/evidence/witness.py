"""Gathers the rows of evidence that a check does not know itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from montleak.analysis import TTest
from montleak.analysis.accumulators.summed import SummedPowers
from montleak.capture.audit import Audit
from montleak.capture.backends.simulator import Simulator
from montleak.capture.sources.base import Source
from montleak.evidence import firmware
from montleak.evidence.return_value import constant_return_value
from montleak.evidence.samples import SampleFaults
from montleak.evidence.screen import screen
from montleak.evidence.sensitivity import sensitivity
from montleak.results.checks import Result
from montleak.results.evidence import Fact, Row
from montleak.targets.routine import Rows

_PROBES = 128
_NO_FIRMWARE = "Nothing is known of what the firmware did."


@dataclass(frozen=True)
class Witness:
    """What there is to know about one campaign. Each row is worked out only if it is asked for."""

    source: Source
    audit: Callable[[], Audit | None]
    """Runs the firmware with its secrets marked. None if that cannot be done."""
    groups: Callable[[], Fact]
    window: Callable[[], Sequence[range]]
    """The cycles of the first trace that were tested."""
    samples: slice
    outputs_checked: bool
    secrets_must_vary: bool
    measured: bool
    """The traces do not come straight from the simulator."""

    def __call__(self, row: Row, result: Result) -> Fact:
        rows: dict[Row, Callable[[], Fact]] = {
            "model": self._model,
            "secret": self._secret,
            "groups": self.groups,
            "work": self._work,
            "coverage": self._coverage,
            "data": self._data,
            "sensitivity": lambda: sensitivity(result, self.source, self.samples),
        }
        return rows[row]()

    @cached_property
    def _audit(self) -> Audit | None:
        """Where the model does not hold, a real chip went its own way, and the audit says nothing of it."""
        audit = self.audit()
        return None if audit and audit.unmodelled and not self.source.simulated else audit

    @property
    def _simulator(self) -> Simulator:
        assert self.source.simulator
        return self.source.simulator

    @cached_property
    def _inputs(self) -> Rows:
        return self.source.inputs(range(min(self.source.count, _PROBES)))

    def _model(self) -> Fact:
        if self.source.simulated is False:
            return Fact("shown", "The traces are measured, so they rest on no model.")
        return firmware.model(self._audit) if self._audit else Fact("unknown", _NO_FIRMWARE)

    def _secret(self) -> Fact:
        if not self._audit:
            return Fact("unknown", _NO_FIRMWARE, "that the secret was used")
        values = {name: self._inputs[name] for name in self._audit.unread}
        triggered = self._simulator.call.exchange is not None
        return firmware.secret(values, self._audit, must_vary=self.secrets_must_vary, triggered=triggered)

    def _work(self) -> Fact:
        if self.outputs_checked:
            return firmware.worked(
                self._audit, "A reference or an expected return value vouches for every call."
            )
        if not self._audit:
            return Fact("unknown", "Nothing checked the outputs.", "that the outputs were right")
        call, sram = self._simulator.call, self._simulator.firmware.device.sram_start
        buffers = [name for name, (location, _) in call.outputs.items() if location >= sram]
        return firmware.work(self._audit, buffers, constant_return_value(self._simulator, self._inputs))

    def _coverage(self) -> Fact:
        if not self._audit:
            tested = range(self.source.width())[self.samples]
            return Fact(
                "unknown", f"Samples {tested.start:,} to {tested.stop - 1:,} were tested. {_NO_FIRMWARE}"
            )
        cycles = int(self._simulator.run(self.source.inputs(range(1))).cycles[0])
        return firmware.coverage(self._audit, self.window(), cycles, self.source.time_base.rate)

    def _data(self) -> Fact:
        """For a check that holds no sums of its own: from the first traces."""
        source = self.source
        screening = screen(source) if self.measured else None
        if screening and (len(screening.blank) or len(screening.outliers)):
            return Fact("missing", "Faulty traces can hide a leak from this check. Record again.").saying(
                *screening.notes()
            )
        faults, test = SampleFaults.of(source, screening.extremes if screening else ()), TTest()
        traces = range(min(source.count, _PROBES))
        for batch in source.batches(traces):
            block = source.read(batch)
            test.update(block.traces, np.array(batch) % 2, block.lengths)
        faults.add(SummedPowers(test), test.counts.sum(axis=0) == len(traces))
        return faults.fact(f"{source.count:,} traces").saying(*(screening.notes() if screening else ()))
