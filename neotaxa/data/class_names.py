"""The files of `--class-names` and `--vocabulary`."""

import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.data.csv import split_line
from neotaxa.data.headers import refuse_twin_columns
from neotaxa.data.labels import composed, kept_apart
from neotaxa.data.tables import PADDING, records, refuse_frame
from neotaxa.data.text_files import text_file
from neotaxa.encoders.templates import words_of

_SEPARATORS = "\t;,=:"
_BEFORE_A_CODE = "\t;,"
_WORD = r'[^\s;,=:"]'
_CODE = rf"(?P<code>(?={_WORD}*\d){_WORD}+)"
_WITH_A_DIGIT = (
    re.compile(rf'(?P<quote>"?){_CODE}(?P=quote)[\s;,=:]+{_WORD}*\S.*'),
    re.compile(rf'.*\S.*[\t;,]\s*(?P<quote>"?){_CODE}(?P=quote)'),
)
_WITHOUT = re.compile(rf'(?P<quote>"?)(?P<code>{_WORD}+)(?P=quote)\s*[\t;,=:]\s*\S.*')
_NAME_COLUMNS = (
    "name",
    "class_name",
    "class name",
    "words",
    "class",
    "intent",
    "category",
    "label",
)
_CODE_COLUMNS = ("code", "id", "class_id", "class id", "label")
_HEADER = re.compile(r"(class|label|category|intent|name|code|id|words)(es|s)?", re.IGNORECASE)


class _NoHeaderError(InputError):
    pass


def read_vocabulary(given: str | PathLike[str] | Iterable[str]) -> tuple[str, ...]:
    """The names in a list, or on the lines of a file, without blanks and repeats."""
    origin = "the vocabulary"
    if isinstance(given, str | PathLike):
        with text_file(Path(given)) as file:
            origin, given = str(given), [_unpadded(line).strip().strip('"') for line in file]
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
    return words_of(composed(name)).casefold()


def read_class_names(
    given: Path | Mapping[str, str], labels: Collection[str] | None, encoding: str | None
) -> dict[str, str]:
    """Each class's name, by its code: from a mapping, `code,words` lines or a JSON object.

    labels: the codes that an input has. With None, the file lists the classes, and may also have
        names alone, each of which is then its own code, or be a table with a column of names.
    """
    if not isinstance(given, Path):
        return _by_code(given.items(), labels)
    if labels is None and given.suffix.lower() in (".csv", ".tsv"):
        with suppress(_NoHeaderError):
            return _table(given, encoding)
    with text_file(given, encoding) as file:
        text = _unpadded(file.read())
    if given.suffix.lower() == ".json":
        names, pairs = _json(text, given)
    else:
        names, codes = _names_or_codes(text, given) if labels is None else ([], labels)
        pairs = _coded_lines(text, {*codes})
    if labels is not None:
        if labels and not any(name for _, name in pairs):
            code = next(iter(labels))
            raise InputError(
                f"--class-names lists no label of the input: {given} has no code with a name "
                f"beside it, as in '{code},its name'"
            )
        return _by_code(pairs, labels)
    return kept_apart(words) if (words := _by_code(pairs, None)) else _distinct(names, given)


def _unpadded(text: str) -> str:
    return text.replace(PADDING, "")


def _by_code(pairs: Iterable[tuple[str, str]], labels: Collection[str] | None) -> dict[str, str]:
    words: dict[str, str] = {}
    for code, name in pairs:
        if name and words.setdefault(code, name) != name:
            raise InputError(f"--class-names calls {code!r} both {words[code]!r} and {name!r}")
    unnamed = [code for code in labels or () if code not in words]
    if labels is not None and len(unnamed) == len(labels):
        example = f"such as {unnamed[0]!r}" if unnamed else "as the input has none"
        raise InputError(f"--class-names lists no label of the input, {example}")
    if unnamed:
        message = f"--class-names lacks {len(unnamed)} labels, such as {unnamed[0]!r}"
        warnings.warn(message, stacklevel=3)
    return words


