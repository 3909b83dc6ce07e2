"""A row for each byte of an attack on a key, or of an SNR. The terminal and the page share it."""

from msgspec import UNSET

from montleak.results.checks import ByteGuess, Result
from montleak.results.stored import ByteSnr, KeyResult, SnrResult
from montleak.results.text import snr_text


def _standing(byte: ByteGuess) -> str:
    notes = ["clear" if byte.clear else "unsure"]
    if byte.ties:
        notes.append(f"ties with {byte.ties[0] if len(byte.ties) == 1 else f'{len(byte.ties)} others'}")
    if byte.ghost_sample is not UNSET:
        notes.append(f"ghost peak at {byte.ghost_sample:,}")
    return "; ".join(notes)


def _guess_row(byte: ByteGuess) -> dict[str, str]:
    return {
        "Byte": str(byte.byte),
        "Guess": byte.guess,
        "r": f"{byte.r:+.3f}",
        "Sample": f"{byte.sample:,}",
        "Runner-up": f"{byte.runner_up}",
        "Its r": f"{byte.runner_up_r:+.3f}",
        "Standing": _standing(byte),
    }


def _snr_row(byte: ByteSnr) -> dict[str, str]:
    return {
        "Byte": str(byte.byte),
        "Classes": str(byte.classes),
        "SNR": snr_text(byte.snr),
        "Threshold": snr_text(byte.threshold) if byte.threshold else "none",
        "Sample": f"{byte.sample:,}",
        "Shows": "yes" if byte.shows else "no" if byte.threshold else "untested",
        "Nonlinear at": "" if byte.nonlinear_sample is None else f"{byte.nonlinear_sample:,}",
    }


def byte_rows(result: Result) -> list[dict[str, str]]:
    """Cells by their headings, without the columns that would be empty. Other results have no rows."""
    rows = []
    if isinstance(result, KeyResult):
        rows = [_guess_row(each) for each in result.bytes or ()]
    elif isinstance(result, SnrResult):
        rows = [_snr_row(each) for each in result.bytes]
    return [{title: cell for title, cell in row.items() if any(each[title] for each in rows)} for row in rows]
