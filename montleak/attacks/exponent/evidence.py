"""The kinds of evidence that score a guessed exponent: running times, samples, or observed subtractions."""

import numpy as np
from numpy.typing import NDArray

from montleak.attacks.exponent.search import Array, Evidence
from montleak.targets.landmarks import Exponentiation
from montleak.targets.montgomery_reference import Arithmetic
from montleak.targets.routine import to_rows

_WEIGHTS = np.array([value.bit_count() for value in range(256)], np.float32)
_PARTICLES = 64
_ONE = -1.0
"""Stands for 1 in Montgomery form: a product by it gives the other operand, and never subtracts."""

Products = NDArray[np.intp]


class _KnownBases(Evidence):
    def __init__(self, arithmetic: Arithmetic, bases: NDArray[np.uint8]) -> None:
        self._arithmetic, size = arithmetic, arithmetic.size
        one, square = (np.tile(to_rows([arithmetic.radix(n)], size), (1, len(bases), 1)) for n in (1, 2))
        self.one = one
        self.base = arithmetic.multiply(np.pad(bases, ((0, 0), (0, size - bases.shape[1])))[None], square)[0]


def _padded(seen: Array) -> Array:
    """With a last product that says nothing, for guesses that do more products than the device did."""
    return np.concatenate([seen, np.zeros((1, *seen.shape[1:]), seen.dtype)])


class Times(_KnownBases):
    """Kocher's attack: each right digit explains some of the time, and the times' variance falls.

    A large multiplicand makes every product by it subtract more often, right guess or not. So its size
    is regressed out first, and so are the cycles that its short words save.
    """

    shows_leading_zeros = False

    def __init__(
        self,
        landmark: Exponentiation,
        bases: NDArray[np.uint8],
        cycles: Array,
        subtraction: float,
        powers: int,
    ) -> None:
        """A subtraction adds `subtraction` cycles. The device multiplies by `powers` powers of the base.

        Time is counted in subtractions or, if those add nothing, in cycles.
        """
        arithmetic = landmark.arithmetic
        super().__init__(arithmetic, bases)
        self._saved, self._subtraction, self._unit = landmark.saved_cycles, subtraction, subtraction or 1
        top, power, columns = (arithmetic.modulus.bit_length() + 7) // 8, self.base, [np.ones(len(bases))]
        short = []
        for _ in range(powers):
            columns.append(power[0, :, :top] @ 256.0 ** np.arange(-top, 0))
            if self._saved and np.ptp(saved := self._saved(np.full_like(power, 0xFF), power)[0]):
                short.append(saved)
            power = arithmetic.multiply(power, self.base)[0]
        self._known = np.linalg.qr(np.column_stack([*columns, columns[1] ** 2, *short]))[0]
        times = cycles / self._unit
        self._times = times - times.mean()

    def multiply(self, a: Array, b: Array, product: Products) -> tuple[Array, Array]:
        result, bits = self._arithmetic.multiply(a, b)
        cycles = self._subtraction * bits - (self._saved(a, b) if self._saved else 0)
        return result, (cycles / self._unit).astype(np.float32)

    def score(self, sums: Array) -> NDArray[np.float64]:
        rest = self._times - sums
        variance = (np.sum(rest**2, axis=1) - np.sum((rest @ self._known) ** 2, axis=1)) / rest.shape[1]
        return np.asarray(-variance)


class Samples(_KnownBases):
    """Correlates the weights of each product's a, b and z with the samples around their loads and stores.

    A word of a passes through two registers, so the distances from its low to its high bytes count too.
    The score is the squared multiple correlation over those samples, times the number of bytes. It needs no
    profile: the pulse's shape and sign follow from the guess's own earlier products.
    """

    def __init__(
        self, arithmetic: Arithmetic, bases: NDArray[np.uint8], samples: NDArray[np.float32], word_bytes: int
    ) -> None:
        """`samples` is traces × products × (a, b, z) × bytes × lags.

        What is the same in all traces is taken out or, from a single trace, what is the same in all products.
        """
        super().__init__(arithmetic, bases)
        self._word, samples = word_bytes, samples[:, :, [0, 1, 2, 0]]
        self._across, (_, count, kinds, self._bytes, lags) = len(bases) > 1, samples.shape
        centred = samples - samples.mean(axis=0 if self._across else 1, keepdims=True)
        self._seen = _padded(centred.transpose(1, 2, 0, 3, 4).reshape(count, kinds, -1, lags))
        for kind in range(kinds):
            rows = self._seen[:-1, kind].reshape(-1, lags)
            variances, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
            self._seen[:, kind] @= (axes / np.sqrt(np.maximum(variances, 0) + 1e-2)).astype(np.float32)

    def multiply(self, a: Array, b: Array, product: Products) -> tuple[Array, Array]:
        z = self._arithmetic.multiply(a, b, ended=False)[0]
        changes = a ^ np.roll(a, 2, axis=-1)
        weights = _WEIGHTS[np.stack([each[..., : self._bytes] for each in (a, b, z, changes)], axis=1)]
        weights -= weights.mean(axis=2, keepdims=True) if self._across else 4
        weights[:, 3] *= np.arange(self._bytes) % self._word >= 2
        weights = weights.reshape(*weights.shape[:2], 1, -1)
        gain = np.empty((*weights.shape[:2], 1 + self._seen.shape[-1]))
        gain[..., 0] = np.sum(weights**2, axis=(2, 3))
        for number in np.unique(product):
            guesses = product == number
            gain[guesses, :, 1:] = (weights[guesses] @ self._seen[min(number, len(self._seen) - 1)])[:, :, 0]
        return self._arithmetic.multiply(a, b)[0], gain

    def score(self, sums: Array) -> NDArray[np.float64]:
        return np.asarray(np.sum(np.sum(sums[..., 1:] ** 2, axis=2) / (sums[..., 0] + 1), axis=1))


