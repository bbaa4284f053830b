"""The one way from texts or images to rows: prepare, cache, encode, and report what fails."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from more_itertools import chunked, peekable
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.base.executor import on_ray
from neotaxa.base.progress import displayed, tracked
from neotaxa.encoders import contents
from neotaxa.encoders.blocks.activations import Activations
from neotaxa.encoders.blocks.layers import Blocks
from neotaxa.encoders.cache import Cache, Vector, cache_keys, open_cache
from neotaxa.encoders.encoder import Encoder, TextTower
from neotaxa.encoders.lookup import DEFAULTS, Loaded, encoder_for, full_name
from neotaxa.encoders.losses import Losses, loss_of
from neotaxa.encoders.options import EncoderOptions
from neotaxa.ops.device import resolve_device
from neotaxa.storage.encoder_version import Kind, Version

_BATCH_SIZES = {"images": 32, "texts": 1024}
_BATCHES_IN_A_SHARD = 8
_SILENT_ROWS = 32
"""So few are embedded without a progress bar."""
_LOSS = b"loss"
_VERSION = b"version"

Weights = Mapping[str, Tensor]
"""Of trained blocks. Empty for the blocks that the encoder came with."""


class Embedded(NamedTuple):
    """The contents that could be read, in their order."""

    features: NDArray[np.float32]
    views: NDArray[np.float32] | None
    failed: dict[int, str]
    """The positions of the others, and why."""


class Embedder:
    """Embeds one kind of content. It loads its encoder only when it must.

    n_blocks: how many of the encoder's last blocks have weights of their own, which calls pass.
    version: what the encoder must be. It is then checked before anything is embedded.
    loaded: the encoders to share with other embedders.
    """

    def __init__(
        self,
        options: EncoderOptions,
        kind: Kind | None = None,
        n_blocks: int = 0,
        version: Version | None = None,
        loaded: Loaded | None = None,
    ) -> None:
        self.options, self.kind, self.n_blocks = options, kind, n_blocks
        self._version, self._loaded = version, loaded or Loaded()
        self._in_use: tuple[Weights, Blocks] | None = None

    def for_kind(self, kind: Kind) -> "Embedder":
        """Itself if that is its kind. Otherwise a new one, so that a failure settles nothing."""
        if kind == self.kind:
            return self
        version = Version() if self.kind else self._version
        return Embedder(self.options, kind, self.n_blocks, version, self._loaded)

    def moved_to(self, name: str | PathLike[str]) -> "Embedder":
        """For an encoder that is now found under this name. Its fingerprint must still agree."""
        options = replace(self.options, encoder=full_name(str(name)))
        return Embedder(options, self.kind, self.n_blocks, self.version.named_again(), self._loaded)

    @property
    def name(self) -> str | None:
        """None until a kind has chosen the default encoder."""
        named = self.options.encoder or (self.kind and DEFAULTS[self.kind])
        return str(named) if named else None

    @property
    def version(self) -> Version:
        """In full once the encoder has been checked."""
        return self.encoder.version if "encoder" in vars(self) else self._version or Version()

    @cached_property
    def encoder(self) -> Encoder:
        assert self.kind is not None
        options = self.options
        device = resolve_device("cpu" if options.ray else options.device)
        encoder = self._loaded.get(self.kind, options.encoder, device, options.size, self._version)
        if self._version:
            encoder.verify()
        return encoder

    @cached_property
    def activations(self) -> Activations:
        return Activations(self.encoder, self.n_blocks, self.options.cache)

    def embed(self, every: Sequence[Any], losses: Losses, is_cached: bool = True) -> Embedded:
        """By the encoder as it came. losses: hears what that does not read of the contents."""
        with self._cache(is_cached) as cache, _shown(every):
            if self.options.ray:
                self._fill_on_ray(cache, every)
            listed = tracked(every, "Embedding") if len(every) > _SILENT_ROWS else every
            return self._pass(cache, self.options.views, losses).run(listed, len(every))

    def rows(self, every: Sequence[Any], weights: Weights, keep: bool) -> Tensor:
        """(N, d) through its blocks, if it has any. A content that cannot be read is refused.

        keep: whether the blocks' input will be needed again.
        """
        if self.n_blocks:
            if self._in_use is None or self._in_use[0] is not weights:
                self._in_use = weights, self.blocks(weights)
            with _shown(every):
                return self.activations.through(self._in_use[1], every, keep)
        with self._cache() as cache:
            features, _, failed = self._pass(cache, 0, losses := Losses()).run(every, len(every))
        for row, cause in failed.items():
            raise InputError(f"row {row} of x cannot be read: {cause}")
        losses.warn(self.encoder.name)
        return torch.from_numpy(features).to(self.encoder.device)

    def blocks(self, weights: Weights) -> Blocks:
        """A copy of its own for the caller."""
        with torch.inference_mode(False):
            blocks = self.activations.cut.blocks()
        if weights:
            blocks.load_state_dict(weights)
        return blocks

    def prompts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """The rows of a few texts by its text tower, whatever its kind."""
        with self._cache() as cache:
            return self._pass(cache, 0, Losses()).run(texts, len(texts)).features

    def cached_version(self) -> Version:
        """The encoder's version in full. Its model is loaded only if the cache has not met it."""
        with self._cache() as cache:
            if (saved := cache.get_bytes(_VERSION)) is None:
                saved = self.encoder.verify().model_dump_json().encode()
                cache.put_bytes({_VERSION: saved})
        return Version.model_validate_json(saved)

    @property
    def _batch_size(self) -> int:
        assert self.kind is not None
        return self.options.batch_size or _BATCH_SIZES[self.kind]

    def _cache(self, is_cached: bool = True) -> AbstractContextManager[Cache]:
        return open_cache(self.encoder.identity if self.options.cache and is_cached else None)

    def _pass(self, cache: Cache, n_views: int, losses: Losses) -> "_Pass":
        return _Pass(self.encoder, cache, self._batch_size, n_views, losses)

    def _fill_on_ray(self, cache: Cache, every: Sequence[Any]) -> None:
        """Workers get the contents and return vectors, so they need no shared disk."""
        options, encoder = self.options, self.encoder
        assert options.ray
        missing = _missing(cache, every, options.views)
        shards = peekable(chunked(missing, _BATCHES_IN_A_SHARD * self._batch_size))
        if not shards:
            return
        settled = replace(options, encoder=encoder.name, batch_size=self._batch_size)
        recipe = settled, self.kind, encoder.revision, encoder.identity
        threads = torch.get_num_threads()
        with on_ray(options.ray, options.device, options.gpus_per_task, threads) as executor:
            for _, vectors in executor.map(_on_a_worker, recipe, shards):
                if isinstance(vectors, Exception):
                    raise vectors
                cache.put_bytes(vectors)


