"""The tables below a report's first screen: a check's figures, its leaks, the cost and the method."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from montleak.reports import wording
from montleak.reports.overview import coverage, is_unconfirmed
from montleak.results.checks import (
    AttackResult,
    ClassifierResult,
    ResidueResult,
    Result,
    Span,
    TaintResult,
    TimingResult,
    TTestResult,
    WelchResult,
)
from montleak.results.evidence import TITLES, Fact
from montleak.results.figures import PublishedCost
from montleak.results.leaks import Leak, Moment
from montleak.results.runs import RunResult
from montleak.results.serialise import to_plain
from montleak.results.stored import KeyResult, SnrResult
from montleak.results.text import counted, interval_text, rank_text, snr_text, span_text, t_text

_LABELS = {
    "group_counts": "Traces in each group",
    "class_counts": "Traces with bit 0 and bit 1",
    "samples": "Samples used of each trace",
    "samples_untested": "Samples that too few traces reach",
    "order": "Highest order tested",
    "alpha": "Chance of a false alarm",
    "max_t": "Largest |t| in the samples",
    "max_t_by_order": "Largest |t| at each order",
    "verdict_by_order": "Verdict at each order",
    "samples_over_threshold": "Samples over the threshold",
    "samples_over_4_5": "Samples over 4.5",
    "min_effect": "Smallest effect that would show (Cohen's d)",
    "confirmed": "Confirmed independently",
    "traces_to_detect": "Traces that this check needs for its verdict",
    "path_known": "The traces' path through the code is known",
    "window_start_differs": "The window's start differs between the groups",
    "stack_bytes": "Bytes of the stack that hold a secret",
    "registers": "Registers that hold a secret",
    "every_input": "It holds for every input",
    "leak_count": "Places that leak",
    "distinct_counts": "Different cycle counts",
    "traces_needed": "Traces with which half of the trials succeed",
    "edge_cases": "Cycles on edge cases",
    "bit_rate": "Share of secret bits that are 1",
    "accuracy": "Balanced accuracy",
    "accuracy_before": "Accuracy before the step",
    "accuracy_bound": "Lower confidence bound",
    "accuracy_upper_bound": "Upper confidence bound",
    "pair_window": "Samples among which pairs were sought",
    "min_accuracy": "Accuracy that counts as a leak",
    "step_to_blame": "The step adds to it",
    "step_sample": "The step starts at sample",
    "points": "Samples that the classifier reads",
    "recovered": "Best guess (hex, memory order)",
    "success": "The attack succeeded",
    "success_interval": "Success rate (exact 95% interval)",
    "round_key": "Last round key",
    "keys_searched": "Keys tried against the outputs",
    "unfit_outputs": "Outputs that do not fit the key",
    "key_rank": "Rank of the true key",
    "key_rank_bounds": "Bounds on that rank",
    "max_snr": "Largest SNR",
    "nonlinear_window": "Window of the nonlinear part",
    "clock_hz": "Target clock (Hz)",
    "adc_hz": "ADC clock (Hz)",
    "gain_db": "Gain (dB)",
}
_OWN_LABELS: dict[type[Result], dict[str, str]] = {
    TimingResult: {"traces": "Random inputs", "cycles": "Cycles on random inputs"},
    TaintResult: {"traces": "Inputs that were followed"},
    ResidueResult: {"traces": "Inputs that were followed"},
    AttackResult: {
        "success": "The first trial succeeded",
        "recovered": "Its guess (hex, memory order)",
        "right_bytes": "Right bytes in that guess",
        "confirmed": "The public values confirm that guess",
    },
    KeyResult: {"traces_needed": "Traces needed", "confirmed": "The stored outputs confirm the key"},
}
"""Where a key means something else in one family of results."""
_SHOWN_ELSEWHERE = {"question", "verdict", "summary", "simulated", "lengths", "leaks", "first_divergence"}
_SHOWN_ELSEWHERE |= {"evidence", "covers", "fingerprints"}
_LONGEST_LIST, _LONGEST_TEXT = 8, 600
_KINDS = {
    "branch": "after this branch",
    "timing": "traces differ in length",
    "delay": "traces differ in delay",
    "latency": "after its time varies",
    "power": "",
}
_DECISIONS = {kind: f"the data decides this {kind}" for kind in ("branch", "skip", "jump", "address")} | {
    "latency": "the data decides how long it takes",
    "peripheral": "a secret goes to a pin or a peripheral",
    "stack": "leaves a secret on the stack",
    "register": "leaves a secret in a register",
}


def _value_text(key: str, value: Any) -> str | None:
    """A JSON value for a table's cell; None if it does not fit one."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return rank_text(value) if key.startswith("key_rank") else f"{value:,}"
    if isinstance(value, float):
        if key == "threshold":
            return f"{value:.2f}"
        if key == "max_snr":
            return snr_text(value)
        if key.startswith("max_t"):
            return t_text(value)
        if "accuracy" in key or key.endswith(("_rate", "_share")):
            return f"{value:.1%}"
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"
    if isinstance(value, str):
        if key == "verdict_by_order":
            return value.replace("-", " ")
        return value if len(value) <= _LONGEST_TEXT else value[:_LONGEST_TEXT] + "…"
    if isinstance(value, Mapping) and {"min", "max"} <= value.keys():
        return span_text(Span(value["min"], value["max"]))
    if key == "success_interval":
        return interval_text(value)
    if isinstance(value, list) and 0 < len(value) <= _LONGEST_LIST:
        parts = [_value_text(key, each) for each in value]
        return "; ".join(filter(None, parts)) if all(parts) else None
    return None


