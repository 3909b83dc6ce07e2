"""`template`: a profiled attack (Chari, Rao and Rohatgi, CHES 2002).

For each byte, a classifier learns p(samples | label) on the attacker's own device, at the points of interest
with the highest SNR. A guess scores the sum of log p(samples | the label that it predicts) over the traces.

In a product the labels are the weights of the low half of a·b, or of Montgomery's quotient. Byte j of those
depends on bytes 0 to j of the secret, and changes with the known operand. Any other secret's labels are its
own bytes.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from montleak.analysis import SNR
from montleak.analysis.classifiers.templates import Template
from montleak.analysis.signal.peaks import thin
from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Attack, Guess, Method
from montleak.attacks.product.firmware_model import FirmwareModel
from montleak.capture.sources.base import Metadata, Source
from montleak.capture.sources.public import Public
from montleak.capture.traces import Traces
from montleak.leakage_models.hypotheses.products import (
    BYTES,
    column_weights,
    low_products,
    quotient_factor,
    weight,
)
from montleak.results.checks import AttackResult, NotApplicable, NoVerdict
from montleak.results.figures import Figure, Series
from montleak.targets.landmarks import Exponentiation, Product, Signature

_POINTS, _MOST_ATTACKED, _MOST_TRAINING, _SUMS_HELD = 24, 500, 50_000, 1 << 24
_FEWEST_TRAINING = 100
_BEAM = 8
"""Guesses that are carried from one byte to the next."""


@dataclass(frozen=True)
class _Labels:
    """What the classifiers learn to tell apart."""

    secret: str
    size: int
    product: Product | None

    @property
    def classes(self) -> int:
        return 9 if self.product else 256

    def known(self, metadata: Metadata) -> NDArray[np.uint8]:
        """For a product: the operand by which the secret is multiplied, in effect."""
        assert self.product
        return low_products(metadata[self.product.known], quotient_factor(self.product.modulus, self.size))

    def of(self, metadata: Metadata) -> NDArray[np.uint8]:
        """Traces × bytes, from traces whose secrets are known."""
        secrets = metadata[self.secret]
        return weight(low_products(self.known(metadata), secrets)) if self.product else secrets


def _labels(attacker: Attacker) -> _Labels:
    intermediate = attacker.landmarks.intermediate
    secrets = [each for each in attacker.secrets if not each.ephemeral]
    if isinstance(intermediate, Signature) and not attacker.windowed:
        window = intermediate.key_product.function
        raise NotApplicable(f"A whole signature is too long for templates. Use --window {window}.")
    if isinstance(intermediate, Exponentiation):
        raise NotApplicable("Templates are built for an operand's bytes. `spa` and `cpa` attack an exponent.")
    if len(secrets) != 1:
        raise NotApplicable(
            f"Templates are built for one secret input, and {attacker.target_name} has {len(secrets)}."
        )
    (secret,) = secrets
    if isinstance(intermediate, Product) and attacker.inputs[intermediate.known].size == secret.size:
        return _Labels(secret.name, secret.size, intermediate)
    return _Labels(secret.name, secret.size, None)


def _points_of_interest(
    attacker: Attacker, source: Source, labels: _Labels
) -> tuple[NDArray[np.intp], Figure]:
    """Bytes × the samples with the highest SNR."""
    width, step = source.width(), max(64, _SUMS_HELD // (labels.size * labels.classes))
    advance = attacker.progress("SNR", source.count * len(range(0, width, step)))
    points, heights, curve = np.zeros((labels.size, 0), np.intp), np.zeros((labels.size, 0)), []
    for start in range(0, width, step):
        snr, samples = SNR(labels.classes, threads=attacker.threads), slice(start, start + step)
        for batch in source.batches(range(source.count), samples):
            block = source.read(batch, samples)
            snr.update(block.traces, labels.of(source.metadata(batch)), block.lengths)
            advance(len(batch))
        # Where few traces reach, chance alone gives a high SNR.
        ratios = np.minimum(snr.result(), 1e6) * (2 * snr.counts >= source.count)
        curve.append(ratios.max(axis=0))
        points = np.hstack([points, np.broadcast_to(start + np.arange(ratios.shape[1]), ratios.shape)])
        heights = np.hstack([heights, ratios])
        best = np.argsort(-heights, axis=1, kind="stable")[:, :_POINTS]
        points, heights = np.take_along_axis(points, best, 1), np.take_along_axis(heights, best, 1)
    whole = np.concatenate(curve)
    kept = thin(whole, -(-len(whole) // 8000))
    series = Series("the best byte's SNR", kept.tolist(), whole[kept].round(4).tolist())
    caption = "In the labelled traces. Each byte's highest samples are its points of interest."
    return points, Figure("snr", "Signal-to-noise ratio", "sample", "SNR", [series], caption)


class TemplateAttack(Method):
    check, question = "template", "Does an attacker who trained on a like device get the secret?"
    fewest_traces = 1

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        self._labels, self.labelled_traces = _labels(attacker), attacker.traces

    def traces(self) -> int:
        return min(self.attacker.traces, _MOST_ATTACKED)

    def prepare(self) -> None:
        attacker, labels = self.attacker, self._labels
        if self.labelled_traces < (fewest := max(_FEWEST_TRAINING, 4 * labels.classes)):
            reason = f"Templates of {labels.classes} classes need {fewest:,} labelled traces or more."
            raise NoVerdict(f"{reason} Raise --traces.", self.labelled_traces)
        training = attacker.labelled(self.labelled_traces)
        self._points, self._figure = _points_of_interest(attacker, training, labels)
        view = Traces(Public(training, _MOST_TRAINING))
        features, classes = self._features(view), labels.of(training.metadata(range(len(view))))
        self._templates = [
            Template(features[:, byte], classes[:, byte], labels.classes, attacker.options.classifier)
            for byte in range(labels.size)
        ]
        self._firmware = labels.product and FirmwareModel.of(
            attacker.simulator, labels.product.known, labels.secret, attacker.threads
        )

    def _features(self, view: Traces) -> NDArray[np.float32]:
        """Traces × bytes × points of interest. A point beyond the end of every trace is 0."""
        features, inside = (
            np.zeros((len(view), *self._points.shape), np.float32),
            self._points < view.shape[1],
        )
        features[:, inside] = view[:, self._points[inside]]
        return features

    def new_attack(self) -> Attack:
        return self._attack

    def _attack(self, view: Traces) -> Guess:
        features, public, firmware = (
            self._features(view),
            view.source.metadata(range(len(view))),
            self._firmware,
        )
        known = self._labels.known(public) if firmware else None
        beam, scores = [b""], np.zeros(1)
        for byte, template in enumerate(self._templates):
            likelihoods = template.log_likelihoods(features[:, byte])
            predicted = [BYTES[None] if known is None else column_weights(known, lower) for lower in beam]
            totals = scores[:, None] + [
                np.take_along_axis(likelihoods, each, 1).sum(axis=0) for each in predicted
            ]
            best = np.argsort(-totals, axis=None, kind="stable")[:_BEAM]
            beam, scores = [beam[at // 256] + bytes([at % 256]) for at in best], totals.ravel()[best]
        fits = [
            firmware.confirms(public, np.frombuffer(each, np.uint8)) if firmware else None for each in beam
        ]
        chosen = fits.index(True) if True in fits else 0
        return Guess({self._labels.secret: beam[chosen]}, fits[chosen], figures=[self._figure])

    def guesses_tried(self, attempts: int) -> int:
        return _BEAM * attempts if self._firmware else 1

    def review(self, result: AttackResult, guess: Guess, victim: Source) -> AttackResult:
        chosen = self.attacker.options.classifier
        classifier = "LDA" if chosen is None else " ".join(repr(chosen).split())
        details = {"training_traces": self.labelled_traces, "points": _POINTS, "classifier": classifier}
        return replace(result, details=details).saying(
            f"It was trained on {self.labelled_traces:,} other traces."
        )
