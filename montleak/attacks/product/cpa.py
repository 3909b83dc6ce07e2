"""`cpa` on the product of a known and a secret operand. `extend_prune` and `words` have the methods."""

from functools import cached_property

from montleak.attacks.attacker import Attacker
from montleak.attacks.base import Attack, Method
from montleak.attacks.product.extend_prune import ExtendAndPrune
from montleak.attacks.product.firmware_model import FirmwareModel
from montleak.attacks.product.words import WordAttack
from montleak.capture.sources.base import ALL
from montleak.results.checks import NotApplicable
from montleak.targets.landmarks import Product


def firmware_attack(firmware: FirmwareModel, samples: slice = ALL) -> Attack:
    """The attack that suits the processor's multiplier."""
    bytewise = firmware.simulator.firmware.device.architecture.word_bytes == 1
    return ExtendAndPrune(firmware, samples) if bytewise else WordAttack(firmware, samples)


class ProductCpa(Method):
    check, question = "cpa", "Do known inputs and their traces give the secret away?"
    goal, fewest_traces = "the whole secret operand", 5

    def __init__(self, attacker: Attacker) -> None:
        super().__init__(attacker)
        product = attacker.landmarks.intermediate
        if not isinstance(product, Product):
            raise NotApplicable(
                f"{attacker.target_name} declares no product of a known operand and a secret."
            )
        self._product = product

    @cached_property
    def _attack(self) -> Attack:
        attacker, product = self.attacker, self._product
        return firmware_attack(
            FirmwareModel.of(attacker.simulator, product.known, product.secret, attacker.threads)
        )

    def new_attack(self) -> Attack:
        return self._attack
