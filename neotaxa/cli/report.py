"""`neotaxa report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from neotaxa.base.errors import InputError
from neotaxa.cli.printing import say
from neotaxa.storage.run_layout import CONFIG
from neotaxa.storage.snapshots import has_snapshot
from neotaxa.storage.sweep import SWEEP


def report_command(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run, a sweep or a live model.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: DIR.")] = None,
) -> None:
    """Write report.html, with its figures as SVG and its tables as CSV, Markdown and LaTeX."""
    from neotaxa.live.report import model_page
    from neotaxa.live.saved import inputs_of
    from neotaxa.report.run_page import run_page
    from neotaxa.report.saved_run import SavedRun
    from neotaxa.report.sweep_page import sweep_page

    if out and out.is_file():
        raise InputError(f"{out} is a file; --out names a folder")
    inputs: list[Path] = []
    if (folder / SWEEP).is_file():
        page = sweep_page(folder, out or folder)
    elif (folder / CONFIG).is_file():
        page = run_page(SavedRun(folder))
    elif has_snapshot(folder):
        page, inputs = model_page(folder), inputs_of(folder)
    else:
        raise InputError(f"{folder} is not the folder of a run, a sweep or a model")
    say(f"Saved {page.write(out or folder, inputs)}")
