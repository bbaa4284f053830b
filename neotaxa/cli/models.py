"""The commands on a live model."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import neotaxa
from neotaxa.base.errors import need
from neotaxa.base.progress import displayed
from neotaxa.base.settings import parse_pairs
from neotaxa.cli import terminal
from neotaxa.cli.options import Flags, Force, Pairs, Parts, Values
from neotaxa.cli.terminal import say
from neotaxa.data.options import EmbedOptions
from neotaxa.live.options import LASTING, OPENING, READING, SPREAD, ModelOptions, StartOptions
from neotaxa.stream.options import Options

if TYPE_CHECKING:
    from neotaxa.live.outcome import Outcome

_INPUT = "a folder of images, a table of texts or image paths, or an .npz or .npy file."

Folder = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
Class = Annotated[str, Argument(metavar="CLASS", help="A class's id or name.")]
ClassOrGroup = Annotated[
    str, Argument(metavar="CLASS", help="A class's id or name, or emerging:N.")
]
Out = Annotated[Path, Option(metavar="FILE", help="The table to write: .csv, .xlsx or .parquet.")]
AsJson = Annotated[bool, Option("--json", help="Print all of it as JSON.")]
Opening = Annotated[Values, Flags(ModelOptions, *OPENING)]
Named = Annotated[Values, Flags(ModelOptions, *OPENING, but=LASTING)]
"""For a command that has little to compute, and so stays on the CPU."""


def init_command(
    *,
    folder: Folder,
    labelled: Annotated[
        Path | None,
        Argument(metavar="[LABELLED]", help=f"With labels, on all rows or some: {_INPUT}"),
    ] = None,
    class_names: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Lines of 'code,words' that name the labels. Without labels, the classes to "
            "start from, which may also be one name per line.",
        ),
    ] = None,
    start: Annotated[Values, Flags(StartOptions)],
    parts: Parts,
    pairs: Pairs = None,
    engine: Annotated[Values, Flags(Options, but=["stage_rows"])],
    embedding: Annotated[
        Values,
        Flags(
            EmbedOptions,
            but=("augmentation", "class_names", "domain_folders", "ray", "gpus_per_task"),
        ),
    ],
    ids: Annotated[Values, Flags(ModelOptions, "id_column", "namer")],
) -> None:
    """Start a model from labelled rows, class names or nothing. It remembers these options."""
    options = start | parts | engine | embedding | ids | {"class_names": class_names}
    options |= {"settings": parse_pairs(pairs or []), "on_stage": terminal.show_progress}
    with displayed():
        model, outcome = neotaxa.Model.started(folder, labelled, None, options)
    terminal.show_outcome(outcome, model.digest())


def ingest_command(
    *,
    folder: Folder,
    batch: Annotated[Path, Argument(metavar="BATCH", help=f"Unlabelled: {_INPUT}")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write each row's class, as `export` does.")
    ] = None,
    force: Force = False,
    new: Annotated[
        int | None, Option(metavar="N", min=0, help="The number of new classes, if you know it.")
    ] = None,
    stage_by: Annotated[
        str | None, Option(metavar="day|week|month", help="Replay the rows by date, as stages.")
    ] = None,
    stage_rows: Annotated[
        int | None, Option(min=1, help="The most rows in a stage. Default: the model's.")
    ] = None,
    granularity: Annotated[
        float | None, Option(metavar="G", help="Higher gives finer classes. It is remembered.")
    ] = None,
    false_class_rate: Annotated[
        float | None, Option(metavar="R", help="Lower holds more groups back. It is remembered.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the outcome, and leave the model as it is.")
    ] = False,
    reading: Annotated[Values, Flags(ModelOptions, "date_column", *READING, "namer", *SPREAD)],
    opening: Opening,
) -> None:
    """Take unlabelled rows, and show what is new, growing, shrinking or changed."""
    staging: Values = {"new": new, "stage_by": stage_by, "stage_rows": stage_rows}
    staging |= {"granularity": granularity, "false_class_rate": false_class_rate}
    staging |= {"dry_run": dry_run}
    with _opened(folder, opening) as model:
        outcome = model.ingest(
            batch, out=out, force=force, on_stage=terminal.show_progress, **staging, **reading
        )
    terminal.show_outcome(outcome, outcome.rehearsed[0] if outcome.rehearsed else model.digest())


def predict_command(
    *,
    folder: Folder,
    source: Annotated[Path, Argument(metavar="INPUT", help=f"What to classify: {_INPUT}")],
    out: Out,
    force: Force = False,
    reject: Annotated[bool, Option("--reject", help="Write -1 where no class fits.")] = False,
    reading: Annotated[Values, Flags(ModelOptions, *READING, *SPREAD)],
    opening: Opening,
) -> None:
    """Write each row's class, and leave the model as it is."""
    with _opened(folder, opening) as model:
        rows = model.predict_to(out, source, reject=reject, force=force, **reading)
    say(f"Saved {out}: {rows:,} rows")


