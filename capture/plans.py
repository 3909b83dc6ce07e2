"""Input plans: what each trace of a campaign is given.

Inputs depend only on the seed, the campaign's name and the trace's number.
"""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from montleak import _engine
from montleak.targets.routine import Field, Routine, Rows

_ROUND, _FEWEST_PER_VALUE = 4, 250
_WEIGHTS = np.array([value.bit_count() for value in range(256)])


@dataclass(frozen=True)
class Randomness:
    seed: int
    campaign: str

    def key(self, purpose: str) -> tuple[int, int]:
        """Keys for different purposes are unrelated, so public inputs say nothing about secret ones."""
        digest = hashlib.sha256(repr((self.seed, self.campaign, purpose)).encode()).digest()
        return int.from_bytes(digest[:8], "little"), int.from_bytes(digest[8:16], "little")

    def uniform(self, purpose: str, traces: range, size: int, bound: int) -> NDArray[np.uint8]:
        return _engine.draw(
            self.key(purpose), traces.start, len(traces), (bound - 1).to_bytes(size, "little")
        )

    def _values(self, purpose: str, field: Field, traces: range) -> NDArray[np.uint8]:
        if field.constant:
            return _repeated(field.constant, traces)
        rows = self.uniform(purpose, traces, field.size, field.bound)
        return rows if field.endian == "little" else rows[:, ::-1].copy()

    def varying(self, field: Field, traces: range) -> NDArray[np.uint8]:
        return self._values(f"field {field.name}", field, traces)

    def fixed(self, field: Field) -> NDArray[np.uint8]:
        """The field's one value for the whole campaign, as a single row."""
        if field.fixed:
            return _repeated(field.fixed, range(1))
        return self._values(f"fixed {field.name}", field, range(1))

    def hooked(
        self, routine: Routine, traces: range, groups: NDArray[np.uint8], kept: Collection[str]
    ) -> Rows:
        """The fields that the routine draws itself, but for those in `kept`."""
        drawn = routine.draw(self.key("hook"), traces, groups) if routine.draw else {}
        return {name: rows for name, rows in drawn.items() if name not in kept}

    def groups(self, traces: range) -> NDArray[np.uint8]:
        """A fair coin for each trace, so that drift in the set-up falls on both groups alike."""
        return self.uniform("group", traces, 1, 2)[:, 0]


