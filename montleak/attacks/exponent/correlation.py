"""Correlation attacks on an exponent: `cpa` across traces, and `horizontal` along a single one.

A guess of the next digit predicts the operands and results of the next products. Their Hamming weights are
correlated with the samples at which the firmware loads and stores them. `cpa` takes one product in many
traces (Brier, Clavier and Olivier, CHES 2004), and `horizontal` the many bytes of one trace (Clavier, Feix,
Gagnerot, Roussellet and Verneuil, ICICS 2010).
"""

from functools import partial

from montleak._resources import require_memory
from montleak.attacks.base import Attack, Guess
from montleak.attacks.exponent.algorithm import ExponentMethod
from montleak.attacks.exponent.evidence import Samples
from montleak.attacks.exponent.product_map import ProductMap, ProductSamples
from montleak.capture.traces import Traces
from montleak.targets.schedule import Schedule

_TRACES, _DEFAULT_SAMPLES = 20, 700_000_000
_EFFORT = 128
_COPIES_HELD = 7


class ExponentCpa(ExponentMethod):
    check, question = "cpa", "Do known inputs and their traces give the secret away?"
    fewest_traces = 2

    @property
    def _supposed_schedule(self) -> Schedule:
        return self.algorithm.unsplit

    def traces(self) -> int:
        return self.attacker.traces_or(_TRACES, self.fewest_traces, _DEFAULT_SAMPLES)

    def prepare(self) -> None:
        super().prepare()
        self._products, schedule = ProductMap(self.attacker, self.algorithm), self.algorithm.schedule
        # Up to two products a bit, and four bytes a sample.
        each = 4 * self._products.operands[..., 0].size * 2 * schedule.length * schedule.digit_bits
        require_memory(
            _COPIES_HELD * each * self.traces(), "The attack on the exponent", "Use fewer --traces."
        )

    def new_attack(self) -> Attack:
        return partial(self._correlate, self._operand_samples())

    def _operand_samples(self) -> ProductSamples:
        return ProductSamples(partial(self._products.cutter, offsets=self._products.operands))

    def _correlate(self, operands: ProductSamples, view: Traces) -> Guess:
        algorithm, public = self.algorithm, view.source.metadata(range(len(view)))
        samples, landmark = operands.table(view.source, algorithm.conversions), algorithm.landmark
        evidence = Samples(algorithm.arithmetic, public[landmark.base], samples, landmark.word_bytes)
        width = algorithm.beam_width(len(view), _EFFORT)
        return algorithm.search(self._supposed_schedule, evidence, width, public, "bytes × r²")
