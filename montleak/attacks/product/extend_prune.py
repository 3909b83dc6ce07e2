"""Extend and prune: recovers the secret operand of a product from known operands and their traces.

It is CPA (Brier, Clavier and Olivier, CHES 2004), one byte at a time. *Extend* correlates all 256 guesses
with the byte products in which that byte takes part. That cannot tell k from 2k, and says nothing of 0.
*Prune* runs the firmware on the shortlist, and correlates the sums that those products go into, which hold
the earlier bytes and their carries.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from montleak.analysis.accumulators.pooled import PooledCorrelation
from montleak.attacks.base import Guess, byte_figure
from montleak.attacks.product.firmware_model import (
    DISTANCE,
    MODELS,
    WEIGHT,
    FirmwareModel,
    Layout,
    products_move,
    survey,
)
from montleak.attacks.product.same_path import SamePath
from montleak.capture.sources.base import ALL, CYCLES, Metadata
from montleak.capture.traces import Traces
from montleak.leakage_models.hypotheses.products import BYTES, product_bits, shifts
from montleak.results.checks import ByteGuess

_NEIGHBOURS = range(-2, 3)
"""Cycles around a write whose samples are fitted to it."""
_MOST_PRODUCTS, _SHORTLIST, _PRUNE_CYCLES = 32, 8, 256
_FEW = 2
"""A byte with no more products than this cannot be shortlisted from them."""
_MOST_RIVALS, _MARGIN, _SHIFT_MARGIN = 8, 0.2, 0.6
"""A guess stays a rival if it lacks no more than this share of the winner's evidence."""
_SECOND_LOOKS, _DOUBTFUL = 3, 0.75
"""How often a pass tries all 256 values, when a winner has under this share of the usual correlation."""
_CHANCE = 16
"""About the score that noise alone gives the best guess of a shortlist."""
_PATIENCE = 9
"""Bytes after which a pass that finds only noise gives up."""
_ROWS = 256
_Bytes = NDArray[np.uint8]


def _varied(guess: _Bytes, byte: int, values: ArrayLike) -> _Bytes:
    guesses = np.tile(guess, (np.size(values), 1))
    guesses[:, byte] = values
    return guesses


_Fits = list[PooledCorrelation]
"""One for each leakage model: weight, then distance."""


def _evidence(fits: _Fits, calibration: _Fits | None) -> NDArray[np.float64]:
    return np.array([fits[model].evidence(calibration[model] if calibration else None) for model in MODELS])


def _correlations(fits: _Fits) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.max([fit.squared() for fit in fits], axis=0)))


def _ahead(counts: NDArray[Any]) -> NDArray[Any]:
    """For each cycle, the sum over the stretch that starts there."""
    totals = np.cumsum(np.pad(counts, (1, _PRUNE_CYCLES - 1)))
    return np.asarray(totals[_PRUNE_CYCLES:] - totals[:-_PRUNE_CYCLES])


