"""The frozen blocks' output for each content and view, computed once and memory-mapped."""

import os
import shutil
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self

import numpy as np
import torch
from more_itertools import chunked
from numpy.typing import NDArray
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.base.progress import tracked
from neotaxa.encoders import contents
from neotaxa.encoders.blocks.cut import Cut
from neotaxa.encoders.blocks.layers import Blocks
from neotaxa.encoders.cache import HALF, PLACE, cache_folder, cache_keys, cache_path, open_database
from neotaxa.encoders.encoder import Encoder

_AT_A_TIME = 64
_LENGTH = b"length"
_LARGEST = float(np.finfo(HALF).max)


class Activations:
    """One file of float16 tokens that only grows, and a database of where each view's start.

    Without `is_cached`, both are temporary.
    """

    def __init__(self, encoder: Encoder, n_blocks: int, is_cached: bool = True) -> None:
        self.cut, self._encoder = Cut(encoder, n_blocks), encoder
        folder = cache_folder()
        if not is_cached:
            weakref.finalize(self, shutil.rmtree, folder := Path(mkdtemp()), ignore_errors=True)
        self._index = cache_path(f"{encoder.identity} without {n_blocks} blocks", folder)
        self._file = self._index.with_suffix(".activations")

    def __deepcopy__(self, memo: object) -> Self:
        return self  # As the encoder is shared, so are the hooks on it.

    def of(self, every: Sequence[Any], view: int) -> "Mapped":
        """A view of each content. Those that are not on disk yet are computed."""
        digests = digests_of(every)
        keys = [cache_keys(digest, view)[view] for digest in digests]
        places = self._stored(keys)
        due = {key: n for n, key in enumerate(keys) if key not in places}
        for part in self._parts(every, list(due.values())):
            found = self._computed([(every[n], digests[n]) for n in part], view)
            places |= self._store({keys[n]: each for n, each in zip(part, found, strict=True)})
        listed = np.frombuffer(b"".join(places[key] for key in keys), PLACE)
        return Mapped(
            np.memmap(self._file, HALF, "r", shape=self._held()), listed, self._encoder.device
        )

    def fresh(self, every: Sequence[Any], view: int) -> Tensor:
        """(N, T, w) as `of` gives them, but straight from the encoder."""
        found = self._computed(list(zip(every, digests_of(every), strict=True)), view)
        return torch.nn.utils.rnn.pad_sequence(found, batch_first=True).float()

    @torch.no_grad()
    def through(self, blocks: Blocks, every: Sequence[Any], keep: bool) -> Tensor:
        """(N, d) the contents' rows by these `blocks`, the same for the same content.

        keep: whether to use and fill the cache, which is many times the size of the rows.
        """
        first: dict[bytes, int] = {}
        which = [first.setdefault(digest, n) for n, digest in enumerate(digests_of(every))]
        mapped, distinct = self.of(every, 0) if keep else None, list(first.values())
        order, parts = [], []
        for part in self._parts(every, distinct, shows_progress=not keep):
            tokens = mapped[part] if mapped else self.fresh([every[n] for n in part], 0)
            order += part
            parts.append(blocks(tokens))
        place = dict(zip(order, range(len(order)), strict=True))
        return torch.cat(parts)[[place[n] for n in which]]

    def _parts(
        self, every: Sequence[Any], due: list[int], shows_progress: bool = True
    ) -> Iterator[list[int]]:
        """Texts of like length go together, so that little work goes on padding."""
        due.sort(key=lambda n: len(every[n]) if isinstance(every[n], str) else 0)
        is_shown = shows_progress and len(due) > _AT_A_TIME
        return chunked(tracked(due, "Embedding") if is_shown else due, _AT_A_TIME)

    def _computed(self, pairs: Sequence[tuple[Any, bytes]], view: int) -> list[Tensor]:
        encoder = self._encoder
        prepared = []
        for content, key in pairs:
            with _readable(content):
                opened = encoder.opened(content)
            prepared.append(encoder.prepare(contents.view_of(opened, key, view)))
        return [each.clamp(-_LARGEST, _LARGEST).half() for each in self.cut.activations(prepared)]

    def _held(self) -> int:
        """The number of values in the file."""
        return self._file.stat().st_size // HALF.itemsize if self._file.exists() else 0

    def _stored(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with open_database(self._index) as index, index.locked():
            # It is the large one, which a user may have deleted, or a copy have cut short.
            if self._held() < int(index.get_bytes(_LENGTH) or 0):
                index.clear()
            return {key: place for key in keys if (place := index.get_bytes(key))}

    def _store(self, found: Mapping[bytes, Tensor]) -> dict[bytes, bytes]:
        """The tokens reach the disk before their places do, and one process writes at a time."""
        places = {}
        try:
            with open_database(self._index) as index, index.locked(), self._file.open("ab") as file:
                file.write(bytes(file.tell() % HALF.itemsize))  # After a write that was cut off.
                for key, tokens in found.items():
                    place = file.tell() // HALF.itemsize, *tokens.shape
                    places[key] = np.array(place, PLACE).tobytes()
                    file.write(tokens.cpu().numpy().astype(HALF).tobytes())
                file.flush()
                os.fsync(file.fileno())
                index.put_bytes(places | {_LENGTH: b"%d" % self._held()})
        except OSError as error:
            raise InputError(
                f"cannot write {self._file}: {error.strerror}; point NEOTAXA_CACHE elsewhere"
            ) from None
        return places


class Mapped:
    """One view of N contents."""

    def __init__(self, values: NDArray[Any], places: NDArray[Any], device: torch.device) -> None:
        self._values, self._places, self._device = np.asarray(values), places, device

    def __getitem__(self, rows: Any) -> Tensor:
        """(len(rows), T, w), with zeros after each row's last token."""
        places, width = self._places[rows], int(self._places["width"][0])
        tokens = np.empty((len(places), places["tokens"].max(initial=1), width), np.float16)
        for row, (start, length, _) in zip(tokens, places.tolist(), strict=True):
            row[:length] = self._values[start : start + length * width].reshape(length, width)
            row[length:] = 0
        return torch.from_numpy(tokens).to(self._device).float()


def digests_of(every: Sequence[Any]) -> list[bytes]:
    found: list[bytes] = []
    for content in every:
        with _readable(content, f"row {len(found)}"):
            found.append(contents.digest(content))
    return found


@contextmanager
def _readable(content: Any, name: str = "an image") -> Iterator[None]:
    try:
        yield
    except contents.UnreadableError as error:
        name = str(content) if isinstance(content, Path) else name
        raise InputError(f"{name} cannot be read: {error}") from None