class Plan(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def given(self) -> Mapping[str, bytes]:
        """Values that the user chose."""

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        """The inputs and the group of each trace."""


def _repeated(row: NDArray[np.uint8] | bytes, traces: range) -> NDArray[np.uint8]:
    return np.tile(np.frombuffer(row, np.uint8) if isinstance(row, bytes) else row, (len(traces), 1))


def _plain(routine: Routine) -> Routine:
    """For a first draw, which a plan goes on to change: no hook runs, and no field is derived yet."""
    return replace(routine, draw=None, fields=tuple(replace(each, derived=None) for each in routine.fields))


@dataclass(frozen=True)
class Random:
    """Both groups are drawn alike."""

    given: Mapping[str, bytes] = field(default_factory=dict)
    held: frozenset[str] = frozenset()
    """Fields that keep one random value in every trace, as those in `given` keep theirs."""
    name: str = "random"

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        inputs = {}
        for each in routine.inputs:
            if each.name in self.given or each.name in self.held:
                inputs[each.name] = _repeated(self.given.get(each.name) or randomness.fixed(each), traces)
            else:
                inputs[each.name] = randomness.varying(each, traces)
        inputs |= randomness.hooked(routine, traces, np.ones(len(traces), np.uint8), self.given)
        return routine.completed(inputs), randomness.groups(traces)


@dataclass(frozen=True)
class OneSecret:
    """What an attack faces: the secrets stay the same, and every other input is random. So is a nonce.

    Each campaign draws its own secrets, so a field's `fixed` value is not used.
    """

    given: Mapping[str, bytes] = field(default_factory=dict)
    name: str = "random"

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        hooked = randomness.hooked(routine, range(1), np.ones(1, np.uint8), ())
        secrets = {
            each.name: hooked.get(each.name, randomness.fixed(replace(each, fixed=None))).tobytes()
            for each in routine.inputs
            if each.role == "secret" and not each.ephemeral
        }
        return Random(secrets).draw(routine, randomness, traces)


@dataclass(frozen=True)
class Chosen:
    """Some fields are given trace by trace, in `rows`. The others are as under `Random`."""

    rows: Rows
    given: Mapping[str, bytes] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        """It holds a digest of the rows, so that a store is never resumed with others."""
        listed = [(name, rows.tobytes()) for name, rows in sorted(self.rows.items())]
        return f"chosen-{hashlib.sha256(repr(listed).encode()).hexdigest()[:16]}"

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        hooked = replace(_plain(routine), draw=routine.draw)
        inputs, groups = Random(self.given).draw(hooked, randomness, traces)
        # The engine fills its lanes with traces beyond the last, so the rows start over.
        chosen = {name: rows.take(traces, axis=0, mode="wrap") for name, rows in self.rows.items()}
        return routine.completed(inputs | chosen), groups


@dataclass(frozen=True)
class FixedVersusRandom:
    """Group 0 repeats one input, and group 1 is random. Masking randomness is fresh in both.

    A given field keeps its value in both groups, unless every operand is given: those are then group 0's.
    """

    given: Mapping[str, bytes] = field(default_factory=dict)
    name: str = "fixed-vs-random"

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        operands = {each.name: each for each in routine.inputs if each.role != "fresh"}
        operands = {name: each for name, each in operands.items() if not each.constant}
        one_group = operands.keys() if operands.keys() <= self.given.keys() else operands.keys() - self.given
        both_groups = {name: value for name, value in self.given.items() if name not in one_group}
        inputs, groups = Random(both_groups).draw(_plain(routine), randomness, traces)
        for name in one_group:
            inputs[name][groups == 0] = _repeated(
                self.given.get(name) or randomness.fixed(operands[name]), range(1)
            )
        return routine.completed(inputs | randomness.hooked(routine, traces, groups, self.given)), groups


@dataclass(frozen=True)
class FixedKey:
    """Both groups have one secret. Group 0 repeats the public inputs, and group 1 has random ones.

    An inputs hook is asked for group 0's secrets in every trace, so that shares still get fresh masks.
    """

    given: Mapping[str, bytes] = field(default_factory=dict)
    """A given public field is group 0's, and any other given field never changes."""
    name: str = "fixed-key"

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        inputs, groups = Random().draw(_plain(routine), randomness, traces)
        public = randomness.hooked(routine, traces, groups, ())
        rest = randomness.hooked(routine, traces, np.zeros_like(groups), ())
        for each in routine.inputs:
            rows = groups == 0 if each.role == "public" else slice(None)
            if each.name in self.given:
                inputs[each.name][rows] = np.frombuffer(self.given[each.name], np.uint8)
            elif each.name in rest:
                inputs[each.name] = (public if each.role == "public" else rest)[each.name]
            elif each.role != "fresh" and not each.ephemeral:
                inputs[each.name][rows] = randomness.fixed(each)
        return routine.completed(inputs), groups


def _within_bound(secret: Field, wanted: NDArray[np.uint8], drawn: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`wanted`, with as few of its top bytes as possible taken from `drawn`, which is below the bound."""
    for at in range(secret.size)[:: -1 if secret.endian == "little" else 1]:
        if secret.number(wanted.tobytes()) >= secret.bound:
            wanted[at] = drawn[at]
    return wanted


def _lopsided(randomness: Randomness, secret: Field) -> NDArray[np.uint8]:
    """A fixed secret whose bytes have two or six set bits: four would equal the random group's mean."""
    row: NDArray[np.uint8] = randomness.fixed(secret)[0]
    choices = np.vstack(
        [row, randomness.uniform(f"lopsided {secret.name}", range(64), len(row), 256 ** len(row))]
    )
    chosen = choices[np.isin(_WEIGHTS[choices], (2, 6)).argmax(axis=0), np.arange(len(row))]
    return _within_bound(secret, chosen, row)


def _light(randomness: Randomness, secret: Field, number: int) -> NDArray[np.uint8]:
    """One of several fixed secrets. All have few bits set, so that they do not cancel when pooled.

    Every other one repeats a single byte, so that shuffling its bytes cannot average it out.
    """
    choices = np.flatnonzero((2, 1, 2, 3)[number % 4] == _WEIGHTS).astype(np.uint8)
    count = 1 if number % 2 else secret.size
    picks = randomness.uniform(f"light {number} {secret.name}", range(count), 1, len(choices))[:, 0]
    return _within_bound(secret, np.resize(choices[picks], secret.size), randomness.fixed(secret)[0])


def _hooked_fixed(routine: Routine, randomness: Randomness) -> Rows:
    return randomness.hooked(routine, range(1), np.zeros(1, np.uint8), ())


@dataclass(frozen=True)
class SecretVersusPublic:
    """Group 0 repeats a secret, and group 1 has random ones. Public fields are the same in both groups.

    They take a new value after every `per_value` traces, and start over after `values` values. Of every four
    values, the first equals the fixed secret where sizes match, and the last is the field's `fixed`.
    """

    per_value: int
    values: int
    given: Mapping[str, bytes] = field(default_factory=dict)
    """A given secret is group 0's, and any other given field never changes."""
    held: frozenset[str] = frozenset()
    """Masking randomness that changes only when the public fields do."""
    fixed_secrets: int = 1
    """With several, group 0 takes the next whenever the public fields change."""
    name: str = "secret-vs-public"

    @classmethod
    def for_t_test(
        cls, routine: Routine, count: int, given: Mapping[str, bytes], fixed_secrets: int = 1
    ) -> "SecretVersusPublic":
        chosen = [each for each in routine.inputs if not (each.constant or each.name in given)]
        hooked = _hooked_fixed(routine, Randomness(0, ""))
        if not any(each.role == "secret" and not (each.fixed or each.name in hooked) for each in chosen):
            fixed_secrets = 1
        room = count // _FEWEST_PER_VALUE
        public_values = min(_ROUND, max(2, room)) if any(each.role == "public" for each in chosen) else 1
        values = max(public_values, min(fixed_secrets, room))
        return cls(-(-count // values), values, given, fixed_secrets=fixed_secrets)

    def parts(self, count: int) -> list[range]:
        """The traces of each public value in turn."""
        return [range(count)[at : at + self.per_value] for at in range(0, count, self.per_value)]

    def _fixed(self, secret: Field, hooked: Rows, randomness: Randomness) -> NDArray[np.uint8]:
        """Group 0's values of a secret, a row each."""
        if secret.name in hooked and secret.name not in self.given:
            return hooked[secret.name]
        if stated := self.given.get(secret.name) or secret.constant or secret.fixed:
            return _repeated(stated, range(1))
        if self.fixed_secrets == 1:
            return _lopsided(randomness, secret)[None]
        return np.array([_light(randomness, secret, each) for each in range(self.fixed_secrets)])

    def _public(
        self,
        public: Field,
        secrets: Collection[NDArray[np.uint8]],
        randomness: Randomness,
        numbers: NDArray[np.int64],
    ) -> NDArray[np.uint8]:
        first = int(numbers.min(initial=self.values))
        rows = randomness.varying(public, range(first, int(numbers.max(initial=first)) + 1))[numbers - first]
        alike = [
            values
            for values in secrets
            if values.shape[1] == public.size
            and all(public.number(row.tobytes()) < public.bound for row in values)
        ]
        for place, values in enumerate(alike[: _ROUND - 1]):
            here = numbers % _ROUND == place
            rows[here] = values[numbers[here] % len(values)]
        if public.fixed:
            rows[numbers % _ROUND == min(_ROUND, self.values) - 1] = np.frombuffer(public.fixed, np.uint8)
        return rows

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        numbers = np.arange(traces.start, traces.stop) // self.per_value % self.values
        hooked = _hooked_fixed(routine, randomness)
        secrets = [each for each in routine.inputs if each.role == "secret"]
        fixed = {each.name: self._fixed(each, hooked, randomness) for each in secrets}
        others = {name: value for name, value in self.given.items() if name not in fixed}
        inputs, groups = Random(others).draw(_plain(routine), randomness, traces)
        for name, values in fixed.items():
            inputs[name][groups == 0] = values[numbers[groups == 0] % len(values)]
        for each in routine.inputs:
            if each.role == "public" and not (each.constant or each.name in self.given):
                inputs[each.name] = self._public(each, fixed.values(), randomness, numbers)
            elif each.name in self.held:
                inputs[each.name] = self._public(each, [], randomness, numbers)
        return routine.completed(inputs | randomness.hooked(routine, traces, groups, self.given)), groups


@dataclass(frozen=True)
class Coin:
    """For a step that runs alone: the group is its secret bit, and all else is drawn alike."""

    given: Mapping[str, bytes] = field(default_factory=dict)
    name: str = "coin"

    def draw(self, routine: Routine, randomness: Randomness, traces: range) -> tuple[Rows, NDArray[np.uint8]]:
        assert routine.coin
        inputs, groups = Random(self.given).draw(routine, randomness, traces)
        inputs[routine.coin][:, 0] = groups
        return routine.completed(inputs), groups


def edge_inputs(routine: Routine, randomness: Randomness) -> Rows:
    """Operands that random ones all but never are, in every pairing. Masking randomness is held."""
    count = 8
    pairs = range(count * count)
    inputs = {each.name: _repeated(randomness.fixed(each), pairs) for each in routine.inputs}
    # A random source that gives only zeros would keep a loop of rejection sampling going for ever.
    pool = routine.random and routine.random.field
    operands = [
        each for each in routine.inputs if each.role != "fresh" and not each.constant and each.name != pool
    ]
    mixed = len({each.role for each in operands}) > 1
    for index, each in enumerate(operands):
        slowly = each.role == "secret" if mixed else index % 2
        top = each.bound - 1
        ones = (1 << each.bound.bit_length() - 1) - 1
        values = [0, 1, 2, top, top - 1, ones, top // 2 + 1, ones - (ones >> ones.bit_length() // 2)]
        for trace in pairs:
            value = values[(trace // count if slowly else trace) % count]
            inputs[each.name][trace] = list(min(max(value, 0), top).to_bytes(each.size, each.endian))
    return routine.completed(inputs | randomness.hooked(routine, pairs, np.zeros(len(pairs), np.uint8), ()))
