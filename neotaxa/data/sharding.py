"""Embedding on Ray. Workers get the contents and return vectors, so they need no shared disk."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from neotaxa.base.errors import InputError
from neotaxa.data.executor import on_ray
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import Source
from neotaxa.encoders import contents
from neotaxa.encoders.cache import Cache, open_cache
from neotaxa.encoders.contents import Kind
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.encoding import Encoding, cache_keys, tracked
from neotaxa.encoders.lookup import encoder_for
from neotaxa.encoders.version import Version
from neotaxa.ops.device import resolve_device

_BATCHES_IN_A_SHARD = 8
_loaded = lru_cache(maxsize=1)(encoder_for)


class _Recipe(NamedTuple):
    kind: Kind
    encoder: str
    revision: str | None
    identity: str
    options: EmbedOptions
    batch_size: int


def fill_on_ray(
    cache: Cache, source: Source, encoder: Encoder, options: EmbedOptions, batch_size: int
) -> None:
    """Put the vectors of all readable contents in `cache`."""
    assert options.ray
    missing = _missing(cache, source, options.views)
    shards = iter(lambda: list(islice(missing, _BATCHES_IN_A_SHARD * batch_size)), [])
    if (first := next(shards, None)) is None:
        return
    recipe = _Recipe(
        source.kind, encoder.name, encoder.revision, encoder.identity, options, batch_size
    )
    with on_ray(options.ray, options.device, options.gpus_per_task) as executor:
        for _, vectors in executor.map(_encode, recipe, chain([first], shards)):
            if isinstance(vectors, Exception):
                raise vectors
            cache.put_bytes(vectors)


def _missing(cache: Cache, source: Source, n_views: int) -> Iterator[Any]:
    """The contents that the cache lacks, with a file as its bytes."""
    for content in tracked([row.content for row in source.rows]):
        with suppress(contents.UnreadableError):
            if any(cache.get(key) is None for key in cache_keys(contents.digest(content), n_views)):
                yield content.read_bytes() if isinstance(content, Path) else content


def _encode(recipe: _Recipe, shard: list[Any]) -> dict[bytes, bytes]:
    options = recipe.options
    device, version = resolve_device(options.device), Version(revision=recipe.revision)
    encoder = _loaded(recipe.kind, recipe.encoder, device, options.size, version)
    if encoder.identity != recipe.identity:
        raise InputError(f"a Ray worker has another version of {recipe.encoder}")
    with TemporaryDirectory() as scratch, open_cache(None) as cache:
        for position, content in enumerate(shard):
            if isinstance(content, bytes):
                shard[position] = Path(scratch, str(position))
                shard[position].write_bytes(content)
        Encoding(encoder, cache, recipe.batch_size, options.views).run(shard)
        return cache.everything()