@dataclass
class _Pass:
    """Contents through an encoder and its cache. Only what is said of them outlasts a batch."""

    encoder: Encoder
    cache: Cache
    batch_size: int
    n_views: int
    losses: Losses
    failed: dict[int, str] = field(default_factory=dict)

    def run(self, every: Iterable[Any], n: int) -> Embedded:
        features = views = np.empty((0, 0), np.float32)
        for row, vectors in enumerate(self._vectors(every)):
            if not row:
                features = np.empty((n, len(vectors[0])), np.float32)
                views = np.empty((n, self.n_views, len(vectors[0])), np.float32)
            features[row] = vectors[0]
            for view, vector in enumerate(vectors[1:]):
                views[row, view] = vector
        kept = n - len(self.failed)
        return Embedded(features[:kept], views[:kept] if self.n_views else None, self.failed)

    def _vectors(self, every: Iterable[Any]) -> Iterator[list[Vector]]:
        """For each readable content in order: its vector, then those of its views."""
        rows: list[list[bytes]] = []
        known: dict[bytes, Vector] = {}
        due: dict[bytes, Any] = {}
        for position, content in enumerate(every):
            try:
                rows.append(self._look_up(content, known, due))
            except contents.UnreadableError as error:
                self.failed[position] = str(error)
                continue
            if len(due) >= self.batch_size or len(rows) >= 32 * self.batch_size:
                yield from self._finish(rows, known, due)
                rows, known, due = [], {}, {}
        yield from self._finish(rows, known, due)

    def _look_up(
        self, content: Any, known: dict[bytes, Vector], due: dict[bytes, Any]
    ) -> list[bytes]:
        """The keys of a content's vectors. Each goes to `known`, or with its input to `due`."""
        digest, opened = contents.digest(content), None
        keys = cache_keys(digest, self.n_views)
        for view, key in enumerate(keys):
            if (vector := self.cache.get(key)) is not None:
                known[key] = vector
            elif key not in due:
                opened = self.encoder.opened(content, self.losses) if opened is None else opened
                due[key] = self.encoder.prepare(contents.view_of(opened, digest, view))
        return keys

    def _text_losses(self, texts: dict[bytes, str]) -> dict[bytes, Vector]:
        """They are cached beside the vectors, so that a rerun warns too and loads no model."""
        tower = self.encoder
        found = texts and isinstance(tower, TextTower) and tower.tokenized([*texts.values()])
        if not found:
            return {}
        pairs = zip(texts.items(), found.ids, strict=True)
        losses = {key + _LOSS: loss_of(text, ids, found) for (key, text), ids in pairs}
        return {key: loss for key, loss in losses.items() if loss is not None}

    def _finish(
        self, rows: list[list[bytes]], known: dict[bytes, Vector], due: dict[bytes, Any]
    ) -> Iterator[list[Vector]]:
        if due:
            vectors = self.encoder.encode(list(due.values())).cpu().numpy()
            fresh = dict(zip(due, vectors, strict=True))
            texts = {keys[0]: due[keys[0]] for keys in rows if isinstance(due.get(keys[0]), str)}
            self.cache.put(fresh | self._text_losses(texts))
            known |= fresh
        for digest, *_ in rows:
            self.losses.add(digest, self.cache.get(digest + _LOSS))
        return ([known[key] for key in keys] for keys in rows)


