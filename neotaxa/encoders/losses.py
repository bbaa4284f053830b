"""What a tokenizer loses of texts: the end of a long one, and a script that it does not know."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neotaxa.encoders.cache import Vector

_MULTILINGUAL = "paraphrase-multilingual-MiniLM-L12-v2"
_UNKNOWN_TOKENS = 0.2
"""A text is foreign from this share on."""
_FOREIGN_ROWS = 0.05
"""Fewer are stray emoji and the like."""


class Tokenized(NamedTuple):
    ids: Sequence[Sequence[int]]
    """Of each whole text, without the special tokens."""
    most: int
    """How many of them the model reads."""
    unknown: int | None


def by_transformers(tokenizer: Any, texts: Sequence[str], length: int) -> Tokenized:
    """length: the most tokens that the model takes, its special ones included."""
    ids = tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]
    return Tokenized(ids, length - tokenizer.num_special_tokens_to_add(), tokenizer.unk_token_id)


def loss_of(text: str, ids: Sequence[int], tokenized: Tokenized) -> Vector | None:
    """For the cache: whether it is cut, whether it is foreign, and a hash of what is read."""
    read, is_cut = [*ids[: tokenized.most]], len(ids) > tokenized.most
    unknown = sum(token == tokenized.unknown for token in read)
    is_foreign = not text.isascii() and unknown >= _UNKNOWN_TOKENS * len(read)
    if not (is_cut or is_foreign):
        return None
    digest = hashlib.blake2b(repr(read).encode(), digest_size=8).digest()
    return np.array([is_cut, is_foreign, *np.frombuffer(digest, "<u2")], np.float32)


class Losses:
    """Of all the rows of an input."""

    def __init__(self) -> None:
        self.rows = self._cut = self._foreign = 0
        self.deep_images = 0
        """Those that an older extraction reads too dark."""
        self._read_as: dict[bytes, bytes] = {}

    def add(self, digest: bytes, loss: Vector | None) -> None:
        self.rows += 1
        if loss is not None:
            self._cut += int(loss[0])
            self._foreign += int(loss[1])
            self._read_as[digest] = loss[2:].tobytes()

    def warn(self, encoder: str) -> None:
        for message in self._messages(encoder):
            warnings.warn(message, stacklevel=4)

    def _messages(self, encoder: str) -> list[str]:
        found, is_foreign = [], self._foreign >= max(_FOREIGN_ROWS * self.rows, 1)
        if self._cut:
            found.append(
                f"{self._cut:,} of {self.rows:,} texts are longer than {encoder} reads, and were "
                "cut at the end"
            )
        if is_foreign:
            found.append(
                f"much of {self._foreign:,} of {self.rows:,} texts is unknown to the tokenizer of "
                f"{encoder}; for other languages, start with --encoder {_MULTILINGUAL}"
            )
        alike = sum(n for n in Counter(self._read_as.values()).values() if n > 1)
        if alike and found:
            advice = "; remove any opening that they share, such as a mail notice" * bool(self._cut)
            found.append(
                f"{alike:,} different texts got the same embedding as another, since they differ "
                f"only in what the encoder does not read{advice}"
            )
        if self.deep_images:
            found.append(
                f"{self.deep_images:,} images of over 8 bits were read too dark, as they were when "
                "the model was built, so that its classes still fit; a new model reads them right"
            )
        return found