def status_command(
    folder: Folder,
    by: Annotated[
        str | None,
        Option(metavar="day|week|month", help="The digest's period. Default: what was ingested."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the last period's digest, then a model's classes, stages and snapshots."""
    status = neotaxa.Model.open(folder).status(by)
    (terminal.show_json if as_json else terminal.show_status)(status)


def show_command(
    folder: Folder,
    which: Annotated[
        str,
        Argument(metavar="CLASS", help="A class's id or name, emerging:N, or id:-1 for no class."),
    ],
    rows: Annotated[int, Option(metavar="N", min=1, help="Rows in each list.")] = 5,
    by: Annotated[
        str | None, Option(metavar="stage|day|week|month", help="The periods of its volume.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a class or an emerging group: its rows, its nearest classes and its volume."""
    shown = neotaxa.Model.open(folder).show(which, rows=rows, by=by)
    (terminal.show_json if as_json else terminal.show_class)(shown)


def suggest_command(
    *,
    folder: Folder,
    rows: Annotated[int, Option(metavar="N", min=0, help="Rows to label or check.")] = 30,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write them for `neotaxa label` to take back.")
    ] = None,
    force: Force = False,
    opening: Opening,
) -> None:
    """List rows worth labelling, labels that look wrong, and classes to merge or split."""
    with _opened(folder, opening) as model:
        found = model.suggest(rows, out=out, force=force)
    terminal.show_suggestions(found.to_dict("records"), folder, out)


def export_command(
    folder: Folder,
    out: Out,
    labelled: Annotated[
        bool, Option("--labelled", help="Add the rows that came with a label.")
    ] = False,
    embeddings: Annotated[
        bool, Option("--embeddings", help="Add each row's embedding, to a .parquet file.")
    ] = False,
    force: Force = False,
) -> None:
    """Write every ingested row with its class as of today."""
    with _opened(folder, {}) as model:
        rows = model.export_to(out, labelled=labelled, embeddings=embeddings, force=force)
    say(f"Saved {out}: {rows:,} rows")


def label_command(
    *,
    folder: Folder,
    labelled: Annotated[
        Path,
        Argument(
            metavar="LABELLED",
            help="An edited table from `export` or `suggest`, or labelled rows as for `init`.",
        ),
    ],
    which: Annotated[
        str | None,
        Option("--class", metavar="CLASS", help="The class of all rows; a new name creates one."),
    ] = None,
    reading: Annotated[Values, Flags(ModelOptions, "label_column", "ignore_label_case", *READING)],
    opening: Opening,
) -> None:
    """Give rows, new ones or the model's own, to old, discovered or new classes."""
    with _opened(folder, opening) as model:
        outcome = model.label(labelled, as_class=which, **reading)
    terminal.show_outcome(outcome)


def rename_command(
    folder: Folder,
    which: ClassOrGroup,
    name: Annotated[str, Argument(metavar="NAME", help="Its new name.")],
    named: Named,
) -> None:
    """Give a class another name."""
    _correct("Renamed", folder, named | {"device": "cpu"}, lambda model: model.rename(which, name))


def merge_command(
    folder: Folder,
    which: Class,
    into: Annotated[str, Argument(metavar="INTO", help="The class that it becomes part of.")],
    named: Named,
) -> None:
    """Make one class part of another. Its id keeps resolving."""
    _correct("Merged", folder, named | {"device": "cpu"}, lambda model: model.merge(which, into))


def split_command(
    *,
    folder: Folder,
    which: Class,
    into: Annotated[int, Option(metavar="N", min=2, help="The number of parts.")] = 2,
    opening: Opening,
) -> None:
    """Cut a class into parts. The largest keeps its id and name."""
    _correct("Split", folder, opening, lambda model: model.split(which, into))


def discard_command(folder: Folder, which: ClassOrGroup, opening: Opening) -> None:
    """Make noise of a class: its rows and their like get no class, and create none."""
    _correct("Discarded", folder, opening, lambda model: model.discard(which))


def reencode_command(
    *,
    folder: Folder,
    encoder: Annotated[str | None, Option(metavar="NAME", help="The encoder to move to.")] = None,
    size: Annotated[Values, Flags(EmbedOptions, "size")],
    discoverer: Annotated[
        str | None, Option(metavar="NAME", help="The discoverer to move to.")
    ] = None,
    opening: Annotated[Values, Flags(ModelOptions, *OPENING, but=("encoder", "discoverer"))],
) -> None:
    """Move a model to another encoder or discoverer, with every id, name and correction."""
    if discoverer and discoverer.endswith(f":{neotaxa.Model.open(folder).status()['discoverer']}"):
        opening["discoverer"] = discoverer  # It has that one, and cannot be opened without.
    _correct("Moved", folder, opening, lambda m: m.reencode(encoder, discoverer=discoverer, **size))


def tune_command(
    *,
    folder: Folder,
    train_blocks: Annotated[
        int | None,
        Option(metavar="N", min=1, help="The last blocks to train. Default: as before, or else 2."),
    ] = None,
    opening: Opening,
) -> None:
    """Train a model's encoder on its classes as they are now."""
    _correct("Trained", folder, opening, lambda model: model.tune(train_blocks))


def forget_command(
    *,
    folder: Folder,
    ids: Annotated[
        Path | None,
        Option(metavar="FILE", help="An id on each line, or a table such as a part of an export."),
    ] = None,
    before: Annotated[
        str | None, Option(metavar="DATE", help="Also all rows from before this day.")
    ] = None,
    reading: Annotated[Values, Flags(ModelOptions, "encoding")],
) -> None:
    """Remove rows for good, from every snapshot and the cache. Their classes stay."""
    _correct("Forgot", folder, {}, lambda model: model.forget(ids, before=before, **reading))


def rollback_command(
    folder: Folder,
    to: Annotated[
        str | None, Option(metavar="SNAPSHOT", help="A number from `neotaxa status`.")
    ] = None,
) -> None:
    """Undo the last change, or go to any snapshot that is kept."""
    pointer = neotaxa.Model(folder).rolled_back(to)  # A damaged model would not open.
    say(f"Now at snapshot {pointer.snapshot}: {pointer.kept[pointer.snapshot].action}")


def backup_command(
    folder: Folder,
    target: Annotated[Path, Argument(metavar="FOLDER", help="A new or empty one, for the copy.")],
) -> None:
    """Make a whole copy of a model, even while another command changes it."""
    with _opened(folder, {}) as model:
        snapshot = model.backup(target)
    say(f"Saved {target}: a copy of {folder} at snapshot {snapshot}")


def serve_command(
    *,
    folder: Folder,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8765,
    token: Annotated[
        str | None,
        Option(envvar="NEOTAXA_TOKEN", help="What every request must have. Default: a new one."),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A further name by which it is reached."),
    ] = None,
    opening: Opening,
) -> None:
    """Review a model in the browser, and classify over HTTP."""
    for module in ("fastapi", "uvicorn"):
        need(module, "serve")
    from neotaxa.server.application import Server
    from neotaxa.server.workplace import Workplace

    token = secrets.token_urlsafe(24) if token is None else token
    server = Server(Workplace(folder, **opening), host, port, token, names or ())
    print(server.link, flush=True)
    server.run()


@contextmanager
def _opened(folder: Path, opening: Values) -> Iterator["neotaxa.Model"]:
    """For work that may take long, and prints nothing but asides."""
    with displayed():
        yield neotaxa.Model.open(folder, **opening)


def _correct(
    verb: str, folder: Path, opening: Values, change: "Callable[[neotaxa.Model], Outcome]"
) -> None:
    with _opened(folder, opening) as model:
        outcome = change(model)
    terminal.show_correction(verb, outcome)
