"""Writes a run's conclusion, its `meaning`. It follows from the results, never from a variant's name."""

from collections.abc import Mapping

from montleak.results.checks import (
    UNDECIDED,
    ClassifierResult,
    Result,
    TaintResult,
    TimingResult,
    TTestResult,
    Verdict,
)
from montleak.targets.landmarks import Exponentiation
from montleak.targets.target import Target

Results = Mapping[str, Result]


def _verdict(results: Results, check: str) -> Verdict | None:
    return results[check].verdict if check in results else None


def _bit_sentences(results: Results, step: str) -> list[str]:
    found, sentences = results.get("spa"), []
    spa = found if isinstance(found, ClassifierResult) else None
    accuracy = f"{spa.accuracy:.1%} of the time" if spa and spa.verdict == Verdict.LEAK else None
    read = spa and accuracy and spa.step_to_blame is not False
    leaks = results["bit-tvla"].found if _verdict(results, "bit-tvla") == Verdict.LEAK else ()
    if leaks and all(leak.in_time for leak in leaks) and not read:
        sentences.append(f"The {step} shows its secret bit in the time that it takes.")
    elif leaks or read:
        opening = (
            "Constant time is not enough here: the"
            if _verdict(results, "timing") == Verdict.NO_LEAK
            else "The"
        )
        one_trace = f", and a single trace reads it {accuracy}" if read else ""
        sentences.append(f"{opening} {step} shows its secret bit in the power{one_trace}.")
    elif _verdict(results, "bit-tvla") == Verdict.NO_LEAK:
        sentences.append(f"The {step} by itself showed no sign of its secret bit.")
    if accuracy and not read:
        sentences.append(
            f"One trace reads that bit {accuracy}, and the operands' own leakage may account for that."
        )
    if spa and 0 in spa.class_counts:
        sentences.append(
            "With these operands that bit never changes; other operands or moduli may change it."
        )
    return sentences


def _timing_sentences(timing: Result | None, secrets_only: bool) -> list[str]:
    if timing and timing.verdict == Verdict.LEAK:
        what = "the secret" if secrets_only else "the data"
        return [f"The running time depends on {what}, so a stopwatch is enough to learn about it."]
    if not isinstance(timing, TimingResult) or timing.verdict != Verdict.NO_LEAK:
        return []
    if timing.follows_public:
        return ["The running time changed with the public or random inputs, and never with the secret alone."]
    return ["The running time was the same for every input tried."]


def _taint_sentences(taint: Result | None, timing: Verdict | None) -> list[str]:
    if not isinstance(taint, TaintResult):
        return []
    if taint.verdict == Verdict.NO_LEAK:
        extent = "for any input" if taint.every_input else "on the paths that were run"
        return [f"No branch or address depends on a secret, {extent}. That says nothing of power."]
    sentences, kinds = [], {leak.kind for leak in taint.leaks if taint.verdict == Verdict.LEAK}
    steers = kinds - {"address", "peripheral", "latency"}
    if steers and timing == Verdict.NO_LEAK:
        sentences.append(
            "Yet a secret decides which instructions run: either the paths take equally long, "
            "which power still tells apart, or no input that was tried took the other."
        )
    elif steers:
        sentences.append("A secret decides which instructions run.")
    if "latency" in kinds:
        sentences.append(
            "A secret is multiplied or divided by an instruction whose time depends on its operands."
        )
    if "address" in kinds:
        sentences.append(
            "A secret decides an address. That costs no time on a device without a cache, "
            "but may show in the power."
        )
    if "peripheral" in kinds:
        sentences.append("A secret is written to a pin or a peripheral.")
    return sentences


def _power_leak_sentence(tvla: TTestResult, secrets_only: bool) -> str:
    if not secrets_only:
        return (
            "The operands show in the power. All unblinded arithmetic fails fixed against random, "
            "so that verdict does not tell one variant from another."
        )
    order = min(tvla.lowest_order, *(leak.order or 1 for leak in tvla.leaks))
    if order > 1:
        return (
            f"The secret shows in the power at order {order}, and at no lower one: the means are alike, "
            "as masking makes them, and the samples' distributions are not."
        )
    return "The secret shows in the power, as it does wherever code handles it without a mask."


def _power_sentences(tvla: Result | None, secrets_only: bool) -> list[str]:
    if not isinstance(tvla, TTestResult):
        return []
    if tvla.verdict == Verdict.LEAK and all(leak.in_time for leak in tvla.leaks):
        return ["What tvla found is a difference in time between its groups, and none in a sample's power."]
    if tvla.verdict == Verdict.LEAK:
        return [_power_leak_sentence(tvla, secrets_only)]
    if tvla.verdict == Verdict.NO_LEAK and secrets_only:
        higher = " Masked code may still leak at a higher one: try --order 2." * (tvla.order == 1)
        return [f"The secret did not show in the power, up to order {tvla.order}.{higher}"]
    return []


def conclusion(results: Results, target: Target) -> list[str]:
    if _verdict(results, "control") == Verdict.LEAK:
        return [
            "The set-up raised an alarm between two groups that were drawn alike, so no verdict of this run "
            "can be trusted. Run it again with another seed; if it fails again, mend the set-up."
        ]
    secrets_only, landmarks = target.blueprint.secrets_only, target.blueprint.landmarks
    sentences = _timing_sentences(results.get("timing"), secrets_only)
    sentences += _taint_sentences(results.get("taint"), _verdict(results, "timing"))
    if _verdict(results, "residue") == Verdict.LEAK:
        sentences.append("A secret outlives the call, where later code or a fault could read it.")
    if broke := [name for name, each in results.items() if each.traces_to_break]:
        secret = "exponent" if isinstance(landmarks.intermediate, Exponentiation) else "secret"
        sentences.append(f"The whole {secret} was recovered by {' and by '.join(broke)}.")
    if landmarks.step:
        sentences += _bit_sentences(results, landmarks.step.title)
    sentences += _power_sentences(results.get("tvla"), secrets_only)
    if accepted := [name for name, each in results.items() if each.accepted]:
        sentences.append(f"What {' and '.join(accepted)} found is accepted, so it fails no gate.")
    if open_ones := [name for name, each in results.items() if each.verdict in UNDECIDED]:
        sentences.append(f"No verdict was reached by {' or '.join(open_ones)}, which is not a pass.")
    if all(each.verdict != Verdict.LEAK for each in results.values()):
        sentences.append(
            "Finding no leak is no proof that there is none: it holds for these checks and traces."
        )
    return sentences