class KnownSubtractions(_KnownBases):
    """With a known base a guess says which products subtract, and a single trace may refute all but one."""

    def __init__(self, arithmetic: Arithmetic, bases: NDArray[np.uint8], odds: Array) -> None:
        """`odds` is traces × products: the log odds, from its samples, that each one subtracted."""
        super().__init__(arithmetic, bases)
        self._odds = _padded(odds.T)

    def multiply(self, a: Array, b: Array, product: Products) -> tuple[Array, Array]:
        result, bits = self._arithmetic.multiply(a, b)
        odds = self._odds[np.minimum(product, len(self._odds) - 1)]
        return result, np.sum(bits * odds - np.maximum(odds, 0), axis=1)

    def score(self, sums: Array) -> NDArray[np.float64]:
        return np.asarray(sums, np.float64)


class BlindSubtractions(Evidence):
    """With an unknown base, only the sizes of values are followed, as fractions of R.

    A product is Z = ab + U·M/R, with U uniform below 1. Large operands subtract more often (Walter and
    Thompson), and a product that subtracted is small, so the next one to take it seldom does (Dugardin et
    al.). A particle filter for each trace turns both facts into the likelihood of its bits.
    """

    def __init__(self, arithmetic: Arithmetic, odds: Array, powers: int) -> None:
        radix, subtracts = 256**arithmetic.size, arithmetic.subtracts
        assert subtracts
        self._rho = arithmetic.modulus / radix
        self._bound = (
            self._rho if subtracts(arithmetic.modulus, arithmetic.modulus, 8 * arithmetic.size) else 1
        )
        self._chances = 1 / (1 + np.exp(-_padded(odds.T)[..., None].astype(np.float32)))
        # All guesses use the same draws, so that their chance errors cancel.
        particles, random = _PARTICLES * min(powers, 4), np.random.default_rng(0)
        self._evenly = ((np.arange(particles) + 0.5) / particles).astype(np.float32)
        self._draws = random.permuted(np.tile(self._evenly, (len(self._chances), 1)), axis=1)[:, None]
        self.base = np.tile(self._rho * self._evenly, (1, len(odds), 1))
        self.one = np.full_like(self.base, _ONE)

    def multiply(self, a: Array, b: Array, product: Products) -> tuple[Array, Array]:
        product = np.minimum(product, len(self._chances) - 1)
        seen, draw, rho, low = self._chances[product], self._draws[product], self._rho, np.maximum(a, 0) * b
        trivial = (a == _ONE) | (b == _ONE)
        clear = np.where(trivial, 1, np.clip((self._bound - low) / rho, 0, 1))
        fits_clear = clear * (1 - seen)
        fit = fits_clear + (1 - clear) * seen
        # U is drawn given what was seen: below `clear` or above it, as each fits.
        share = draw * fit
        z = low + rho * np.where(
            share < fits_clear, share / (1 - seen), clear + (share - fits_clear) / seen - 1
        )
        return np.where(trivial, np.maximum(a, b), np.maximum(z, 0)), np.log(fit)

    def score(self, sums: Array) -> NDArray[np.float64]:
        return np.asarray(self._likelihoods(sums).sum(axis=(1, 2), dtype=np.float64))

    @staticmethod
    def _likelihoods(sums: Array) -> Array:
        most = sums.max(axis=2, keepdims=True)
        return np.asarray(most + np.log(np.exp(sums - most).mean(axis=2, keepdims=True)))

    def renew(self, values: list[Array], sums: Array) -> tuple[list[Array], Array]:
        """Draws the particles again in proportion to their weights."""
        likelihoods, particles = self._likelihoods(sums), sums.shape[2]
        reach = np.rint(np.cumsum(np.exp(sums - likelihoods), axis=2, dtype=np.float64)).astype(np.intp)
        reach[..., -1] = particles
        copies = np.diff(np.minimum(reach, particles), axis=2, prepend=0)
        drawn = np.repeat(np.arange(sums.size), copies.ravel()).reshape(sums.shape)
        return [each.ravel()[drawn] for each in values], np.broadcast_to(likelihoods, sums.shape)
