"""Options that several commands share."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from neotaxa.data.options import EmbedOptions

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Strategy = Annotated[str, Option(help="A name from `neotaxa list`, module:Class or file.py:Class.")]
Discoverer = Annotated[
    str | None, Option(metavar="NAME", help="What finds the new classes; named as a strategy is.")
]
Classifier = Annotated[
    str | None, Option(metavar="NAME", help="What predicts. Default: the strategy's own way.")
]
Pairs = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting of the strategy, or discoverer.KEY or classifier.KEY; may be repeated.",
    ),
]
FalseClassRate = Annotated[
    float, Option(help="The share of born classes that may be false, over a whole stream.")
]
Granularity = Annotated[
    float,
    Option(help="1 means classes about as fine as the labelled ones; higher gives finer classes."),
]
TrainBlocks = Annotated[
    int,
    Option(metavar="N", min=0, help="Train the encoder's last N blocks. Needs texts or images."),
]
Vocabulary = Annotated[
    Path | None, Option(metavar="FILE", help="Candidate names for new classes, one per line.")
]
Encoder = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A hub name, open_clip's ARCHITECTURE/WEIGHTS, or a folder. Default: "
        "facebook/dinov2-small for images, all-MiniLM-L6-v2 for texts.",
    ),
]
Size = Annotated[int | None, Option(help="Side of an image in pixels. Default: the encoder's own.")]
Views = Annotated[int, Option(help="Augmented views to embed for each row.", show_default=False)]
ClassNames = Annotated[
    Path | None, Option(metavar="FILE", help="Lines of 'code,words' that name the classes.")
]
Template = Annotated[
    str | None, Option(help="The prompt around a class's name, such as 'a photo of a {}.'")
]
TextColumn = Annotated[str | None, Option(help="The column of texts. Default: text.")]
ImageColumn = Annotated[
    str | None, Option(help="The column of image paths. Default: a usual name, as image or path.")
]
LabelColumn = Annotated[str | None, Option(help="The column of labels. Default: label, category.")]
DateColumn = Annotated[str | None, Option(help="The column of dates. Default: date.")]
Encoding = Annotated[str | None, Option(help="The encoding of files that are not UTF-8.")]
IgnoreLabelCase = Annotated[
    bool,
    Option("--ignore-label-case", help="Join labels that differ only in case or outer spaces."),
]
DomainFolders = Annotated[
    bool | None,
    Option(
        "--domain-folders/--no-domain-folders",
        help="Whether the folders are domain/class/image. Default: if they look it.",
        show_default=False,
    ),
]
BatchSize = Annotated[int | None, Option(help="Inputs encoded, and cached, at a time.")]
Cache = Annotated[bool, Option(help="Keep embeddings in $NEOTAXA_CACHE, to resume and reuse.")]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS|local", help="Spread the work over a Ray cluster.")
]
GpusPerTask = Annotated[
    float | None, Option(help="Each Ray task's share of a GPU. Default: 1, if the cluster has any.")
]

Scenario = Annotated[str, Argument(help="A preset's name or a YAML file.")]
ScenarioKeys = Annotated[
    list[str] | None,
    Option(
        "--scenario-key",
        metavar="KEY=VALUE",
        help="Replaces a key of the scenario, as in labelled_rows=5; may be repeated.",
    ),
]
Data = Annotated[
    Path | None, Option(help="The dataset: an .npz file, or any input of `neotaxa embed`.")
]
ClassOrder = Annotated[
    str, Option(metavar="seeded|published", help="'published' keeps the order of seed 0.")
]
Domains = Annotated[
    str | None, Option(metavar="A,B,...", help="The domain of stage 0 and of each later one.")
]
Eval = Annotated[str, Option(metavar="test|validation", help="The rows that are scored.")]
TrueCount = Annotated[
    bool, Option("--true-count", help="Privileged: tell each stage's number of new classes.")
]
TrueNames = Annotated[
    bool, Option("--true-names", help="Privileged: tell their names, and so their number.")
]
TrueUnknownShare = Annotated[
    bool, Option("--true-unknown-share", help="Privileged: tell their share of the rows.")
]
Transductive = Annotated[
    bool, Option("--transductive", help="Privileged: let the scored rows inform each other.")
]
Spectral = Annotated[
    bool, Option("--spectral", help="Measure whether the known classes help to find new ones.")
]
TensorBoard = Annotated[
    Path | None, Option(metavar="DIR", help="Also log scores and losses there for TensorBoard.")
]


def for_embedding(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that are options of `embed` and differ from its defaults."""
    defaults = {field.name: field.default for field in fields(EmbedOptions)}
    return {key: v for key, v in arguments.items() if key in defaults and v != defaults[key]}