def _label(key: str) -> str:
    return _LABELS.get(key, key.replace("_", " ").capitalize())


def facts(result: Result) -> dict[str, str]:
    """Every plain figure of a result, under its label or else its key."""
    entry = to_plain(result)
    hidden = _SHOWN_ELSEWHERE | ({"max_t_by_order", "verdict_by_order"} if entry.get("order") == 1 else set())
    if is_unconfirmed(result):
        hidden |= {"success", "trials", "success_interval"}
    if isinstance(result, TTestResult) and not result.leaks:
        hidden |= {"confirmed"}  # It speaks of leaks, and would read as a doubt about the pass.
    texts = {key: _value_text(key, value) for key, value in entry.items() if key not in hidden}
    own = _OWN_LABELS.get(type(result), {})
    return {own.get(key) or _label(key): text for key, text in texts.items() if text}


def evidence_rows(result: Result) -> list[tuple[str, Fact]]:
    return [(TITLES[row], fact) for row, fact in (result.evidence or {}).items()]


def _partner_text(partner: Moment) -> str:
    if partner.address is None:
        return f"sample {partner.sample:,}"
    return f"`{partner.instruction}` at {partner.source or hex(partner.address)}"


def leak_notes(leak: Leak) -> list[str]:
    """What else is known of a leak, in a few words each."""
    notes = [
        not (leak.cause and leak.t) and (_KINDS if leak.t else _DECISIONS).get(leak.kind, leak.kind),
        leak.cause,
        leak.called_from and f"called from {leak.called_from}",
        leak.follows and f"follows from {leak.follows}",
        len(leak.addresses or ()) > 1 and f"{len(leak.addresses or ()):,} instructions",
        leak.left_in and f"in {', '.join(leak.left_in[:8])}{' and more' * (len(leak.left_in) > 8)}",
        leak.partner and f"with {_partner_text(leak.partner)}",
        (leak.order or 1) > 1 and f"order {leak.order}",
        leak.traces_to_detect and f"shows in about {counted(leak.traces_to_detect, 'trace')}",
        leak.confirmed is False and "not confirmed by both halves",
        leak.accepted and f"accepted: {leak.accepted}",
    ]
    return [str(note) for note in notes if note]


def listing_caveat(result: Result) -> str:
    """Why a line without colour may leak all the same."""
    reasons = []
    if isinstance(result, TTestResult | TimingResult) and result.first_divergence:
        reasons.append("where an instruction has put the traces out of step, it takes the blame")
    if isinstance(result, WelchResult):
        reasons.append("only the strongest peaks are traced, and one can hide a weaker neighbour")
    return f"A line without colour is not cleared: {'; '.join(reasons)}." if reasons else ""


class CostRow(NamedTuple):
    name: str
    origin: str
    device: str
    cycles: Span
    code_bytes: int | None


def cost_rows(run: RunResult, published: PublishedCost | None) -> list[CostRow]:
    """Our cycles and a paper's, counted alike where that is possible."""
    if not run.cycles:
        return []
    target, origin = run.target, "this run, simulated" if run.simulated else "this run"
    ours = CostRow(target.name, origin, target.device or "", run.cycles, target.code_bytes or None)
    if not published:
        return [ours]
    theirs = Span(published.cycles, published.cycles)
    return [
        ours._replace(cycles=published.counted_alike(run.cycles)),
        CostRow(
            published.variant, f"published by {published.paper}", "ATmega128", theirs, published.code_bytes
        ),
    ]


def cost_notes(run: RunResult, published: PublishedCost | None) -> Iterator[str]:
    if not (published and run.cycles):
        return
    if published.variant != run.target.name:
        yield "No paper gives a figure for this variant, so the published record stands beside it."
    if published.counted == "body":
        who = "Both counts leave" if published.overhead else "Only the paper's count leaves"
        yield f"{who} out saving registers, restoring them and returning."
    if run.settings.get("device") != "atmega128":
        yield "The devices differ. For a like-for-like count, run with `--device atmega128`."
    elif published.overhead or published.counted == "call":
        change = published.excess(run.cycles)
        yield f"This code takes {abs(change):.1%} {'more' if change > 0 else 'fewer'} cycles."


