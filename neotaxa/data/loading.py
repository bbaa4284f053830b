"""A scenario's labelled dataset, from whatever `--data` names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from neotaxa.base.errors import InputError, unknown
from neotaxa.data import records
from neotaxa.data.dataset import Dataset
from neotaxa.data.embed import embed_source
from neotaxa.data.embeddings import Embeddings
from neotaxa.data.inputs import read_source
from neotaxa.data.layouts import CIFAR_FOLDERS, read_cifar
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import Source, domain_key
from neotaxa.encoders.cache import cache_folder
from neotaxa.encoders.lookup import full_name, stands_for

_FOR_EMBEDDED_DATA = (
    "encoder",
    "template",
    "date_column",
    "ignore_label_case",
    "device",
    "cache",
    "batch_size",
    "ray",
    "gpus_per_task",
)


class Wanted(NamedTuple):
    """What a scenario uses of its data, so that no time goes on embedding the rest."""

    subset: Sequence[int] | None
    domains: Sequence[str]
    check: Callable[[int], None]
    """Refuses a number of classes that is too low."""
    dates: bool = False


def load_dataset(data: Any, options: EmbedOptions, wanted: Wanted) -> Dataset:
    """`data` is a path, a DataFrame, `Embeddings`, or the name of a built-in dataset."""
    is_frame = records.is_frame(data)
    if isinstance(data, Embeddings):
        if data.labels is None:
            raise InputError("a scenario needs labels, and these embeddings have none")
        dataset = _dataset_of(data)
        dataset = dataset.respelled(join=True) if options.ignore_label_case else dataset
    elif isinstance(data, str) and data == "digits":
        dataset = Dataset.digits()
    elif isinstance(data, str) and data in CIFAR_FOLDERS:
        source = read_cifar(str(data), cache_folder() / "datasets", download=True)
        return _embedded(source, data, options, wanted)
    elif is_frame or Path(data).is_dir() or records.format_of(Path(data)):
        if wanted.domains:
            options = replace(options, domain_folders=True)
        if wanted.dates:
            options = replace(options, date_column=options.date_column or "date")
        origin = "the DataFrame" if is_frame else data
        return _embedded(read_source(data, options), origin, options, wanted)
    else:
        dataset = Dataset.read(Path(data)).respelled(options.ignore_label_case)
    return subset_of(_with_options(dataset, options), wanted.subset)


def subset_of(dataset: Dataset, subset: Sequence[int] | None) -> Dataset:
    kept = _kept(subset, len(dataset.labels))
    return dataset if kept is None else dataset.only(kept)


def _kept(subset: Sequence[int] | None, n_classes: int) -> Sequence[int] | None:
    """None keeps all: data with just as many classes is taken to be the subset already."""
    if subset is None or len(subset) == n_classes:
        return None
    if not subset or max(subset) >= n_classes:
        raise InputError(
            f"subset must list positions among the data's {n_classes} classes, or the "
            f"data must have just its {len(subset)}"
        )
    return sorted(set(subset))


def _embedded(
    source: Source,
    origin: object,
    options: EmbedOptions,
    wanted: Wanted,
) -> Dataset:
    if wanted.domains:
        found = {domain_key(row.domain): row.domain for row in source.rows if row.domain}
        if absent := [name for name in wanted.domains if domain_key(name) not in found]:
            raise unknown("domain", absent[0], found.values())
        used = {found[domain_key(name)] for name in wanted.domains}
        source = replace(source, rows=[row for row in source.rows if row.domain in used])
    if not (labels := source.labels):
        hint = "class subfolders" if source.kind == "images" else "label column (--label-column)"
        raise InputError(f"a scenario needs labels, and {origin} has no {hint}")
    if (kept := _kept(wanted.subset, len(labels))) is not None:
        chosen = {labels[position] for position in kept}
        source = replace(source, rows=[row for row in source.rows if row.label in chosen])
    wanted.check(len(source.labels))
    held = [row.label for row in source.rows if row.part == "test"]
    if held and not any(held):
        raise InputError(f"the test rows of {origin} have no labels")
    return _dataset_of(embed_source(source, options))


def _dataset_of(embeddings: Embeddings) -> Dataset:
    arrays = embeddings._arrays()
    arrays.pop("encoder_version", None)
    contents = embeddings._contents  # A caller may have replaced the rows by some of them.
    is_whole = contents and len(contents.values) == len(embeddings.features)
    return Dataset.from_arrays(**arrays, contents=contents if is_whole else None)


def _with_options(dataset: Dataset, options: EmbedOptions) -> Dataset:
    for key, value in vars(options).items():
        if value and key not in _FOR_EMBEDDED_DATA:
            flag = "--" + key.replace("_", "-")
            raise InputError(f"{flag} is for images or texts, and the data is embedded already")
    if options.encoder and dataset.encoder and not stands_for(options.encoder, dataset.encoder):
        raise InputError(
            f"the features come from a different encoder, {dataset.encoder}, not {options.encoder}"
        )
    if options.encoder:
        dataset = replace(dataset, encoder=full_name(options.encoder))
    if options.template and options.template != dataset.template:
        if not dataset.encoder:
            raise InputError("--template needs --encoder, which the data does not name")
        dataset = replace(dataset, template=options.template, name_features=None)
    return dataset
