"""The files of `--vocabulary` and `--class-names`."""

import json
import warnings
from collections.abc import Collection, Iterable, Mapping
from os import PathLike
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.data.records import refuse_frame
from neotaxa.data.separated import split_line
from neotaxa.data.text_files import text_file
from neotaxa.encoders.templates import words_of

_SEPARATORS = "\t;,=:"
_BEFORE_A_CODE = "\t;,"


def read_vocabulary(given: str | PathLike[str] | Iterable[str]) -> tuple[str, ...]:
    """The names in a list, or on the lines of a file, without blanks and repeats."""
    origin = "the vocabulary"
    if isinstance(given, str | PathLike):
        with text_file(Path(given)) as file:
            origin, given = str(given), [line.strip().strip('"') for line in file]
    refuse_frame(given, "a vocabulary")
    names: dict[str, str] = {}
    for row, name in enumerate(given):
        if not isinstance(name, str):
            raise InputError(f"a vocabulary holds text, but row {row} has {name!r}")
        names.setdefault(name_key(name), str(name).strip())
    names.pop("", None)
    if not names:
        raise InputError(f"{origin} has no names")
    return tuple(names.values())


def name_key(name: str) -> str:
    """The same for `Card_arrival` and `card arrival`."""
    return words_of(name).casefold()


def read_class_names(
    given: Path | Mapping[str, str], codes: Collection[str], encoding: str | None
) -> dict[str, str]:
    """Words for the labels in `codes`: from a mapping, a JSON object, or `code,words` lines."""
    if isinstance(given, Path):
        with text_file(given, encoding) as file:
            text = file.read()
        pairs = _json(text, given) if given.suffix.lower() == ".json" else _lines(text, set(codes))
    else:
        pairs = list(given.items())
    words: dict[str, str] = {}
    for code, name in pairs:
        if name and words.setdefault(code, name) != name:
            raise InputError(f"--class-names calls {code!r} both {words[code]!r} and {name!r}")
    unnamed = [code for code in codes if code not in words]
    if len(unnamed) == len(codes):
        example = f"such as {unnamed[0]!r}" if unnamed else "as the input has none"
        raise InputError(f"--class-names lists no label of the input, {example}")
    if unnamed:
        message = f"--class-names lacks {len(unnamed)} labels, such as {unnamed[0]!r}"
        warnings.warn(message, stacklevel=2)
    return words


def _json(text: str, path: Path) -> list[tuple[str, str]]:
    try:
        return [(code, name.strip()) for code, name in json.loads(text).items()]
    except (ValueError, AttributeError):
        raise InputError(f'{path} must hold one JSON object: {{"code": "words"}}') from None


def _lines(text: str, codes: set[str]) -> list[tuple[str, str]]:
    """Headers, titles and other classes are passed over, since they hold no code."""

    def code_first(cells: list[str]) -> bool:
        filled = [*filter(None, cells)]
        return len(filled) > 1 and filled[0] in codes

    pairs = []
    for line in text.splitlines():
        words = line.strip().split(maxsplit=1)
        if found := split_line(line, _SEPARATORS, code_first):
            cells = found[1]
        elif code_first(words):
            cells = words
        elif found := split_line(line, _BEFORE_A_CODE, lambda cells: code_first(cells[::-1])):
            cells = found[1][::-1]
        else:
            continue
        code, name, *_ = filter(None, cells)
        pairs.append((code, name.strip('"').replace("\N{NO-BREAK SPACE}", " ")))
    return pairs