def method(checks: Mapping[str, Result]) -> dict[str, str]:
    """A paragraph for each family of checks that ran."""
    paragraphs = {
        WelchResult: (
            "t-tests",
            "Welch's t compares two groups of traces at every sample. The threshold is corrected for the "
            "number of samples and orders, so that the chance of a false alarm holds for a whole check. "
            "A peak is moved back by the lag of the power pulse, where that is known, before an instruction "
            "is blamed. Once paths part, a sample has no single instruction, and the branch is blamed.",
        ),
        TimingResult: (
            "Timing",
            "Cycles are counted on random inputs and on edge cases such as 0, 1 and all ones. "
            "A count that changes with the operands or, in your own code, with the secret is a leak.",
        ),
        TaintResult: (
            "Taint",
            "The simulator follows which bits depend on a secret, and names each branch, skip, address and "
            "write to a peripheral that one of them decides. "
            "It sees only the paths that the inputs take.",
        ),
        ResidueResult: (
            "Residue",
            "The simulator follows which bits depend on a secret, and looks for them in the stack and in the "
            "registers once the function has returned. Its outputs and its return value do not count.",
        ),
        ClassifierResult: (
            "Reading one trace",
            "Classifiers on samples (order 1) and on products of pairs of samples (order 2) learn from "
            "labelled traces. The best is scored on others that none has seen. "
            "It is a leak if the exact lower confidence bound of its balanced accuracy is above chance.",
        ),
        AttackResult: (
            "Attacks",
            "An attack sees traces and public inputs. The secret only scores its guess. "
            "The interval of the success rate is Clopper and Pearson's. "
            "An attack that fails proves nothing, so its verdict is inconclusive.",
        ),
        KeyResult: (
            "Bytes of a key",
            "Each guess of a byte is scored by its highest correlation with any sample. A byte is clear if "
            "neither chance, nor another guess, nor the known input without a key explains that peak. "
            "The rank of the whole key comes from convolving histograms of the scores.",
        ),
        SnrResult: (
            "SNR",
            "Traces are put in classes by the value of a byte. The SNR is the variance between the classes "
            "over that within them, and its threshold is an F-test's, corrected for the number of samples "
            "and bytes. A known input that shows is no leak of a key.",
        ),
    }
    found = dict(
        text
        for family, text in paragraphs.items()
        if any(isinstance(each, family) for each in checks.values())
    )
    if "control" in checks:
        found["Control"] = (
            "Two groups drawn alike go through the same t-test. If they differ, the set-up is at fault."
        )
    return found


def limits(run: RunResult) -> dict[str, str]:
    found = {
        "Scope": "“No leak detected” holds for these checks, inputs and numbers of traces, and is no proof. "
        "A leak shows that data can be seen, not by itself that a key can be recovered."
    }
    if narrowed := coverage(run):
        found["Coverage"] = " ".join(narrowed)
    if profile := run.profile:
        described = f" ({profile.description})" if profile.description else ""
        found["Simulated power"] = (
            f"The traces come from the profile {run.settings['profile']}{described}. "
            "A real chip can leak in ways that a profile leaves out."
        )
        found["Measured terms of the profile"] = profile.measured or "The profile names none."
        found["Assumed terms of the profile"] = profile.assumed or "The profile names none."
    else:
        found["Traces"] = wording.origin_text(run)
    return found


def bench(run: RunResult) -> dict[str, str]:
    """What a board run recorded of its scope: one value, or one for each campaign where they differ."""
    scopes, found = run.scope or {}, {}
    for key in dict.fromkeys(key for scope in scopes.values() for key in scope):
        texts = {name: _value_text(key, scope[key]) for name, scope in scopes.items() if key in scope}
        apart = "; ".join(f"{name} {text}" for name, text in texts.items())
        if any(texts.values()):
            found[_label(key)] = apart if len(set(texts.values())) > 1 else next(filter(None, texts.values()))
    return found


def command_words(run: RunResult) -> Sequence[str]:
    """The command that gives the results again, in pieces between which a line may break."""
    if run.command:
        return [shlex.quote(word) for word in shlex.split(run.command)]
    settings = dict(run.settings)
    names = settings.pop("files", None)
    files = [
        f"./{name}" if name.startswith("-") else name for name in (names if isinstance(names, list) else ())
    ]
    flags = [
        f"--{name.replace('_', '-')}" + ("" if each is True else f"={each}")
        for name, value in settings.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and each is not False
    ]
    # `montleak tvla` calls its result a control where both groups were drawn alike.
    commands = ["tvla" if name == "control" else name for name in run.checks]
    return [shlex.quote(word) for word in ("montleak", *commands, *files, *flags)]
