"""A report's "What to do next". It follows from the kinds of leak that were found."""

from collections.abc import Iterator, Sequence

from montleak.results.checks import UNDECIDED, ClassifierResult, TTestResult, Verdict, WelchResult
from montleak.results.leaks import Leak
from montleak.results.runs import RunResult
from montleak.results.stored import SnrResult
from montleak.results.text import counted, joined, location_text

_ENOUGH_STEPS, _MOST_NAMED = 4, 3


def _named(leaks: Sequence[Leak], *kinds: str) -> tuple[str, bool]:
    """One instruction of those kinds in each function, and whether there are several."""
    functions: dict[object, Leak] = {}
    for leak in leaks:
        # What only follows from another finding goes when that one does.
        if leak.kind in kinds and leak.instruction and not leak.follows:
            functions.setdefault(leak.function or leak.source, leak)
    names = [f"`{leak.instruction}` {location_text(leak)}" for leak in functions.values()]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"those in {counted(len(names) - _MOST_NAMED, 'more function')}"]
    return joined(names), len(names) > 1


def _code_repairs(run: RunResult, leaks: Sequence[Leak]) -> Iterator[str]:
    slow, _ = _named([leak for leak in leaks if leak.from_latency], "latency", "timing")
    if slow:
        yield f"Keep the data from {slow}, whose time depends on its operands on this core."
    leaks = [leak for leak in leaks if not leak.from_latency]
    branches, several = _named(leaks, "branch", "skip", "jump", "timing")
    if branches:
        more = " `--check taint` lists every such branch." * (bool(run.command) and "taint" not in run.checks)
        yield (
            f"Remove the data-dependent branch{'es' * several} {branches}: "
            f"run the same instructions for every input.{more}"
        )
    for kind, sentence in {
        "address": "Make the address of {} independent of the secret.",
        "peripheral": "Keep the secret from the peripheral that is written by {}.",
        "stack": "Before returning, wipe what is put on the stack by {}.",
    }.items():
        if names := _named(leaks, kind)[0]:
            yield sentence.format(names)
    if any(leak.kind == "register" for leak in leaks):
        yield "Clear the registers before returning. In C, end with `MONTLEAK_WIPE_REGISTERS()`."
    if not (slow or branches) and any(leak.kind in ("timing", "delay") for leak in leaks):
        yield "Find what makes one group take longer, and run the same instructions for every input."


def _power_repairs(run: RunResult, found: dict[str, list[Leak]]) -> Iterator[str]:
    power = {name: [leak for leak in own if leak.kind == "power"] for name, own in found.items()}
    leaking = [run.checks[name] for name in found]
    branching = any(
        leak.kind in ("branch", "skip", "timing") and not leak.from_latency
        for own in found.values()
        for leak in own
    )
    bit = next(iter(power.get("bit-tvla", ())), None)
    step_read = any(isinstance(each, ClassifierResult) and each.step_to_blame for each in leaking)
    if (bit or step_read) and not branching:
        place = f"`{bit.function}`" if bit and bit.function else "the step that decides"
        yield (
            f"Rework {place} so that no register, pointer or bus carries a value that follows the secret "
            "bit, or use a method that makes no such decision."
        )
    needed = min((each.traces_to_break for each in leaking if each.traces_to_break), default=None)
    if needed == 1:
        yield "Treat the secret as exposed. One trace was enough, so blinding alone will not protect it."
    elif needed:
        yield "Treat the secret as exposed. Fresh blinding or masks hinder attacks that need many traces."
    elif power.get("tvla") and run.settings.get("variant") and run.settings.get("blind", "none") == "none":
        yield "If an attacker can measure power, blind the operands afresh in each run."
    elif power.get("tvla") and isinstance(tvla := run.checks["tvla"], TTestResult) and tvla.lowest_order > 1:
        yield f"If attacks of order {tvla.lowest_order} matter to you, mask with more shares."
    elif power.get("tvla"):
        yield "Start at the worst peak of tvla, and mask or blind the value that is handled there."


def _repairs(run: RunResult) -> list[str]:
    found = {name: [leak for leak in run.checks[name].found if not leak.accepted] for name in run.unaccepted}
    # Counting cycles and tracking taint name a branch exactly, so they speak before the t-tests.
    leaks = sorted((leak for own in found.values() for leak in own), key=lambda leak: bool(leak.t))
    return [*_code_repairs(run, leaks), *_power_repairs(run, found)]


def _afterwards(run: RunResult) -> Iterator[str]:
    if run.unaccepted:
        gate = min(run.unaccepted, key=lambda name: (name == "tvla", name != "timing"))
        again = f"Run again after each change; `--fail-on {gate}` makes that a gate in CI."
        yield again if run.command else "Record and test again after each change."
    elif run.with_verdict(Verdict.LEAK):
        yield "Make sure that the reason for each accepted leak still holds for this device."
    elif run.with_verdict(Verdict.NO_LEAK):
        if any(isinstance(each, WelchResult) for name, each in run.checks.items() if name != "control"):
            masked = ", and for masked ones with `--order 2`" * (run.settings.get("order") == 1)
            yield f"Look for weaker leaks with more traces{masked}."
            if run.profile and run.settings.get("profile") != "strict":
                yield "Try `--profile strict`, which has every plausible source of leakage."
        else:
            yield "No t-test of power was made. Add `--check tvla` to make one."
    if run.simulated:
        yield "Confirm the result on a board before you rely on it."


def next_steps(run: RunResult) -> list[str]:
    """Every repair, and as much general advice as there is room for."""
    if run.control_failed:
        return ["Run again with another `--seed`.", "If the control fails again, mend the set-up first."]
    if isinstance(snr := run.checks.get("snr"), SnrResult):
        window = snr.nonlinear_window or snr.window
        # The window counts the samples as the preprocessing leaves them.
        same = "".join(f" --preprocess {each.step}" for each in snr.preprocessing or ())
        attack = f"Attack those samples with `montleak cpa{same} --window {window}`."
        return [attack if window else "Record more traces, or try `--preprocess align`."]
    steps = _repairs(run)
    if undecided := run.with_verdict(*UNDECIDED):
        steps.append(f"Do not count {joined(undecided, 'or')} as passed. The finding says what is lacking.")
    return [*steps, *_afterwards(run)][: max(_ENOUGH_STEPS, len(steps))]
