"""The commands that correct a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from neotaxa.cli import options
from neotaxa.cli.live import (
    IdColumn,
    Model,
    MovedEncoder,
    OwnClassifier,
    OwnDiscoverer,
    OwnStrategy,
    open_model,
)
from neotaxa.cli.printing import say

if TYPE_CHECKING:
    from neotaxa.live.outcome import Outcome

Class = Annotated[str, Argument(metavar="CLASS", help="A class's id or name.")]
ClassOrGroup = Annotated[
    str, Argument(metavar="CLASS", help="A class's id or name, or emerging:N.")
]


def label_command(
    model: Model,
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
    """Give rows, new ones or the model's own, to old, discovered or new classes."""
    opened, reading = open_model(locals())

    from neotaxa.cli.live_text import show_outcome

    show_outcome(opened.label(labelled, as_class=which, **reading))


def rename_command(
    model: Model,
    which: ClassOrGroup,
    name: Annotated[str, Argument(metavar="NAME", help="Its new name.")],
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
) -> None:
    """Give a class another name."""
    _show("Renamed", open_model(locals() | {"device": "cpu"})[0].rename(which, name))


def merge_command(
    model: Model,
    which: Class,
    into: Annotated[str, Argument(metavar="INTO", help="The class that it becomes part of.")],
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
) -> None:
    """Make one class part of another. Its id keeps resolving."""
    _show("Merged", open_model(locals() | {"device": "cpu"})[0].merge(which, into))


def split_command(
    model: Model,
    which: Class,
    into: Annotated[int, Option(metavar="N", min=2, help="The number of parts.")] = 2,
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
    device: options.Device = "auto",
) -> None:
    """Cut a class into parts. The largest keeps its id and name."""
    _show("Split", open_model(locals())[0].split(which, into))


def discard_command(
    model: Model,
    which: ClassOrGroup,
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
    device: options.Device = "auto",
) -> None:
    """Make noise of a class: its rows and their like get no class, and create none."""
    _show("Discarded", open_model(locals())[0].discard(which))


def reencode_command(
    model: Model,
    encoder: Annotated[str | None, Option(metavar="NAME", help="The encoder to move to.")] = None,
    size: options.Size = None,
    discoverer: Annotated[
        str | None, Option(metavar="NAME", help="The discoverer to move to.")
    ] = None,
    strategy: OwnStrategy = None,
    classifier: OwnClassifier = None,
    batch_size: options.BatchSize = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Move a model to another encoder or discoverer, with every id, name and correction."""
    given = locals() | {"encoder": None, "discoverer": None}
    opened, _ = open_model(given)
    if discoverer and discoverer.endswith(f":{opened.status()['discoverer']}"):  # It has that one.
        opened, _ = open_model(given | {"discoverer": discoverer})
    _show("Moved", opened.reencode(encoder, size=size, discoverer=discoverer))


def tune_command(
    model: Model,
    train_blocks: Annotated[
        int | None,
        Option(metavar="N", min=1, help="The last blocks to train. Default: as before, or else 2."),
    ] = None,
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Train a model's encoder on its classes as they are now."""
    _show("Trained", open_model(locals())[0].tune(train_blocks))


def forget_command(
    model: Model,
    ids: Annotated[
        Path | None,
        Option(metavar="FILE", help="An id on each line, or a table such as a part of an export."),
    ] = None,
    before: Annotated[
        str | None, Option(metavar="DATE", help="Also all rows from before this day.")
    ] = None,
    encoding: options.Encoding = None,
) -> None:
    """Remove rows for good, from every snapshot and the cache. Class statistics stay."""
    _show("Forgot", open_model(locals())[0].forget(ids, before=before, encoding=encoding))


def rollback_command(
    model: Model,
    to: Annotated[
        str | None, Option(metavar="SNAPSHOT", help="A number from `neotaxa status`.")
    ] = None,
) -> None:
    """Undo the last change, or go to any snapshot that is kept."""
    from neotaxa.live.session import Session

    pointer = Session(model, {}).roll_back(to)  # A damaged model would not open.
    say(f"Now at snapshot {pointer.snapshot}: {pointer.kept[pointer.snapshot].action}")


def _show(verb: str, outcome: "Outcome") -> None:
    from neotaxa.cli.live_text import show_correction

    show_correction(verb, outcome)
