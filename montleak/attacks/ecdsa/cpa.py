"""`cpa` on ECDSA: every signature multiplies the same key by its own r, which the signature gives away.

That is the product of a known and a secret operand, so `product.extend_prune` does the work on that call.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from montleak.attacks.base import Attack, Guess
from montleak.attacks.ecdsa.corrections import with_bytes_replaced
from montleak.attacks.ecdsa.signatures import SignatureMethod, public_key
from montleak.attacks.product.extend_prune import ExtendAndPrune
from montleak.attacks.product.firmware_model import FirmwareModel
from montleak.capture.backends.simulator import Simulator
from montleak.capture.sources.base import ALL, Block, Metadata, Source
from montleak.capture.traces import Traces
from montleak.results.checks import NoVerdict
from montleak.targets.firmware.call import place

_TRACES = 100


class _OneCall(Source):
    """Traces of a window on one call, as if that call were the whole operation. They are read once."""

    def __init__(self, windowed: Source) -> None:
        base, traces = windowed.time_base, range(windowed.count)
        self.count, self.profile, self.roles = windowed.count, None, windowed.roles
        self.time_base = replace(base, offset=base.offset - round(base.first_cycle * base.samples_per_cycle))
        self._metadata = windowed.metadata(traces)
        self._block = Block.stacked([windowed.read(batch) for batch in windowed.batches()])

    @property
    def usual_width(self) -> int:
        return int(self._block.traces.shape[1])

    def metadata(self, traces: range, names: Collection[str] | None = None) -> Metadata:
        return {name: rows[traces.start : traces.stop] for name, rows in self._metadata.items()}

    def read(self, traces: range, samples: slice = ALL) -> Block:
        part = self._block.traces[traces.start : traces.stop, samples]
        return Block(part, np.full(len(part), part.shape[1]))


class KeyCpa(SignatureMethod):
    check, question = "cpa", "Does the product of r and the key give the private key away?"
    fewest_traces = 5

    def window(self) -> str:
        return self.landmark.key_product.function

    def traces(self) -> int:
        return self.attacker.traces_or(_TRACES, fewest=_TRACES)

    def prepare(self) -> None:
        if self.attacker.windowed:
            raise NoVerdict(f"It records the call of {self.window()} by itself. Leave out --window.")
        firmware, landmark = self.attacker.simulator.firmware, self.landmark
        product = Simulator(firmware, place(landmark.key_product, firmware))
        model = FirmwareModel.of(product, landmark.r, landmark.key, self.attacker.threads)
        self._on_product = ExtendAndPrune(model, confirms=self._confirms)

    def _confirms(self, public: Metadata, guess: NDArray[np.uint8]) -> bool:
        key, curve = int.from_bytes(guess.tobytes(), "little"), self.landmark.curve
        return key < curve.n and curve.times_generator(key) == public_key(self.landmark, public)

    def new_attack(self) -> Attack:
        return self._attack

    def _attack(self, view: Traces) -> Guess:
        source, curve = _OneCall(view.source), self.landmark.curve
        guess = self._on_product(Traces(source))
        if guess and not guess.confirmed:
            target = public_key(self.landmark, source.metadata(range(1)))
            nearly = int.from_bytes(guess.value, "little") % (1 << curve.n.bit_length())
            if (key := with_bytes_replaced(curve, nearly, target)) is not None:
                guess[self.landmark.key], guess.confirmed = key.to_bytes(len(guess.value), "little"), True
                guess.details["corrected_by_search"] = True
        return guess
