"""Attacks that read dp or dq from one trace. Either factors n, blinded or not: q divides 2^(e·dq) − 2.

`spa` follows square-and-multiply, and tells at each bit whether a product or the next square comes (Kocher,
Jaffe and Jun, CRYPTO 1999). `horizontal` reads the masks of a regular schedule.
"""

from abc import abstractmethod
from math import gcd

import numpy as np

from montleak.analysis.classifiers.bit import ADC_ROUNDING
from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Attack, Guess
from montleak.attacks.exponent.digit_map import OWN_TRACES, DigitMap, Samples
from montleak.attacks.exponent.digit_readings import Scores, candidates, leads_figure, most_corrections
from montleak.attacks.exponent.selection import SelectionReader
from montleak.attacks.rsa.keys import RsaMethod
from montleak.capture.traces import Traces
from montleak.results.checks import NotApplicable

_CORRECTED = 4
"""Wrong digits are searched for in both exponents of the best two readings."""


class _ExponentReading(RsaMethod):
    def traces(self) -> int:
        return 1

    @abstractmethod
    def _readings(self, view: Traces) -> list[Scores]:
        """Ways to read the digits of both exponents, the likeliest first."""

    def new_attack(self) -> Attack:
        return self._attack

    def _attack(self, view: Traces) -> Guess:
        n, rsa, readings = self.modulus(view), self.rsa, self._readings(view)
        encrypted, most = (
            pow(2, rsa.public_exponent, n),
            most_corrections(n.bit_length(), rsa.schedule.exponent_bits),
        )
        halves = [half for each in readings for half in np.split(each, 2)]
        for tried, (index, digits) in enumerate(candidates(halves, _CORRECTED, most), 1):
            exponent = rsa.schedule.exponent(digits) + rsa.exponent_offset
            if 1 < (factor := gcd(pow(encrypted, exponent, n) - 2, n)) < n:
                guess = self.guess(n, factor, leads_figure(readings[index // 2]))
                guess.details["candidates"] = tried
                return guess
        return self.guess(n, None, leads_figure(readings[0]))


class SequenceSpa(_ExponentReading):
    check, question = "spa", "Does the order of squares and products in one trace give the private key away?"

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        if self.rsa.schedule.regular:
            raise NotApplicable("The schedule is regular.")

    def prepare(self) -> None:
        """Trains a matched filter on all the samples that follow a bit: thousands of them tell it."""
        super().prepare()
        bits = self.rsa.digits(self.attacker.own_inputs(OWN_TRACES))
        self._map = DigitMap(self.attacker, self.rsa.digit, [self.rsa.square], bits.shape[1], bits)
        own = self._map.own
        clear, set_ = (own[bits[:, : own.shape[1]] == value] for value in (0, 1))
        variance = (clear.var(axis=0) + set_.var(axis=0)) / 2 + ADC_ROUNDING**2
        self._weights = (set_.mean(axis=0) - clear.mean(axis=0)) / variance
        self._middle = (set_.mean(axis=0) + clear.mean(axis=0)) / 2

    def _score(self, number: int, samples: Samples) -> float:
        score = float((samples - self._middle) @ self._weights)
        if (number + 1) % self.rsa.schedule.length:
            return score
        # Other code follows an exponent's last bit. That bit is known, since an inverse of e is odd.
        return -abs(score) if self.rsa.exponent_offset % 2 else abs(score)

    def _readings(self, view: Traces) -> list[Scores]:
        offsets = np.arange(self._map.width)[:, None]
        taken = self._map.follow(view, offsets, lambda number, samples: self._score(number, samples) > 0)
        return [np.array([[0, self._score(number, samples)] for number, samples in enumerate(taken)])]


class RsaHorizontal(_ExponentReading):
    check, question = "horizontal", "Do the selection masks in one trace give the private key away?"

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        if not self.rsa.schedule.regular:
            raise NotApplicable("Square-and-multiply selects by no mask. `spa` reads its branch.")

    def prepare(self) -> None:
        super().prepare()
        rsa = self.rsa
        digits = DigitMap(self.attacker, rsa.digit, [rsa.product, rsa.square], 2 * rsa.schedule.length)
        self._reader = SelectionReader(digits, rsa.schedule)

    def _readings(self, view: Traces) -> list[Scores]:
        return self._reader.readings(view)
