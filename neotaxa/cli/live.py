"""The commands on a model folder."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from neotaxa.base import limits
from neotaxa.base.settings import parse_pairs, validated
from neotaxa.cli import options
from neotaxa.cli.printing import say
from neotaxa.data.options import EmbedOptions
from neotaxa.stream.options import Options

if TYPE_CHECKING:
    from neotaxa.live.model import CommandOptions

_INPUT = "a folder of images, a table of texts or image paths, or an .npz or .npy file."
_STAGE_ROWS = "A larger input is taken as several stages of this many rows."

Model = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
Labelled = Annotated[Path, Argument(metavar="LABELLED", help=f"With labels: {_INPUT}")]
Class = Annotated[str, Argument(metavar="CLASS", help="A class's id or name.")]
Out = Annotated[Path, Option(metavar="FILE.csv", help="The table to write.")]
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
    encoding: options.Encoding = None,
    stage_rows: Annotated[int, Option(min=1, help=_STAGE_ROWS)] = 50_000,
    keep: Annotated[int, Option(min=1, help="Snapshots to keep.")] = 10,
    min_class_rows: Annotated[int, Option(help="The fewest rows that create a class.")] = 12,
    reject_rate: Annotated[float, Option(help="Share of known rows that may wait.")] = 0.05,
    pool_rows: Annotated[int, Option(help="The most rows that wait.")] = 1000,
    alarm_rate: Annotated[float, Option(help="Each alarm's false-alarm rate.")] = 0.01,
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
    arguments = dict(locals())
    limits.STAGE_ROWS.check(stage_rows, "--stage-rows")
    keys = ("seed", "min_class_rows", "reject_rate", "pool_rows", "alarm_rate")
    engine = {
        key: arguments[key] for key in (*keys, "false_class_rate", "granularity", "train_blocks")
    }
    engine["settings"] = parse_pairs(pairs or [])

    from neotaxa.cli.live_text import show_outcome, show_progress
    from neotaxa.live.starting import init

    extras: dict[str, Any] = {"vocabulary": vocabulary, "stage_rows": stage_rows, "keep": keep}
    extras |= {"ingest_unlabelled": ingest_unlabelled, "on_stage": show_progress}
    chosen = _command_options(arguments)
    show_outcome(init(model, labelled, chosen, probe_path=probe, engine_options=engine, **extras))


def ingest_command(
    model: Model,
    batch: Annotated[Path, Argument(metavar="BATCH", help=f"Unlabelled: {_INPUT}")],
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Also write each row's class.")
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
    chosen = _command_options(locals())

    from neotaxa.cli.live_text import show_outcome, show_progress
    from neotaxa.live.ingesting import ingest

    show_outcome(ingest(model, batch, chosen, out, stage_rows, show_progress))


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
    chosen = _command_options(locals())

    from neotaxa.live.predicting import predict

    say(f"Saved {out}: {predict(model, source, chosen, out, reject):,} rows")


def status_command(
    model: Model,
    as_json: Annotated[bool, Option("--json", help="Print all of it as JSON.")] = False,
) -> None:
    """Show a model's classes, emerging groups, stages and snapshots."""
    from neotaxa.cli.live_text import show_status
    from neotaxa.live.status import status

    if as_json:
        json.dump(status(model), sys.stdout, indent=1)
        print()
    else:
        show_status(status(model))


def export_command(model: Model, out: Out) -> None:
    """Write every ingested item with its class as of today."""
    from neotaxa.live.output import export

    rows, is_whole = export(model, out)
    say(f"Saved {out}: {rows:,} rows{'' if is_whole else ', without those that are damaged'}")
    if not is_whole:
        raise Exit(1)


def rename_command(
    model: Model,
    which: Class,
    name: Annotated[str, Argument(metavar="NAME", help="Its new name.")],
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
) -> None:
    """Give a class another name."""
    chosen = _command_options(locals() | {"device": "cpu"})

    from neotaxa.live.corrections import rename

    done, snapshot = rename(model, which, name, chosen)
    say(f"Renamed {done}. Saved snapshot {snapshot}.")


def merge_command(
    model: Model,
    which: Class,
    into: Annotated[str, Argument(metavar="INTO", help="The class that it becomes part of.")],
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
) -> None:
    """Make one class part of another. Its id keeps resolving."""
    chosen = _command_options(locals() | {"device": "cpu"})

    from neotaxa.live.corrections import merge

    done, snapshot = merge(model, which, into, chosen)
    say(f"Merged {done}. Saved snapshot {snapshot}.")


def label_command(
    model: Model,
    labelled: Labelled,
    which: Annotated[
        str | None,
        Option("--class", metavar="CLASS", help="The class of all rows; a new name creates one."),
    ] = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    ignore_label_case: options.IgnoreLabelCase = False,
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
    """Add labelled rows to old, discovered or new classes."""
    chosen = _command_options(locals())

    from neotaxa.cli.live_text import show_outcome
    from neotaxa.live.corrections import label

    show_outcome(label(model, labelled, which, chosen))


def rollback_command(
    model: Model,
    to: Annotated[
        str | None, Option(metavar="SNAPSHOT", help="A number from `neotaxa status`.")
    ] = None,
) -> None:
    """Undo the last change, or go to any snapshot that is kept."""
    from neotaxa.storage.publishing import roll_back

    pointer = roll_back(model, to)
    say(f"Now at snapshot {pointer.snapshot}: {pointer.kept[pointer.snapshot].action}")


def _command_options(arguments: Mapping[str, Any]) -> "CommandOptions":
    reading = validated(EmbedOptions, options.for_embedding(arguments), "option")

    from neotaxa.live.model import CommandOptions

    roles = ("strategy", "discoverer", "classifier")
    components = {role: arguments[role] for role in roles if arguments[role] is not None}
    return CommandOptions(reading, arguments.get("id_column"), components)
