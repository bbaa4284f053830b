"""The frozen blocks' output for each content and view, computed once and memory-mapped."""

import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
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
from neotaxa.encoders.cache import ACTIVATIONS, Cache, cache_folder, cache_keys, confirm
from neotaxa.encoders.encoder import Encoder

_AT_A_TIME = 64
_LARGEST = float(np.finfo(np.float16).max)

Tokens = NDArray[np.float16]
"""(tokens, w) of one content."""


class Activations:
    """Training reads a private copy of what it asked for, which the cache's fate cannot touch."""

    def __init__(self, encoder: Encoder, n_blocks: int, is_cached: bool = True) -> None:
        self.cut, self._encoder = Cut(encoder, n_blocks), encoder
        identity = f"{encoder.identity} without {n_blocks} blocks"
        self._cache = Cache(identity if is_cached else None, ACTIVATIONS)
        self._folder = cache_folder() if is_cached else None
        self._copies: dict[int, _Copy] = {}
        """For each view, of the contents that were asked for last."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # As the encoder is shared, so are the hooks on it.

    def of(self, every: Sequence[Any], view: int) -> "Mapped":
        """A view of each content. Those that are not on disk yet are computed."""
        digests = digests_of(every)
        by_digest = dict(zip(digests, every, strict=True))
        if view not in self._copies or not self._copies[view].places.keys() <= by_digest.keys():
            self._copies[view] = _Copy(self._folder)
        copy = self._copies[view]

        def found(due: Sequence[bytes]) -> Iterator[tuple[bytes, Tokens]]:
            return self._found({digest: by_digest[digest] for digest in due}, view)

        for digest, tokens in found([each for each in by_digest if each not in copy.places]):
            if not copy.add(digest, tokens):
                break
        return Mapped(digests, copy.mapped(), found, self._encoder.device)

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

    def _found(self, by_digest: dict[bytes, Any], view: int) -> Iterator[tuple[bytes, Tokens]]:
        """All that the cache has come first, since storing the others may evict them."""
        keys = {digest: cache_keys(digest, view)[view] for digest in by_digest}
        due = []
        for some in chunked(keys.items(), _AT_A_TIME):
            values, widths = self._cache.get(key for _, key in some)
            for digest, key in some:
                if key in values:
                    yield digest, values[key].reshape(-1, int(widths[key]))
                else:
                    due.append(digest)
        every = [by_digest[digest] for digest in due]
        for part in self._parts(every, list(range(len(due)))):
            computed = self._computed([(every[n], due[n]) for n in part], view)
            fresh = {due[n]: each.cpu().numpy() for n, each in zip(part, computed, strict=True)}
            self._cache.put(
                {keys[digest]: tokens for digest, tokens in fresh.items()},
                {keys[digest]: b"%d" % tokens.shape[1] for digest, tokens in fresh.items()},
            )
            yield from fresh.items()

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
                confirm(content, key)
            prepared.append(encoder.prepare(contents.view_of(opened, key, view)))
        return [each.clamp(-_LARGEST, _LARGEST).half() for each in self.cut.activations(prepared)]


class _Copy:
    """Tokens in a file without a name, which takes at most half of its disk's free space.

    folder: where it should be, since the system's temporary folder may be small or in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self.places: dict[bytes, tuple[int, int, int]] = {}
        """Each content's start, end and width, in values."""
        self._file: FileIO | None = None
        self._length = self._room = 0
        for each in (folder, None):
            with suppress(OSError):
                if each:
                    each.mkdir(parents=True, exist_ok=True)
                self._room = shutil.disk_usage(each or gettempdir()).free // 2
                self._file = TemporaryFile(buffering=0, dir=each)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                break

    def add(self, digest: bytes, tokens: Tokens) -> bool:
        """Whether there was room."""
        room, self._room = self._room - tokens.nbytes, 0  # Nothing may follow a failed write.
        with suppress(OSError):
            if self._file and room >= 0:
                self._file.seek(self._length * tokens.itemsize)
                if self._file.write(tokens.tobytes()) == tokens.nbytes:
                    start, self._length = self._length, self._length + tokens.size
                    self.places[digest], self._room = (start, self._length, tokens.shape[1]), room
        return digest in self.places

    def mapped(self) -> dict[bytes, Tokens]:
        if not (self._file and self.places):
            return {}
        values = np.asarray(np.memmap(self._file, np.float16, "r", shape=self._length))
        return {key: values[a:b].reshape(-1, width) for key, (a, b, width) in self.places.items()}


class Mapped:
    """One view of N contents. found: gives those for which the disk had no room."""

    def __init__(
        self,
        digests: Sequence[bytes],
        held: dict[bytes, Tokens],
        found: Callable[[Sequence[bytes]], Iterator[tuple[bytes, Tokens]]],
        device: torch.device,
    ) -> None:
        self._digests, self._held, self._found, self._device = digests, held, found, device

    def __getitem__(self, rows: Any) -> Tensor:
        """(len(rows), T, w), with zeros after each row's last token."""
        digests = [self._digests[n] for n in rows]
        some = digests or self._digests[:1]  # No rows have a width too.
        others = dict(self._found([each for each in some if each not in self._held]))
        listed = [others[each] if each in others else self._held[each] for each in some]
        tokens = np.empty((len(digests), max(map(len, listed)), listed[0].shape[1]), np.float16)
        for row, own in zip(tokens, listed, strict=False):
            row[: len(own)] = own
            row[len(own) :] = 0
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
