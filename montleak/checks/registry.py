"""Every check and attack, in the order in which a run takes them."""

from contextlib import suppress
from dataclasses import replace

from montleak.attacks.bytewise import BytewiseCpa
from montleak.attacks.ecdsa.cpa import KeyCpa
from montleak.attacks.ecdsa.spa import NonceHorizontal, NonceSpa
from montleak.attacks.ecdsa.timing import NonceTiming
from montleak.attacks.exponent.correlation import ExponentCpa
from montleak.attacks.exponent.horizontal import Horizontal
from montleak.attacks.exponent.spa import ExponentSpa
from montleak.attacks.exponent.timing import TimingAttack
from montleak.attacks.own import OwnAttack
from montleak.attacks.product.cpa import ProductCpa
from montleak.attacks.rsa.exponent import RsaHorizontal, SequenceSpa
from montleak.attacks.rsa.recombination import RecombinationSpa
from montleak.attacks.rsa.timing import RsaTiming
from montleak.attacks.steps import StepHorizontal, StepSpa
from montleak.attacks.template import TemplateAttack
from montleak.checks.attack import attack_check
from montleak.checks.base import Check, Job, Setup
from montleak.checks.bit_tvla import BIT_TVLA
from montleak.checks.bivariate import BIVARIATE
from montleak.checks.control import CONTROL
from montleak.checks.input_tvla import INPUT_TVLA
from montleak.checks.residue import RESIDUE
from montleak.checks.spa import SPA
from montleak.checks.taint import TAINT
from montleak.checks.timing import TIMING
from montleak.checks.tvla import TVLA
from montleak.results.checks import NotApplicable

_LISTED = (
    CONTROL,
    TIMING,
    TAINT,
    RESIDUE,
    TVLA,
    INPUT_TVLA,
    BIT_TVLA,
    BIVARIATE,
    attack_check(ExponentSpa),
    attack_check(SequenceSpa),
    attack_check(RecombinationSpa),
    attack_check(NonceSpa),
    attack_check(StepSpa),
    SPA,
    attack_check(ExponentCpa),
    attack_check(KeyCpa),
    attack_check(BytewiseCpa),
    attack_check(ProductCpa),
    attack_check(TemplateAttack),
    attack_check(Horizontal),
    attack_check(RsaHorizontal),
    attack_check(NonceHorizontal),
    attack_check(StepHorizontal),
    attack_check(NonceTiming),
    attack_check(RsaTiming),
    attack_check(TimingAttack),
    attack_check(OwnAttack),
)
"""Of several with one id, a run uses the first that applies to its target."""


def _first_that_applies(check_id: str) -> Check:
    *special, general = (each for each in _LISTED if each.id == check_id)

    def plan(setup: Setup) -> Job:
        for check in special:
            with suppress(NotApplicable):
                return check.plan(setup)
        return general.plan(setup)

    return replace(general, plan=plan)


CHECKS = {check.id: _first_that_applies(check.id) for check in _LISTED}
DEFAULT_CHECKS = ("control", "timing", "tvla", "bit-tvla", "spa")
OWN_DEFAULT_CHECKS = ("control", "timing", "taint", "tvla")
"""For a user's own target."""
