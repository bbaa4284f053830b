"""The commands that start a model, feed it and look at it."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from neotaxa.base.settings import parse_pairs
from neotaxa.cli import options
from neotaxa.cli.printing import say
from neotaxa.stream.options import Options

if TYPE_CHECKING:
    from neotaxa.live.model import Model as LiveModel

_INPUT = "a folder of images, a table of texts or image paths, or an .npz or .npy file."
_STAGE_ROWS = "A larger input is taken as several stages of this many rows."

Model = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
Out = Annotated[Path, Option(metavar="FILE.csv", help="The table to write.")]
AsJson = Annotated[bool, Option("--json", help="Print all of it as JSON.")]
IdColumn = Annotated[
    str | None, Option(help="The column of ids, which name the rows and tell repeated ones.")
]
OwnStrategy = Annotated[
    str | None, Option(help="The model's module:Class or file.py:Class, if it is not installed.")
]
OwnDiscoverer = Annotated[str | None, Option(metavar="NAME", help="Likewise, its discoverer.")]
OwnClassifier = Annotated[str | None, Option(metavar="NAME", help="Likewise, its classifier.")]
MovedEncoder = Annotated[
    str | None, Option(metavar="NAME", help="The model's encoder, if its folder has moved.")
]


def init_command(
    model: Model,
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
    ingest_unlabelled: Annotated[
        bool,
        Option("--ingest-unlabelled", help="Ingest the rows of LABELLED whose label is blank."),
    ] = False,
    encoder: options.Encoder = None,
    strategy: options.Strategy = "scout",
    discoverer: options.Discoverer = None,
    classifier: options.Classifier = None,
    pairs: options.Pairs = None,
    vocabulary: options.Vocabulary = None,
    probe: Annotated[
        Path | None, Option(metavar="FILE", help="Labelled rows to score after each stage.")
    ] = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    ignore_label_case: options.IgnoreLabelCase = False,
    id_column: IdColumn = None,
    date_column: options.DateColumn = None,
    keep_columns: Annotated[
        str | None,
        Option(metavar="A,B,...", help="The inputs' columns to keep with each row. Default: all."),
    ] = None,
    encoding: options.Encoding = None,
    stage_rows: Annotated[int, Option(min=1, help=_STAGE_ROWS)] = 50_000,
    keep: Annotated[int, Option(min=1, help="Snapshots to keep.")] = 10,
    min_class_rows: Annotated[
        int, Option(help="The fewest rows that create a class.")
    ] = Options.min_class_rows,
    reject_rate: Annotated[
        float, Option(help="Share of known rows that may wait.")
    ] = Options.reject_rate,
    pool_rows: Annotated[int, Option(help="The most rows that wait.")] = Options.pool_rows,
    alarm_rate: Annotated[
        float, Option(help="Each alarm's false-alarm rate.")
    ] = Options.alarm_rate,
    false_class_rate: options.FalseClassRate = Options.false_class_rate,
    granularity: options.Granularity = Options.granularity,
    train_blocks: options.TrainBlocks = 0,
    seed: Annotated[int, Option(help="Seeds the strategy.")] = 0,
    size: options.Size = None,
    views: options.Views = 0,
    template: options.Template = None,
    batch_size: options.BatchSize = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Start a model from labelled rows, class names or nothing. It remembers these options."""
    given = {key: value for key, value in locals().items() if key not in ("model", "labelled")}
    given["settings"] = parse_pairs(given.pop("pairs") or [])

    from neotaxa.cli.live_text import show_outcome, show_progress
    from neotaxa.live.session import Session

    show_outcome(Session.creating(model, labelled, None, given | {"on_stage": show_progress})[1])


def ingest_command(
    model: Model,
    batch: Annotated[Path, Argument(metavar="BATCH", help=f"Unlabelled: {_INPUT}")],
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Also write each row's class.")
    ] = None,
    new: Annotated[
        int | None, Option(metavar="N", min=0, help="The number of new classes, if you know it.")
    ] = None,
    date_column: options.DateColumn = None,
    stage_by: Annotated[
        str | None, Option(metavar="day|week|month", help="Replay the rows by date, as stages.")
    ] = None,
    stage_rows: Annotated[int | None, Option(min=1, help=_STAGE_ROWS)] = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    id_column: IdColumn = None,
    encoding: options.Encoding = None,
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
    batch_size: options.BatchSize = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Take unlabelled rows, and show the classes that are new or emerging in them."""
    opened, reading = open_model(locals())

    from neotaxa.cli.live_text import show_outcome, show_progress

    staging: dict[str, Any] = {"new": new, "stage_by": stage_by, "stage_rows": stage_rows}
    show_outcome(opened.ingest(batch, out=out, on_stage=show_progress, **staging, **reading))


def predict_command(
    model: Model,
    source: Annotated[Path, Argument(metavar="INPUT", help=f"What to classify: {_INPUT}")],
    out: Out,
    reject: Annotated[bool, Option("--reject", help="Write -1 where no class fits.")] = False,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    id_column: IdColumn = None,
    encoding: options.Encoding = None,
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
    batch_size: options.BatchSize = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Write each row's class, and leave the model as it is."""
    opened, reading = open_model(locals())
    say(f"Saved {out}: {opened.predict_to(out, source, reject=reject, **reading):,} rows")


def status_command(model: Model, as_json: AsJson = False) -> None:
    """Show a model's classes, emerging groups, stages and snapshots."""
    status = open_model(locals())[0].status()

    from neotaxa.cli.live_text import show_status

    _print_json(status) if as_json else show_status(status)


def show_command(
    model: Model,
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
    shown = open_model(locals())[0].show(which, rows=rows, by=by)

    from neotaxa.cli.review_text import show_class

    _print_json(shown) if as_json else show_class(shown)


def suggest_command(
    model: Model,
    rows: Annotated[int, Option(metavar="N", min=0, help="Rows to label or check.")] = 30,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write them for `neotaxa label` to take back.")
    ] = None,
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
    device: options.Device = "auto",
) -> None:
    """List rows worth labelling, labels that look wrong, and classes to merge or split."""
    found = open_model(locals())[0].suggest(rows, out=out)

    from neotaxa.cli.review_text import show_suggestions

    show_suggestions(found.to_dict("records"), model, out)


def export_command(model: Model, out: Out) -> None:
    """Write every ingested row with its class as of today."""
    say(f"Saved {out}: {open_model(locals())[0].export_to(out):,} rows")


def open_model(arguments: Mapping[str, Any]) -> tuple["LiveModel", dict[str, Any]]:
    """From a command's arguments: the model, and the options for reading its input."""
    pass

    columns = (f"{role}_column" for role in ("text", "image", "label", "id", "date"))
    keys = (*columns, "encoding", "ignore_label_case")
    reading = {key: arguments[key] for key in keys if key in arguments}
    return Model.open(arguments["model"], **opening_options(arguments)), reading


def opening_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that are options of `Model.open`."""
    keys = "device", "batch_size", "cache", "encoder", "strategy", "discoverer", "classifier"
    return {key: arguments[key] for key in keys if key in arguments}


def _print_json(values: object) -> None:
    json.dump(values, sys.stdout, indent=1)
    print()