def unreadable(every: Sequence[Any]) -> dict[int, str]:
    """As `Embedded.failed`, without embedding anything."""
    failed = {}
    for position, content in enumerate(every):
        try:
            contents.opened(content)
        except contents.UnreadableError as error:
            failed[position] = str(error)
    return failed


def _shown(every: Sequence[Any]) -> AbstractContextManager[None]:
    return displayed() if len(every) > _SILENT_ROWS else nullcontext()


def _missing(cache: Cache, every: Sequence[Any], n_views: int) -> Iterator[Any]:
    """The contents that the cache lacks, with a file as its bytes."""
    for content in tracked(every, "Embedding"):
        with suppress(contents.UnreadableError):
            if any(cache.get(key) is None for key in cache_keys(contents.digest(content), n_views)):
                yield content.read_bytes() if isinstance(content, Path) else content


_kept_on_a_worker = lru_cache(maxsize=1)(encoder_for)


def _on_a_worker(
    recipe: tuple[EncoderOptions, Kind, str | None, str], shard: list[Any]
) -> dict[bytes, bytes]:
    options, kind, revision, identity = recipe
    device, version = resolve_device(options.device), Version(revision=revision)
    encoder = _kept_on_a_worker(kind, options.encoder, device, options.size, version)
    if encoder.identity != identity:
        raise InputError(f"a Ray worker has another version of {options.encoder}")
    with TemporaryDirectory() as scratch, open_cache(None) as cache:
        for position, content in enumerate(shard):
            if isinstance(content, bytes):
                shard[position] = Path(scratch, str(position))
                shard[position].write_bytes(content)
        assert options.batch_size
        _Pass(encoder, cache, options.batch_size, options.views, Losses()).run(shard, len(shard))
        return cache.everything()
