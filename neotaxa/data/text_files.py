"""Bytes to text, for every text file that a user brings."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from neotaxa.base import limits
from neotaxa.base.errors import InputError

PACKED = ".gz"
_FIXED = "UTF-8"
"""The encoding of a file for which the user cannot name another."""
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}
_WIDE = ("utf-16", "utf-32")
_BLOCK = 2**20


@contextmanager
def text_file(path: Path, encoding: str | None = _FIXED) -> Iterator[TextIO]:
    """The text of `path`, by its byte-order mark, or else as UTF-8, or else in `encoding`.

    It is checked to its end first, but never held whole.
    """
    named = _codec(encoding or _FIXED)
    try:
        with ExitStack() as files:
            file: Any = files.enter_context(path.open("rb"))
            if not file.seekable():  # A pipe.
                file = io.BytesIO(file.read())
            if path.suffix.lower() == PACKED:
                file = files.enter_context(gzip.open(file))
            head = file.read(_BLOCK)
            marked = next((name for name, marks in _MARKS.items() if head.startswith(marks)), "")
            choices = [marked] if marked else _choices(head, named)
            if not (found := next((each for each in choices if _fits(file, each, path)), None)):
                example = "utf-16-le" if b"\0" in head else "cp1252"
                can_name = encoding is not _FIXED and not marked
                advice = f"pass --encoding, such as {example}"
                raise InputError(
                    f"{path} is not {marked.removesuffix('-sig') or encoding or _FIXED} text; "
                    + (advice if can_name else "save it again as UTF-8")
                )
            file.seek(0)
            yield files.enter_context(io.TextIOWrapper(file, found, newline=""))
    except UnicodeDecodeError:
        raise InputError(f"{path} changed while it was being read; try again") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {cause}") from None


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"unknown --encoding {encoding!r}") from None
    if (name := codecs.lookup(encoding).name) in ("utf-7", "hz"):
        raise InputError(f"{name} cannot be told from ASCII; pass a UTF-8 file, --encoding utf-8")
    return f"{name}-le" if name in _WIDE else name


def _choices(head: bytes, named: str) -> list[str]:
    """The encodings to try for a file with no mark.

    A model remembers `named`, so the file may be in another. That bytes can be decoded proves
    little here: most pass for UTF-16, and English in UTF-16 passes for UTF-8.
    """
    if named.startswith(_WIDE) and _is_wide(head, named):
        return [named]
    if head.startswith(b"\0") or _is_wide(head, "utf-16-le"):
        return []
    if named.startswith("iso2022"):  # It is valid UTF-8 too, but leaves ASCII as it is.
        return [named, "utf-8"]
    return ["utf-8"] if named.startswith(_WIDE) and b"\0" not in head else ["utf-8", named]


def _is_wide(head: bytes, encoding: str) -> bool:
    """Whether most of its line breaks, or else its spaces, are as wide as this encoding's."""
    if gap := next((each for each in "\n\r " if each.encode() in head), None):
        return 2 * head.decode(encoding, "ignore").count(gap) > head.count(gap.encode())
    return b"\0" in head.rstrip(b"\0")


def _fits(file: Any, encoding: str, path: Path) -> bool:
    """Whether all of it is text in this encoding. What is past a limit is refused."""
    file.seek(0)
    decoder, line = codecs.getincrementaldecoder(encoding)(), 0
    try:
        while block := file.read(_BLOCK):
            text = decoder.decode(block)
            end = max(text.rfind("\n"), text.rfind("\r"))
            limits.LINE.check(line := len(text) + (line if end < 0 else -end - 1), path)
            if isinstance(file, gzip.GzipFile):
                limits.UNPACKED.check(file.tell(), path, "; unpack it first")
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return True
