"""A run's folder. No run ever writes into another's."""

import itertools
import re
import shlex
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from montleak._outputs import CannotWrite, Taken, refuse_existing, write_new, write_over
from montleak.errors import InputError
from montleak.results.figures import RunFigures
from montleak.results.runs import ReportFields, RunHeader, RunResult
from montleak.results.serialise import read_json, to_json

SETTINGS, RESULTS, FIGURES, REPORT = "settings.json", "results.json", "figures.json", "report.html"
COMPARISON, FIELDS = "comparison.html", "fields.json"
RUNS = Path("runs")


def refuse_used(folder: Path, way_out: str = "Choose another --out.") -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. --out takes a folder.")
    files = (folder / name for name in (SETTINGS, RESULTS, FIGURES, REPORT))
    refuse_existing(*files, way_out=f"The folder holds another run. {way_out}")


def claim(folder: Path | None, title: str, header: RunHeader) -> Path:
    """Takes `folder`, or a new one under runs/, by writing the settings into it."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-" + re.sub(r"[^\w-]+", "-", title)[:60]
    numbered = (RUNS / (f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
    for candidate in [folder] if folder else numbered:
        try:
            write_new(candidate / SETTINGS, to_json(header).encode())
            return candidate
        except Taken:
            continue
        except CannotWrite as error:
            raise CannotWrite(error.fault, "Choose another --out.") from error
    raise InputError(f"Another run has just taken {folder}. Choose another --out.")


def release(*claimed: Path) -> None:
    """Undoes `claim` and `write_outputs` after a failed write, so that the same command can run again."""
    for folder in claimed:
        for name in (SETTINGS, RESULTS, FIGURES, REPORT):
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def after_failed_run(folder: Path, error: CannotWrite) -> CannotWrite:
    """Releases the folder of a run that has nothing to keep. Otherwise the error says how to finish it."""
    if not (any(folder.glob("*.h5")) or (folder / RESULTS).exists()):
        release(folder)
        return error
    return CannotWrite(error.fault, f"Make room, then: capture run --resume --out {shlex.quote(str(folder))}")


def kept_fields(folder: Path) -> dict[str, str]:
    """What `montleak report --field` has said of the run."""
    return dict(read_json(folder / FIELDS, ReportFields).fields) if (folder / FIELDS).exists() else {}


def listed_in(folder: Path) -> tuple[str, str] | None:
    """The comparison or the suite whose folder holds this run: its name, and its page from the run's."""
    own = folder.resolve()
    with suppress(InputError):
        header = read_json(own.parent / SETTINGS, RunHeader)
        if own.name in (header.variants or ()):
            return "comparison", f"../{COMPARISON}"
        if isinstance((header.settings or {}).get("target"), list | tuple):
            return "suite", f"../{REPORT}"
    return None


def write_outputs(folder: Path, run: RunResult, figures: RunFigures) -> None:
    # Imported here because only the last step of a run needs the template engine.
    from montleak.reports.page import Cover, render_report

    write_over(folder / RESULTS, to_json(run).encode())
    write_over(folder / FIGURES, to_json(figures, None).encode())
    write_over(
        folder / REPORT, render_report(run, figures, Cover(kept_fields(folder), listed_in(folder))).encode()
    )
