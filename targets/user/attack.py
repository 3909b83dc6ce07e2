"""The landmarks of a user's target, from its `[attack]` table and its hooks."""

from montleak.errors import InputError
from montleak.targets.firmware.elf import Firmware
from montleak.targets.landmarks import Bytewise, Landmarks, Product, Step
from montleak.targets.routine import Routine
from montleak.targets.user.target_file import TargetFile


def _step(file: TargetFile, routine: Routine, firmware: Firmware) -> Step | None:
    """Without `attack.step`, a hook that gives a decision makes the whole call the step."""
    hooks, function = file.hooks, file.keys.attack.step if file.keys.attack else None
    if function is None:
        if hooks and "secret" in hooks:
            raise file.root.wrong("attack.step", "is missing, and the hook secret needs it")
        return Step(routine.function, "routine") if hooks and hooks.decider and not routine.exchange else None
    if not (hooks and hooks.decider):
        raise file.root.wrong("attack.step", "needs the hook bits(fields), which gives each call's decision")
    try:
        firmware.function(function)
    except InputError as error:
        raise file.root.blamed("attack.step", InputError(f"{error} It must not be inlined.")) from None
    spell = (lambda bits, public: hooks.secret(bits)) if "secret" in hooks else None
    return Step(function, f"function {function}", secret=spell)


def _intermediate(file: TargetFile, routine: Routine) -> Product | Bytewise | None:
    """Without the hook, a public field `a` and a secret field `b` declare a product."""
    roles = {each.name: each.role for each in routine.inputs}
    if not (file.hooks and "intermediate" in file.hooks):
        return Product("a", "b") if (roles.get("a"), roles.get("b")) == ("public", "secret") else None
    secrets = [name for name, role in roles.items() if role == "secret"]
    if len(secrets) != 1:
        raise file.root.wrong("fields", f"has {len(secrets)} secrets, and the hook intermediate guesses one")
    return Bytewise(secrets[0], file.hooks.intermediate_weights)


def read_landmarks(file: TargetFile, routine: Routine, firmware: Firmware) -> Landmarks:
    landmarks = Landmarks(_step(file, routine, firmware), _intermediate(file, routine))
    if file.keys.attack is not None and landmarks == Landmarks():
        raise file.root.wrong("attack", "declares nothing. Give it a step, or write the hook intermediate")
    return landmarks
