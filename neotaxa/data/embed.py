"""Images or texts to embeddings."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.base.settings import validated
from neotaxa.base.text import some_of
from neotaxa.data.dates import read_days
from neotaxa.data.embeddings import Embeddings
from neotaxa.data.inputs import read_source
from neotaxa.data.options import EmbedOptions
from neotaxa.data.sharding import fill_on_ray
from neotaxa.data.source import Contents, Row, Source, image_folder
from neotaxa.data.word_lists import read_class_names
from neotaxa.encoders.cache import open_cache
from neotaxa.encoders.contents import storable
from neotaxa.encoders.encoding import BATCH_SIZES, Encoding, cached_version
from neotaxa.encoders.lookup import encoder_for
from neotaxa.encoders.templates import TEMPLATES, prompt
from neotaxa.encoders.tower import TextTower
from neotaxa.ops.device import resolve_device

_LONGEST_DATE = 40
"""An array of strings gives each the room of the longest."""


def embed(
    source: str | PathLike[str] | Iterable[Any],
    encoder: str | PathLike[str] | None = None,
    *,
    size: int | None = None,
    views: int = 0,
    class_names: str | PathLike[str] | Mapping[str, str] | None = None,
    template: str | None = None,
    text_column: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    date_column: str | None = None,
    encoding: str | None = None,
    ignore_label_case: bool = False,
    domain_folders: bool | None = None,
    batch_size: int | None = None,
    device: Any = "auto",
    cache: bool = True,
    ray: str | None = None,
    gpus_per_task: float | None = None,
) -> Embeddings:
    """Embed a folder, a table, a DataFrame, or a list of texts or images, as `neotaxa embed` does.

    What cannot be read is left out, with a warning, and listed in the result's `skipped`.
    """
    given = {key: value for key, value in locals().items() if key != "source"}
    options = validated(EmbedOptions, given | {"device": str(device)}, "argument")
    return embed_source(read_source(source, options), options)


def embed_source(source: Source, options: EmbedOptions) -> Embeddings:
    if options.date_column:  # Before any time is spent on embedding.
        read_days((row.date for row in source.rows), lambda n: source.rows[n].where or f"row {n}")
    device = resolve_device("cpu" if options.ray else options.device)
    encoder = encoder_for(source.kind, options.encoder, device, options.size)
    template = options.template or TEMPLATES[source.kind]
    if options.template and not isinstance(encoder, TextTower):
        raise InputError(f"--template needs an encoder with a text tower, unlike {encoder.name}")
    codes, words = source.labels, dict(source.words)
    if options.class_names is not None:
        words |= read_class_names(options.class_names, codes, options.encoding)
    names = [storable(words.get(code, code)) for code in codes]
    batch_size = options.batch_size or BATCH_SIZES[source.kind]

    with open_cache(encoder.identity if options.cache else None) as cache:
        if options.ray:
            fill_on_ray(cache, source, encoder, options, batch_size)
        encoding = Encoding(encoder, cache, batch_size, options.views)
        features, views = encoding.run([row.content for row in source.rows], progress=True)
        skipped = _report(source, encoding.failed)
        encoding.losses.warn(encoder.name)
        name_features, version = None, cached_version(encoder, cache)
        if names and isinstance(encoder, TextTower):
            prompts = [prompt(template, name) or name for name in names]
            name_features = Encoding(encoder, cache, batch_size).run(prompts)[0]

    rows = [source.rows[position] for position in encoding.kept]
    return Embeddings(
        features=features,
        items=[storable(row.item) for row in rows],
        encoder=encoder.name,
        image_folder=image_folder(rows),
        views=views if options.views else None,
        labels=_numbered(rows, codes) if codes else None,
        class_names=names or None,
        split=[row.part for row in rows] if rows[0].part else None,
        domain=[row.domain or "none" for row in rows] if any(row.domain for row in rows) else None,
        date=[row.date[:_LONGEST_DATE] for row in rows] if any(row.date for row in rows) else None,
        template=template if isinstance(encoder, TextTower) else None,
        name_features=name_features,
        skipped=skipped,
        encoder_version=version.model_dump_json(),
        _contents=Contents(source.kind, [*map(_anywhere, rows)], options.size, options.cache),
    )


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
