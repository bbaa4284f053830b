"""The command line. Commands import torch when they run, so that `--help` answers at once."""

import atexit
import gc
import io
import sys
import warnings
from typing import Annotated

import typer

import neotaxa
from neotaxa.base.errors import InputError, StrategyError
from neotaxa.cli import experiments, models
from neotaxa.cli.options import with_flags
from neotaxa.cli.terminal import say, say_aside

app = typer.Typer(
    help="Find new classes in unlabelled data, stage by stage, and keep the old ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    experiments.run_command,
    experiments.compare_command,
    experiments.report_command,
    experiments.embed_command,
    models.init_command,
    models.ingest_command,
    models.predict_command,
    models.status_command,
    models.show_command,
    models.suggest_command,
    models.export_command,
    models.label_command,
    models.rename_command,
    models.merge_command,
    models.split_command,
    models.discard_command,
    models.reencode_command,
    models.tune_command,
    models.forget_command,
    models.rollback_command,
    models.backup_command,
    models.serve_command,
    experiments.list_command,
):
    app.command(_command.__name__.removesuffix("_command"))(with_flags(_command))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"neotaxa {neotaxa.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typer reads `--version` from this signature."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 2 and one line for a user's mistake, 1 for a strategy's or the disk's."""
    atexit.register(gc.freeze)  # Collecting torch's objects at exit takes half a second.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="neotaxa")
    except (InputError, StrategyError, OSError) as error:
        say_aside(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    say_aside(f"warning: {message}")
