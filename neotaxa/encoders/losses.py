"""What a tokenizer loses of texts: the end of a long one, and a script that it does not know."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neotaxa.encoders.cache import Vector
from neotaxa.encoders.languages import MULTILINGUAL

_UNKNOWN_TOKENS = 0.2
"""A text is foreign from this share on."""
COMMON_HAN = "\u5fd8\u8fd4\u9001"
"""Any tokenizer that is made for Chinese or Japanese has a token for each."""
_LAST_LATIN = "\u024f"
_SPELLED_OUT = 0.7
"""Tokens for each letter. A tokenizer that knows a language needs under half as many."""
_FOREIGN_ROWS = 0.05
"""Fewer are stray emoji and the like."""


class Tokenized(NamedTuple):
    ids: Sequence[Sequence[int]]
    """Of each whole text, without the special tokens."""
    most: int
    """How many of them the model reads."""
    unknown: int | None
    han: Sequence[int]
    """The ids of `COMMON_HAN`."""


def by_transformers(tokenizer: Any, texts: Sequence[str], length: int) -> Tokenized:
    """length: the most tokens that the model takes, its special ones included."""
    han, *ids = tokenizer([COMMON_HAN, *texts], add_special_tokens=False, verbose=False).input_ids
    most = length - tokenizer.num_special_tokens_to_add()
    return Tokenized(ids, most, tokenizer.unk_token_id, han)


def loss_of(text: str, ids: Sequence[int], tokenized: Tokenized) -> Vector | None:
    """For the cache: whether it is cut, whether it is foreign, and a hash of what is read."""
    read, is_cut = [*ids[: tokenized.most]], len(ids) > tokenized.most
    is_foreign = not text.isascii() and _is_foreign(text, ids, tokenized)
    if not (is_cut or is_foreign):
        return None
    digest = hashlib.blake2b(repr(read).encode(), digest_size=8).digest()
    return np.array([is_cut, is_foreign, *np.frombuffer(digest, "<u2")], np.float32)


def _is_foreign(text: str, ids: Sequence[int], tokenized: Tokenized) -> bool:
    """Whether many tokens are unknown, or a script that is not Latin is only spelled out.

    An English tokenizer has the letters of kana and Cyrillic, but none of their words. One that
    is made for Chinese may also have a token for each character, so it is not judged by that.
    """
    if ids.count(tokenized.unknown) >= _UNKNOWN_TOKENS * len(ids):
        return True
    han = tokenized.han
    is_narrow = tokenized.unknown in han or len(han) > 1.5 * len(COMMON_HAN)
    letters = [each for each in text if each.isalpha()]
    others = sum(each > _LAST_LATIN for each in letters)
    return is_narrow and 2 * others > len(letters) and len(ids) >= _SPELLED_OUT * others


class Losses:
    """Of all the rows of an input."""

    def __init__(self) -> None:
        self.rows = self._cut = self._foreign = 0
        self.others = Counter[str]()
        """By what is said of them, the rows that an encoder misread in another way."""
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
                f"{encoder}; for other languages, start with --encoder {Path(MULTILINGUAL).name}"
            )
        alike = sum(n for n in Counter(self._read_as.values()).values() if n > 1)
        if alike and found:
            advice = "; remove any opening that they share, such as a mail notice" * bool(self._cut)
            found.append(
                f"{alike:,} different texts got the same embedding as another, since they differ "
                f"only in what the encoder does not read{advice}"
            )
        return found + [f"{rows:,} {loss}" for loss, rows in self.others.items()]