class _Sweep:
    """One pass over the secret. An earlier pass, mostly right, tells it how this device shows a write."""

    def __init__(
        self,
        firmware: FirmwareModel,
        layout: Layout,
        traces: SamePath,
        example: _Bytes,
        earlier: "_Sweep | None",
        *,
        afresh: bool,
    ) -> None:
        """Unless it starts `afresh`, it judges each byte with the others as the earlier pass left them.

        `example` is the known operand of one of the traces.
        """
        self.firmware, self.layout, self.traces, self._example = firmware, layout, traces, example
        self.products = layout.products[traces.visible[layout.products[:, 0]]]
        self.rivals: _Bytes = (
            earlier.rivals[:1] if earlier and not afresh else np.zeros((1, firmware.size), np.uint8)
        )
        """The best guess so far, and then those that the next byte must decide between."""
        self.afresh, self._behind, self._second_looks = afresh, np.zeros(1), _SECOND_LOOKS
        self.tried: NDArray[np.bool_] = np.full(firmware.size, not afresh)
        self.settled: NDArray[np.bool_] = np.zeros(firmware.size, bool)
        self.best, self.second, self.support = (
            np.zeros(firmware.size),
            np.zeros(firmware.size),
            np.zeros(firmware.size),
        )
        self.of_products: _Fits = self._fits(1)
        self.of_sums: _Fits = self._fits(1)
        self._for_products: _Fits | None
        self._for_sums: _Fits | None
        self._for_products, self._for_sums = (
            (earlier.of_products, earlier.of_sums) if earlier and afresh else (None, None)
        )

    @property
    def guess(self) -> _Bytes:
        return np.asarray(self.rivals[0])

    @property
    def hopeless(self) -> bool:
        """Whether noise would explain most winners so far."""
        return bool(np.median(self.support[self.settled]) < _CHANCE)

    def _fits(self, guesses: int) -> _Fits:
        return [PooledCorrelation(guesses, self.traces.neighbours) for _ in MODELS]

    def _overwrites(self, byte: int) -> NDArray[Any]:
        """Where a product of this byte meets another in r1:r0. In each row this byte's product is first."""
        rows = self.products[self.products[:, 4] >= 0]
        swapped = rows[rows[:, 2] != byte][:, [0, 3, 4, 1, 2]]
        return np.concatenate([rows[rows[:, 2] == byte], swapped[swapped[:, 2] == byte]])

    def _distances(self, byte: int) -> NDArray[Any]:
        """Those that a guess of this byte is enough to predict."""
        rows = self._overwrites(byte)
        return np.asarray(rows[(rows[:, 4] == byte) | self.tried[rows[:, 4]]])

    def _fit_products(self, guess: _Bytes, byte: int, values: NDArray[Any]) -> _Fits:
        fits = self._fits(len(values))
        for model, rows in (
            (WEIGHT, self.products[self.products[:, 2] == byte]),
            (DISTANCE, self._distances(byte)),
        ):
            cycles, index, _, index_before, byte_before = rows[:_MOST_PRODUCTS].T
            factors = np.where(byte_before == byte, values[:, None], guess[byte_before]) * (model == DISTANCE)
            for known, samples in self.traces.around(cycles):
                fits[model].update(
                    product_bits(values, known[:, index], known[:, index_before], factors), samples
                )
        return fits

    def _extend(self, guess: _Bytes, byte: int) -> NDArray[np.float64]:
        """Models × values of the byte."""
        return _evidence(self._fit_products(guess, byte, BYTES), self._for_products)

    def _shortlist(self, byte: int) -> _Bytes:
        """For each rival: 0, and each model's best values with the shifts of the very best."""
        shortlist = []
        for rank, guess in enumerate(self.rivals):
            ranked = np.argsort(-self._extend(guess, byte), axis=1, kind="stable")
            best = ranked[:, : 1 if rank else _SHORTLIST].ravel().tolist()
            values = sorted({0, int(guess[byte]), *best}.union(*map(shifts, ranked[:, 0].tolist())))
            shortlist.append(_varied(guess, byte, values))
        return np.unique(np.concatenate(shortlist), axis=0)

    def _on_path(self, guess: _Bytes) -> _Bytes:
        """Fills in the bytes that are still open so that the firmware branches as it did in the traces."""
        if self.layout.path is None:
            return guess
        fillers = np.random.default_rng(0).choice(np.array([0, 255], np.uint8), (31, len(guess)))
        options = np.vstack([guess, np.where(self.tried, guess, fillers)])
        cycles = self.firmware.cycles(np.tile(self._example, (len(options), 1)), options)
        return np.asarray(options[np.argmax(cycles == self.layout.path)])

    def _writes(self, byte: int) -> NDArray[np.bool_]:
        """Models × cycles: what can be predicted, in the stretch with most that rests on settled bytes."""
        needs = self.layout.needs
        own = needs[:, byte] & self.traces.visible
        sure = (own & ~needs[:, ~self.settled].any(axis=1)).sum(axis=0)
        # Far from its own products, a write may depend on the byte through no more than a sign.
        products = np.bincount(self.products[self.products[:, 2] == byte, 0], minlength=len(sure))
        start = int(np.argmax(_ahead(sure) * (1 + _PRUNE_CYCLES * (_ahead(products) > 0))))
        own[:, :start] = own[:, start + _PRUNE_CYCLES :] = False
        return np.asarray(own & ~needs[:, ~self.tried].any(axis=1))

    def _fit_writes(self, byte: int, shortlist: _Bytes) -> _Fits:
        wanted = self._writes(byte)
        cycles = np.flatnonzero(wanted.any(axis=0))
        guesses, fits = np.array([self._on_path(each) for each in shortlist]), self._fits(len(shortlist))
        for known, samples in self.traces.around(cycles):
            predicted = self.firmware.predict(known, guesses, cycles)
            for fit, predictions, chosen in zip(fits, predicted, wanted[:, cycles], strict=True):
                fit.update(predictions[..., chosen], samples[:, chosen])
        return fits

    def _judge(self, byte: int) -> None:
        shortlist, usual = (
            self._shortlist(byte),
            np.median(self.best[self.settled]) if self.settled.any() else 0,
        )
        blind = len(self._distances(byte)) <= _FEW and (self._for_sums is not None or not self.tried.any())
        self.tried[byte] = self.settled[byte] = True
        fits = None if blind else self._fit_writes(byte, shortlist)
        if (
            fits
            and self._second_looks
            and not self.hopeless
            and _correlations(fits).max() < _DOUBTFUL * usual
        ):
            fits, self._second_looks = None, self._second_looks - 1
        if fits is None:
            # Extending had no distances to go by, or ghost peaks have crowded the right value out.
            shortlist = np.unique(np.vstack([shortlist, _varied(self.guess, byte, BYTES)]), axis=0)
            fits = self._fit_writes(byte, shortlist)
        winner = self._prune(byte, shortlist, fits)
        products = self._fit_products(self.guess, byte, self.guess[[byte]])
        for model in MODELS:
            self.of_sums[model].learn(fits[model], winner)
            self.of_products[model].learn(products[model], 0)

    def _prune(self, byte: int, shortlist: _Bytes, fits: _Fits) -> int:
        """Keeps the best guess, and those that a few writes cannot tell from it, such as its shifts."""
        others = np.arange(self.firmware.size) != byte
        parents = (shortlist[:, None, others] == self.rivals[:, others]).all(axis=2).argmax(axis=1)
        own, correlations = _evidence(fits, self._for_sums).sum(axis=0), _correlations(fits)
        evidence = own + self._behind[parents]
        ranked = np.argsort(-evidence, kind="stable")
        winner = int(ranked[0])
        (self.best[byte], self.second[byte]), self.support[byte] = correlations[ranked[:2]], own[winner]

        odd, behind = shortlist // np.maximum(shortlist & -shortlist, 1), evidence - evidence[winner]
        close = behind >= -abs(own[winner]) * np.where(
            (odd == odd[winner]).all(axis=1), _SHIFT_MARGIN, _MARGIN
        )
        close |= (correlations == 0) & (parents == parents[winner])
        kept = ranked[close[ranked]][: _MOST_RIVALS if self.afresh else 1]
        self.rivals, self._behind = shortlist[kept], behind[kept]
        return winner

    def run(self) -> None:
        """Goes up from the lowest byte, on which the sums depend.

        Where a byte's products only ever meet those of a higher one, that one gets a first guess out of turn.
        """
        for byte in range(self.firmware.size):
            if len(self._distances(byte)) <= _FEW:
                for partner in np.unique(self._overwrites(byte)[:, 4]).tolist():
                    if not self.tried[partner] and len(self._distances(partner)) > _FEW:
                        self._judge(partner)
                        self.settled[partner] = False
                        break
            self._judge(byte)
            if byte >= _PATIENCE and self.hopeless:
                return


