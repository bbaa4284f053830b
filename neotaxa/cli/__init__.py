"""The command line. Commands import torch when they run, so that `--help` answers at once."""

import io
import sys
import warnings
from typing import Annotated

import typer

import neotaxa
from neotaxa.base.errors import InputError, StrategyError
from neotaxa.cli import correcting, live
from neotaxa.cli.compare import compare_command
from neotaxa.cli.embed import embed_command
from neotaxa.cli.listing import list_command
from neotaxa.cli.printing import say, say_aside
from neotaxa.cli.report import report_command
from neotaxa.cli.run import run_command
from neotaxa.cli.serve import serve_command
from neotaxa.cli.ticker import ticking

app = typer.Typer(
    help="Find new classes in unlabelled data, stage by stage, and keep the old ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run_command)
app.command("compare")(compare_command)
app.command("report")(report_command)
app.command("embed")(embed_command)
app.command("init")(live.init_command)
app.command("ingest")(live.ingest_command)
app.command("predict")(live.predict_command)
app.command("status")(live.status_command)
app.command("show")(live.show_command)
app.command("suggest")(live.suggest_command)
app.command("export")(live.export_command)
app.command("label")(correcting.label_command)
app.command("rename")(correcting.rename_command)
app.command("merge")(correcting.merge_command)
app.command("split")(correcting.split_command)
app.command("discard")(correcting.discard_command)
app.command("reencode")(correcting.reencode_command)
app.command("tune")(correcting.tune_command)
app.command("forget")(correcting.forget_command)
app.command("rollback")(correcting.rollback_command)
app.command("serve")(serve_command)
app.command("list")(list_command)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"neotaxa {neotaxa.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    if context.invoked_subcommand != "serve":
        context.with_resource(ticking())


def main(arguments: list[str] | None = None) -> None:
    """Exits with 2 and one line for a user's mistake, 1 for a strategy's or the disk's."""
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
