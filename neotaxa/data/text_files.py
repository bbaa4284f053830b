"""Bytes to text, for every text file that a user brings."""

import codecs
import gzip
import io
import zlib
from pathlib import Path
from typing import TextIO

from neotaxa.base import limits
from neotaxa.base.errors import InputError

PACKED = ".gz"
_FIXED = "UTF-8"
"""The encoding of a file for which the user cannot name another."""
_LIKE_UTF8 = ("utf-16-", "utf-32-", "utf-7", "iso2022", "hz")
"""Their files can also be valid UTF-8, with another meaning."""
_BLOCK_BYTES = 2**24


def text_file(path: Path, encoding: str | None = _FIXED) -> TextIO:
    """The text of `path`, by its byte-order mark, or else as UTF-8, or else in `encoding`."""
    from bs4.dammit import UnicodeDammit

    try:
        named = codecs.lookup(encoding or _FIXED).name
    except LookupError:
        raise InputError(f"unknown --encoding {encoding!r}") from None
    allowed = [named, "utf-8"] if named.startswith(_LIKE_UTF8) else ["utf-8", named]
    # The line break keeps an empty file from counting as one that failed.
    found = UnicodeDammit(_content(path) or b"\n", user_encodings=allowed)
    marked = found.detector.sniffed_encoding
    # The library goes on to guess, and a wrong guess would garble the text without a word.
    is_guessed = found.original_encoding not in ([marked] if marked else allowed)
    if is_guessed or found.contains_replacement_characters:
        can_name = encoding is not _FIXED and not marked
        advice = "pass --encoding, such as cp1252" if can_name else "save it again as UTF-8"
        raise InputError(f"{path} is not {marked or encoding or _FIXED} text; {advice}")
    compact = (found.unicode_markup or "").encode(errors="replace")
    return io.TextIOWrapper(io.BytesIO(compact), "utf-8", newline="")


def _content(path: Path) -> bytes:
    try:
        limits.FILE.check(path.stat().st_size, path, "; split it")
        if path.suffix.lower() != PACKED:
            return path.read_bytes()
        content = io.BytesIO()
        with gzip.open(path) as file:
            while content.write(file.read(_BLOCK_BYTES)):
                limits.FILE.check(content.tell(), path, "; split it")
        return content.getvalue()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {cause}") from None
