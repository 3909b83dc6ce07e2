"""What an attacker has before seeing a trace: the firmware, its landmarks, and a device of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from montleak._progress import Progress
from montleak.attacks.chosen import run_chosen
from montleak.capture.backends.simulator import Simulator
from montleak.capture.budget import affordable
from montleak.capture.campaign import Campaign
from montleak.capture.instruments import find_backend
from montleak.capture.plans import Coin, Random
from montleak.capture.rig import Rig
from montleak.capture.sources.base import CYCLES, GROUP, Source
from montleak.capture.sources.recorder import Capture
from montleak.capture.sources.simulated import Simulated
from montleak.capture.time_base import TimeBase
from montleak.capture.timeline import Timeline
from montleak.capture.traces import Traces
from montleak.targets.routine import BIT, Rows

_STEP_TRACES, _CONFIRMING_TRACES = 128, 8
_FLIPPED_BITS = (0x01, 0x08)
"""Two tries at changing a byte, since code may ignore some of its bits. X25519 clears the lowest three."""


@dataclass(frozen=True)
class AttackOptions:
    trials: int | None = None
    """None leaves their number to the trial loop."""
    classifier: Any = None
    """For `template`: a scikit-learn classifier in place of LDA."""
    function: Callable[[Traces], object] | None = None
    """For `attack`: the user's own."""


def rehearsal(victim: Campaign, traces: int) -> Campaign:
    """The victim's firmware on the attacker's own device, with secrets unrelated to the victim's."""
    return replace(victim, name=f"{victim.name}-rehearsal", plan=Random(), count=traces)


def confirmed_by(
    fitting: Callable[[Sequence[Mapping[str, bytes]]], list[bool] | None], guess: Mapping[str, bytes]
) -> bool | None:
    """Whether the guess fits. None if `fitting` cannot say, or some byte of the guess changes nothing."""
    fits = fitting([guess])
    if not (fits and fits[0]):
        return False if fits else None
    neighbours = [
        {**guess, name: value[:at] + bytes([value[at] ^ flipped]) + value[at + 1 :]}
        for name, value in guess.items()
        for at in range(len(value))
        for flipped in _FLIPPED_BITS
    ]
    unchanged = np.array(fitting(neighbours)).reshape(-1, len(_FLIPPED_BITS))
    return None if unchanged.all(axis=1).any() else True


class Attacker:
    """All that a `Method` may use to prepare. None of it depends on the values of the victim's secrets."""

    def __init__(
        self, victim: Campaign, rig: Rig, options: AttackOptions, progress: Progress, *, traces_given: bool
    ) -> None:
        self._victim, self._rig, self._traces_given = victim, rig, traces_given
        self.options, self.progress, self.threads = options, progress, victim.bench.threads
        self.target_name, self.landmarks = victim.target.name, victim.target.blueprint.landmarks
        self.routine = victim.routine
        self.inputs = {each.name: replace(each, fixed=None, constant=None) for each in victim.routine.inputs}
        self.secrets = [each for each in self.inputs.values() if each.role == "secret"]
        self.traces, self.windowed = victim.count, victim.bench.window is not None

    @property
    def simulator(self) -> Simulator:
        """The firmware, ready to run on any inputs."""
        return self._victim.simulator

    @cached_property
    def time_base(self) -> TimeBase:
        """Of the traces as the attack gets them."""
        if not self._rig.preprocess:
            return self._victim.time_base
        own = rehearsal(self._victim, _STEP_TRACES)
        own = replace(own, bench=replace(own.bench, backend="sim"))
        return self._rig.preprocess(own, Simulated(own)).time_base

    def traces_or(self, wanted: int, fewest: int = 1, samples: int | None = None) -> int:
        """The traces that the user asked for. For a long operation without `--traces`, those `wanted`.

        The default is cut, though not below `fewest`, to hold no more than so many `samples` or, without
        those, to what the simulator runs in a few seconds.
        """
        victim = self._victim
        if self._traces_given:
            return self.traces
        if fewest >= wanted:
            return wanted
        if samples is None:
            return affordable(victim.target, victim.bench, wanted)
        return min(wanted, max(fewest, samples // victim.usual_width))

    def timeline(self) -> Timeline:
        """The path that the firmware takes on the attacker's own secret."""
        return rehearsal(self._victim, 1).timeline()

    def labelled(self, traces: int) -> Source:
        """Traces of the attacker's own device, with their secrets. They are stored with the run."""
        return self._rig.open(rehearsal(self._victim, traces))

    def capture(self, traces: int, samples: slice) -> Capture:
        """The same, to be read once and not stored."""
        own = rehearsal(self._victim, traces)
        if not self._rig.preprocess:
            return self._rig.recorder(own).capture(range(traces), samples)
        # Preprocessing reads a trace more than once, so a board's are stored after all.
        source = self._rig.open(own) if find_backend(own.bench.backend).board else self._rig.unstored(own)
        return source.metadata(range(traces)), iter([source.read(range(traces), samples).traces])

    def run_chosen(self, inputs: Rows) -> Source:
        """Traces of the attacker's own device, on those inputs. They must include every secret."""
        return run_chosen(self._rig, self._victim, f"{self._victim.name}-rehearsal-chosen", inputs, {})

    def own_inputs(self, traces: int) -> Rows:
        """The inputs of the attacker's own traces."""
        return rehearsal(self._victim, traces).inputs(range(traces))

    def decisions(self, traces: int) -> NDArray[np.uint8]:
        """The step's decisions in the attacker's own traces: traces × calls."""
        return self._victim.routine.reference(self.own_inputs(traces))[BIT]

    def fitting(self, view: Traces, guesses: Sequence[Mapping[str, bytes]]) -> list[bool] | None:
        """For each guess, whether the firmware turns it and the first public inputs into their outputs.

        None if other inputs are unknown too. All guesses run at once, which costs little more than one.
        """
        public = view.source.metadata(range(_CONFIRMING_TRACES))
        if self.inputs.keys() - public.keys() - guesses[0].keys():
            return None
        traces = len(public[CYCLES])
        rows = {name: np.concatenate([values] * len(guesses)) for name, values in public.items()}
        for name in guesses[0]:
            rows[name] = np.array([list(each[name]) for each in guesses], np.uint8).repeat(traces, axis=0)
        fits = np.ones(len(guesses), bool)
        for name, found in self.simulator.run(rows).outputs.items():
            fits &= (found == rows[name]).reshape(len(guesses), -1).all(axis=1)
        return [bool(each) for each in fits]

    def confirms(self, view: Traces, guess: Mapping[str, bytes]) -> bool | None:
        """Whether the guess is `fitting`.

        None if the outputs cannot say: other inputs are unknown too, or some byte of the guess changes none.
        """
        return confirmed_by(partial(self.fitting, view), guess)

    def step_cycles(self) -> float:
        """How much longer the step takes when its decision is 1 than when it is 0."""
        step, victim = self.landmarks.step, self._victim
        if not (step and step.alone):
            return 0.0
        alone = Campaign(
            "rehearsal", victim.target, step.alone, Coin(), _STEP_TRACES, victim.bench, power=False
        )
        seen = self._rig.recorder(alone).run(range(alone.count))
        return float(np.mean(seen[CYCLES][seen[GROUP] == 1]) - np.mean(seen[CYCLES][seen[GROUP] == 0]))