def _json(text: str, path: Path) -> tuple[list[str], list[tuple[str, str]]]:
    """Names alone, or else codes with their names."""
    with suppress(ValueError, RecursionError, AttributeError):
        if isinstance(content := json.loads(text), list):
            return [name.strip() for name in content], []
        return [], [(code, name.strip()) for code, name in content.items()]
    raise InputError(
        f'{path} must hold a JSON list of names, or one JSON object: {{"code": "words"}}'
    )


def _distinct(names: list[str], path: Path) -> dict[str, str]:
    distinct: dict[str, str] = {}
    for name in names:
        distinct.setdefault(name_key(name), " ".join(name.split()))
    distinct.pop("", None)
    if not distinct:
        raise InputError(f"{path} has no names")
    return {name: name for name in distinct.values()}


def _table(path: Path, encoding: str | None) -> dict[str, str]:
    rows = [*records(path, _NAME_COLUMNS, encoding, _NoHeaderError)]
    if not rows:
        raise InputError(f"{path} has no names")
    first, header = rows[0]
    name = next(key for key in _NAME_COLUMNS if key in header)
    if not first.endswith(", line 2"):  # A class may be called as a column is.
        message = f"took {name!r} for a header, so the names start at {first}"
        warnings.warn(message, stacklevel=4)
    code = next((key for key in _CODE_COLUMNS if key in header and key != name), None)
    refuse_twin_columns([name, code or name], header, path)
    rows = [(where, {k: _unpadded(cell) for k, cell in cells.items()}) for where, cells in rows]
    if code is None:
        return _distinct([cells[name] for _, cells in rows], path)
    pairs = []
    for where, cells in rows:
        if not (text := " ".join(cells[name].split())):
            raise InputError(f"{where} has no {name!r}")
        pairs.append((cells[code] or text, text))
    return kept_apart(_by_code(pairs, None))


def _coded_lines(text: str, codes: set[str]) -> list[tuple[str, str]]:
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


def _names_or_codes(text: str, path: Path) -> tuple[list[str], list[str]]:
    """The names, or else the codes. A name may hold a comma too, so one line proves nothing."""
    stripped = (line.strip().strip(";,").strip() for line in text.splitlines())
    lines = {
        number: line
        for number, line in enumerate(stripped, 1)
        if line and not line.startswith("```")
    }
    if lines and _is_header(lines[min(lines)]):
        del lines[min(lines)]

    for pattern in _WITH_A_DIGIT:
        codes = _codes(lines, pattern)
        if 2 * len({*codes.values()}) > max(len(lines), 2):
            _check_the_rest(lines, codes, path)
            return [], [*dict.fromkeys(codes.values())]
    codes = _codes(lines, _WITHOUT)
    if len({*codes.values()}) == len(lines) > 1:
        return [], [*codes.values()]
    return [_unquoted(line) for line in lines.values()], []


def _is_header(line: str) -> bool:
    return all(map(_HEADER.fullmatch, re.findall(r"[^\W_]+", line) or [""]))


def _codes(lines: dict[int, str], pattern: re.Pattern[str]) -> dict[int, str]:
    return {n: found["code"] for n, line in lines.items() if (found := pattern.fullmatch(line))}


def _check_the_rest(lines: dict[int, str], codes: dict[int, str], path: Path) -> None:
    for number in sorted(lines.keys() - codes.keys()):
        where = f"{path}, line {number}"
        if number > min(codes):
            raise InputError(
                f"{where} has {lines[number]!r}, and most lines have a code and a name; give every "
                "class a code, or put quotes around names that only look so"
            )
        warnings.warn(f"took {where} for a title: {lines[number]!r}", stacklevel=4)


def _unquoted(line: str) -> str:
    is_quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"') if is_quoted else line
