"""Images or texts to embeddings."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from neotaxa.base.errors import InputError
from neotaxa.base.settings import validated
from neotaxa.base.text import some_of
from neotaxa.data.class_names import read_class_names
from neotaxa.data.dates import read_days
from neotaxa.data.embeddings import Embeddings
from neotaxa.data.item_datasets import holds_arrays
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import read_source
from neotaxa.data.source import Contents, Row, Source, image_folder
from neotaxa.encoders.backbone import Backbone, OwnEmbedder
from neotaxa.encoders.contents import storable
from neotaxa.encoders.embedder import Embedder
from neotaxa.encoders.encoder import TextTower
from neotaxa.encoders.lookup import default_for
from neotaxa.encoders.losses import Losses
from neotaxa.encoders.templates import TEMPLATES, prompt

_LONGEST_DATE = 40
"""An array of strings gives each the room of the longest."""


def embed(
    source: str | PathLike[str] | Iterable[Any],
    encoder: str | PathLike[str] | Backbone | nn.Module | None = None,
    **options: Any,
) -> Embeddings:
    """Embed a folder, a table, a DataFrame, a torch Dataset, or a list of texts or images.

    What cannot be read is left out, with a warning, and listed in the result's `skipped`.

    options: those of the command, with underscores, such as `size`, `views`, `text_column`,
        `device` and `cache`. `class_names` may also be a dict.
    """
    chosen = validated(EmbedOptions, options | {"encoder": encoder}, "argument")
    return embed_source(read_source(source, chosen), chosen)


def embed_source(source: Source, options: EmbedOptions) -> Embeddings:
    if options.date_column:  # Before any time is spent on embedding.
        read_days((row.date for row in source.rows), lambda n: source.rows[n].where or f"row {n}")
    embedder = _embedder(source, options)
    network = embedder.network if isinstance(embedder, OwnEmbedder) else None
    name = network.name if network else embedder.encoder.name
    has_tower = not network and isinstance(embedder.encoder, TextTower)
    template = options.template or TEMPLATES[source.kind]
    if options.template and not has_tower:
        raise InputError(f"--template needs an encoder with a text tower, unlike {name}")
    codes, words = source.labels, dict(source.words)
    if options.class_names is not None:
        words |= read_class_names(options.class_names, codes, options.encoding)
    names = [storable(words.get(code, code)) for code in codes]
    features, views, failed = embedder.embed(source.contents, losses := Losses())
    skipped = _report(source, failed)
    losses.warn(name)
    name_features, version = None, None if network else embedder.cached_version()
    if names and has_tower:
        name_features = embedder.prompts([prompt(template, each) or each for each in names])

    rows = [row for position, row in enumerate(source.rows) if position not in failed]
    return Embeddings(
        features=features,
        items=[storable(row.item) for row in rows],
        encoder=None if network else name,
        image_folder=image_folder(rows),
        views=views,
        labels=_numbered(rows, codes) if codes else None,
        class_names=names or None,
        split=[row.part for row in rows] if rows[0].part else None,
        domain=[row.domain or "none" for row in rows] if any(row.domain for row in rows) else None,
        date=[row.date[:_LONGEST_DATE] for row in rows] if any(row.date for row in rows) else None,
        template=template if has_tower else None,
        name_features=name_features,
        skipped=skipped,
        encoder_version=version.model_dump_json() if version else None,
        _contents=Contents(
            source.kind,
            [*map(_anywhere, rows)],
            options.size,
            options.cache,
            network,
            embedder.wording,
        ),
        _positions=[row.position for row in rows],
    )


def _embedder(source: Source, options: EmbedOptions) -> Embedder:
    """Arrays are their own embedding, unless a Backbone is given."""
    if source.rows and holds_arrays(source):
        if isinstance(options.encoder, str | PathLike):
            raise InputError(
                f"{options.encoder} reads texts or PIL images, and these items are arrays; take "
                "the transform out of the Dataset, or pass a Backbone"
            )
        if options.encoder is None:
            options = replace(options, encoder=Backbone())
    if own := OwnEmbedder.given(options):
        return own
    options = replace(options, encoder=options.encoder or default_for(source.kind, source.contents))
    return Embedder(options, source.kind).having_met(source.contents)


def _anywhere(row: Row) -> Any:
    """Its content, whatever the working directory."""
    return row.content.absolute() if isinstance(row.content, Path) else row.content


def _numbered(rows: Sequence[Row], codes: Sequence[str]) -> Any:
    position = {code: index for index, code in enumerate(codes)}
    if bare := [row.where or row.item for row in rows if not row.label]:
        warnings.warn(
            f"{len(bare)} of {len(rows)} rows have no label: {some_of(bare)}", stacklevel=4
        )
    return np.array([position.get(row.label, -1) for row in rows], dtype=np.int64)


def _report(source: Source, failed: Mapping[int, str]) -> list[str]:
    """Name what was skipped, and count it."""
    rows = [source.rows[position] for position in failed]
    skipped = [row.item or row.where for row in rows]
    if len(failed) == len(source.rows):
        cause = f"{skipped[0]}: {failed[0]}" if failed else "there are none"
        raise InputError(f"none of the {source.kind} can be read ({cause})")
    if blank := [row.where for row in rows if not row.item]:
        warnings.warn(f"skipped what is blank: {some_of(blank)}", stacklevel=4)
    for row, cause in zip(rows, failed.values(), strict=True):
        if row.item:
            warnings.warn(f"skipped {row.item}: {cause}", stacklevel=4)
    if skipped:
        warnings.warn(f"skipped {len(skipped)} of {len(source.rows)} {source.kind}", stacklevel=4)
    return skipped
