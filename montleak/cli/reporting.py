"""`montleak report`: pages from the folders of finished runs."""

from pathlib import Path
from typing import Annotated

import typer

from montleak.cli.flags import Json
from montleak.cli.output import command

_OUT = "A new file. Default: the run's report.html or, for several runs, comparison.html."
_FIELD = "Fill in the evaluator, the device, the date or a field of your own; may repeat."


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of finished runs.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help=_OUT, show_default=False)] = None,
    field: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", help=_FIELD, show_default=False)
    ] = None,
    as_json: Json = False,
) -> None:
    """Rebuild a run's HTML report, or compare runs. Two runs of one target show which leaks went."""
    with command(as_json) as output:
        from montleak.evaluation.reporting import compare_runs, parse_fields, rebuild_report

        several, fields = len(folders) > 1, parse_fields(field or ())
        page = compare_runs(folders, out, fields) if several else rebuild_report(folders[0], out, fields)
        output.result({"report": str(page)}, f"{'Comparison' if several else 'Report'}: {page}")
