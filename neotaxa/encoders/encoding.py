"""Rows through an encoder, a batch at a time, by way of the cache."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.progress import watcher
from neotaxa.encoders import contents
from neotaxa.encoders.cache import Cache, Vector
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.images import MISREAD
from neotaxa.encoders.losses import Losses, loss_of
from neotaxa.encoders.tower import TextTower
from neotaxa.encoders.version import Version

BATCH_SIZES = {"images": 32, "texts": 1024}
_LOSS = b"loss"
_VERSION = b"version"


class Encoding:
    """Embeds contents a batch at a time. Only `kept`, `failed` and `losses` outlast a batch."""

    def __init__(
        self,
        encoder: Encoder,
        cache: Cache,
        batch_size: int,
        n_views: int = 0,
        losses: Losses | None = None,
    ) -> None:
        self._encoder, self._cache, self._batch_size = encoder, cache, batch_size
        self._n_views, self.losses = n_views, losses or Losses()
        self.kept: list[int] = []
        """The positions of the contents that have a row."""
        self.failed: dict[int, str] = {}
        """The positions of the others, and why."""

    def run(
        self, every: Sequence[Any], progress: bool = False
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """(N, d) features and (N, V, d) views of the readable contents."""
        features = views = np.empty((0, 0), np.float32)
        for row, vectors in enumerate(self._vectors(tracked(every) if progress else every)):
            if not row:
                features = np.empty((len(every), len(vectors[0])), np.float32)
                views = np.empty((len(every), self._n_views, len(vectors[0])), np.float32)
            features[row] = vectors[0]
            for view, vector in enumerate(vectors[1:]):
                views[row, view] = vector
        return features[: len(self.kept)], views[: len(self.kept)]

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
            self.kept.append(position)
            if len(due) >= self._batch_size or len(rows) >= 32 * self._batch_size:
                yield from self._finish(rows, known, due)
                rows, known, due = [], {}, {}
        yield from self._finish(rows, known, due)

    def _look_up(
        self, content: Any, known: dict[bytes, Vector], due: dict[bytes, Any]
    ) -> list[bytes]:
        """The keys of a content's vectors. Each goes to `known`, or with its input to `due`."""
        digest, opened = contents.digest(content), None
        keys = cache_keys(digest, self._n_views)
        for view, key in enumerate(keys):
            if (vector := self._cache.get(key)) is not None:
                known[key] = vector
            elif key not in due:
                opened = self._opened(content) if opened is None else opened
                due[key] = self._encoder.prepare(contents.view_of(opened, digest, view))
        return keys

    def _opened(self, content: Any) -> Any:
        opened = contents.opened(content, self._encoder.version.extraction)
        self.losses.deep_images += not isinstance(opened, str) and opened.info[MISREAD]
        return opened

    def _text_losses(self, texts: dict[bytes, str]) -> dict[bytes, Vector]:
        """They are cached beside the vectors, so that a rerun warns too and loads no model."""
        tower = self._encoder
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
            vectors = self._encoder.encode(list(due.values())).cpu().numpy()
            fresh = dict(zip(due, vectors, strict=True))
            texts = {keys[0]: due[keys[0]] for keys in rows if isinstance(due.get(keys[0]), str)}
            self._cache.put(fresh | self._text_losses(texts))
            known |= fresh
        for digest, *_ in rows:
            self.losses.add(digest, self._cache.get(digest + _LOSS))
        return ([known[key] for key in keys] for keys in rows)


def cached_version(encoder: Encoder, cache: Cache) -> Version:
    """The encoder's version in full. Its model is loaded only if the cache has not met it."""
    if (saved := cache.get_bytes(_VERSION)) is None:
        cache.put_bytes({_VERSION: (saved := encoder.verify().model_dump_json().encode())})
    return Version.model_validate_json(saved)


def cache_keys(digest: bytes, n_views: int) -> list[bytes]:
    """Of a content's vector, then of its views'."""
    views = (f"{contents.AUGMENTATION}:{view + 1}" for view in range(n_views))
    return [digest + tag.encode() for tag in ("", *views)]


def tracked(every: Sequence[Any]) -> Iterator[Any]:
    """With a bar on a terminal; in a log file, a line now and then."""
    if tell := watcher.get():
        for done, content in enumerate(every):
            tell("Embedding", done, len(every))
            yield content
        return
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        yield from track(every, "Embedding", console=console, transient=True)
        return
    step = max(len(every) // 10, 2000)
    for done, content in enumerate(every):
        if done and done % step == 0:
            print(f"Embedded {done} of {len(every)}", file=sys.stderr)
        yield content
