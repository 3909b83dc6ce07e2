"""Flags that several commands share. One that is not given is None, and the evaluation fills it in."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from montleak.cli import output
from montleak.errors import InputError

Command = Callable[..., None]


def option(kind: type, metavar: str, about: str) -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=about, show_default=False)]


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

TARGET = {
    # Lists, so that `with_flags` sees a second one and can refuse it.
    "variant": option(list[str], "NAME", "What to run. `montleak variants` lists the names."),
    "target": option(list[Path], "FILE.toml", "Your own firmware, in place of a variant."),
    "bits": option(int, "N", "Operand size, a multiple of 32. Default: the modulus's, or 256; RSA, 512."),
    "modulus": option(str, "M", "secp160r1, p192, p224, p256, p25519, rsa, opf, or an odd number."),
    "device": option(str, "D", "Such as atxmega128d4 (default), atmega2560 or cortex-m4, or a device file."),
    "cache": option(
        int, "E", "Bytes that operand caching keeps in registers, 2 to 10. On ARM, words: 2 or 3."
    ),
    "schedule": option(str, "S", "For exp-* and rsa-crt-*: square-multiply, always, ladder or window."),
    "blind": option(str, "WHAT", "For exp-* and rsa-crt-*: base, exponent, or base,exponent. Default: none."),
    "exponent_bits": option(int, "N", "For exp-*: the exponent's length, at most --bits. Default: 64."),
    "curve": option(str, "C", "For ecdsa-*: p256 (default), secp160r1 or opf160."),
}
BENCH_FILE = {"bench": option(Path, "FILE.toml", "A board's settings: serial number, gain, clock, baud.")}
BACKEND = {
    "backend": option(
        str,
        "B",
        "sim (default), simavr (cycle counts on an ATmega), chipwhisperer, or dry-run to rehearse that.",
    ),
    **BENCH_FILE,
    "flash": Annotated[
        bool | None,
        typer.Option("--flash", help="Erase the board's chip and write the firmware, if need be."),
    ],
}
MAX_CYCLES = {"max_cycles": option(int, "N", "Stop a call that takes longer. Default: 1,000,000,000.")}
THREADS = {"threads": option(int, "N", "Default: one for each core. It changes no result.")}
WINDOW = {
    "window": option(
        str,
        "W",
        "Only START:END in samples, FUNCTION, its Nth call FUNCTION:N, FUNCTION:all, or FIRST..LAST.",
    )
}
BENCH = {
    **BACKEND,
    "profile": option(
        str,
        "P",
        "cw303, cw303-ac, arm, stm32f3, strict, hamming-weight, hamming-distance, or a file. "
        "Default: the device's.",
    ),
    "noise": option(float, "SIGMA", "Noise, in units of one bit's slope. Default: the profile's."),
    "seed": option(int, "S", "Decides inputs and noise. Default: a fresh one, which is recorded."),
    "samples_per_cycle": option(
        float, "N", "1 to 1,000, such as 6.25; on a board, 1 or 4. Default: 1, or 4 with --clock-error."
    ),
    "jitter": option(float, "CYCLES", "Simulate a trigger that is early or late by up to so much."),
    "clock_error": option(
        float, "PPM", "Simulate a scope whose own clock is off by up to so much in a trace."
    ),
    "gain_drift": option(float, "PERCENT", "Simulate a gain that wanders by up to so much over the traces."),
    "offset_drift": option(float, "STEPS", "The same for the offset, in ADC steps."),
    **WINDOW,
    "decimate": option(int, "N", "Keep one sample in N."),
    **MAX_CYCLES,
    **THREADS,
}
T_TEST = {
    "order": option(int, "K", "Test orders 1 to K, at most 3. Default: 1."),
    "alpha": option(float, "A", "The chance of a false alarm in a whole check. Default: 1e-5."),
}
TRIALS = {"trials": option(int, "N", "Fresh secrets to try each attack on. Default: up to 5; 1 on a board.")}
PREPROCESS = {
    "preprocess": option(
        list[str],
        "STEP",
        "clock, align, elastic, lowpass:F or highpass:F; may repeat. F is a fraction of half the sample "
        "rate, or in hertz. Default: what undoes a simulated --jitter and --clock-error; `none` does not.",
    )
}
ALIGN = {
    "align": Annotated[
        bool | None,
        typer.Option("--align", help="Shift the traces into step. It is `--preprocess align`."),
    ]
}
OUT = {"out": option(Path, "DIR", "A new folder for the results and the report.")}


def _only(name: str, values: list[object] | None) -> object:
    """Where other flags repeat, the last counts. Here that would leave some firmware untested."""
    distinct = list(dict.fromkeys(values or [None]))
    if len(distinct) > 1:
        raise InputError(
            f"--{name} is given more than once ({', '.join(map(str, distinct))}), and this command takes "
            "one. Run it for each, or use `montleak compare`."
        )
    return distinct[0]


def with_flags(*groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Gives a command more flags, ahead of its own. They reach it as its `**options`."""

    def extend(command: Command) -> Command:
        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [
            each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD
        ]
        flags = {name: annotation for group in groups for name, annotation in group.items()}
        added = [
            inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in flags.items()
        ]
        single = [name for name in ("variant", "target") if flags.get(name) is TARGET[name]]

        @functools.wraps(command)
        def extended(**options: Any) -> None:
            with output.command(options.get("as_json", False)):
                options |= {name: _only(name, options[name]) for name in single}
            command(**options)

        vars(extended)["__signature__"] = inspect.Signature(
            added + [each.replace(kind=keyword) for each in own]
        )
        extended.__annotations__.update(flags)
        return extended

    return extend
