"""`horizontal` on an exponentiation: three attacks on one trace, none of which needs training.

With a known base it correlates predicted operands along the trace, as `correlation` describes. On a regular
schedule it also reads the masks (`selection`) and matches operands between products (`matching`).
"""

from functools import cached_property
from itertools import islice

from montleak.attacks.base import Attack, Guess
from montleak.attacks.exponent.correlation import ExponentCpa
from montleak.attacks.exponent.digit_map import DigitMap
from montleak.attacks.exponent.digit_readings import Scores, candidates, leads_figure, most_corrections
from montleak.attacks.exponent.matching import matched_bits
from montleak.attacks.exponent.product_map import ProductSamples
from montleak.attacks.exponent.search import most_tried
from montleak.attacks.exponent.selection import SelectionReader
from montleak.capture.sources.base import Source
from montleak.capture.traces import Traces
from montleak.results.checks import AttackResult
from montleak.targets.schedule import Schedule

_METHODS = {
    "correlation": "It correlated the operands that the known base predicts.",
    "masks": "It read the masks that select the operands.",
    "operands": "It found which products share an operand.",
}


class Horizontal(ExponentCpa):
    check, question = "horizontal", "Does a single trace give the exponent away, with no training?"

    @property
    def _supposed_schedule(self) -> Schedule:
        """One trace has one splitting of the exponent, so the search can follow it."""
        return self.algorithm.schedule

    def traces(self) -> int:
        return 1

    def guesses_tried(self, attempts: int) -> int:
        return super().guesses_tried(attempts) * (1 + self.algorithm.schedule.regular)

    def new_attack(self) -> Attack:
        return self._attack

    def _attack(self, view: Traces) -> Guess:
        schedule, operands, guess = self.algorithm.schedule, self._operand_samples(), Guess()
        if not (schedule.regular and schedule.blind_base):
            guess = self._correlate(operands, view)
            guess.details["method"] = "correlation"
        if guess.confirmed or not schedule.regular:
            return guess
        public, matched = view.source.metadata(range(1)), self._matched(view, operands)
        readings = [*matched, *self._masks.readings(view)]
        most = most_corrections(8 * self.algorithm.arithmetic.size, schedule.exponent_bits)
        # The masks' best two readings are corrected, since they may be one split under its two namings.
        for index, digits in islice(
            candidates(readings, len(matched) + 2, most), most_tried(schedule.exponent_bits)
        ):
            confirmed = self.algorithm.confirms(public, exponent := schedule.exponent(digits))
            if confirmed or not guess:
                guess = self.algorithm.guess(exponent, confirmed, leads_figure(readings[index]))
                guess.details["method"] = "operands" if index < len(matched) else "masks"
            if confirmed:
                break
        return guess

    def _matched(self, view: Traces, operands: ProductSamples) -> list[Scores]:
        """The reading by shared operands. There is none of a window."""
        schedule, skipped = self.algorithm.schedule, self.algorithm.conversions
        return (
            []
            if schedule.digit_bits > 1
            else [matched_bits(schedule, operands.table(view.source, skipped)[0])]
        )

    @cached_property
    def _masks(self) -> SelectionReader:
        schedule, landmark = self.algorithm.schedule, self.algorithm.landmark
        return SelectionReader(
            DigitMap(self.attacker, landmark.digit, [landmark.product], schedule.length), schedule
        )

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        if guess.confirmed:
            result = result.saying(_METHODS[str(guess.details["method"])])
        return super().review(result, guess, victim)