class ExtendAndPrune:
    """An `Attack`. Between calls it keeps what it has learnt of the firmware, and nothing of the traces."""

    def __init__(
        self,
        firmware: FirmwareModel,
        samples: slice = ALL,
        confirms: Callable[[Metadata, _Bytes], bool | None] | None = None,
    ) -> None:
        """`confirms` holds a guess against the public values. By default those are the product's outputs."""
        self._samples, self._confirms = samples, confirms or firmware.confirms
        self._firmware, self._known_size = firmware, firmware.simulator.call.inputs[firmware.known][1]
        self._moves = products_move(firmware, self._known_size)
        self._layouts: dict[int | None, Layout] = {}

    def __call__(self, view: Traces) -> Guess:
        public, path, example = view.source.metadata(range(_ROWS)), None, 0
        if self._moves and CYCLES in public:
            counts, first, repeats = np.unique(public[CYCLES], return_index=True, return_counts=True)
            path, example = int(counts[repeats.argmax()]), first[repeats.argmax()]
        if path not in self._layouts:
            self._layouts[path] = survey(self._firmware, self._known_size, path)
        layout, known = self._layouts[path], self._firmware.known
        traces = SamePath(view.source, known, path, layout.needs.shape[2], self._samples, _NEIGHBOURS)
        sweep = None
        for afresh in True, True, False:
            earlier, sweep = (
                sweep,
                _Sweep(self._firmware, layout, traces, public[known][example], sweep, afresh=afresh),
            )
            if not len(sweep.products):
                return Guess(products=0)
            sweep.run()
            confirmed = self._confirms(public, sweep.guess)
            if confirmed or sweep.hopeless:
                break
            if earlier and afresh and earlier.best.sum() > sweep.best.sum():
                sweep = earlier
        assert sweep
        if not sweep.settled.all():
            return Guess(products=len(sweep.products))
        figure = byte_figure(sweep.best, sweep.second)
        by_byte = [
            ByteGuess(byte=at, guess=f"{value:02x}", r=float(r), clear=bool(support > 3 * _CHANCE))
            for at, (value, r, support) in enumerate(zip(sweep.guess, sweep.best, sweep.support, strict=True))
        ]
        secret = {self._firmware.secret: sweep.guess.tobytes()}
        return Guess(secret, confirmed, figures=[figure], by_byte=by_byte, products=len(sweep.products))
