"""The file of `--class-names`, where no labels tell which of its words are codes."""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.data.headers import refuse_twin_columns
from neotaxa.data.labels import kept_apart
from neotaxa.data.records import records
from neotaxa.data.text_files import text_file
from neotaxa.data.word_lists import name_key, read_class_names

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


def read_class_list(path: Path, encoding: str | None) -> dict[str, str]:
    """Each class's name, by its code. A class without a code stands for itself.

    The file has a name on each line, `code,words` lines, or a JSON list or object of those.
    A CSV or TSV file may also be a table with a column of names.
    """
    if path.suffix.lower() in (".csv", ".tsv"):
        with suppress(_NoHeaderError):
            return _table(path, encoding)
    with text_file(path, encoding) as file:
        text = file.read()
    names, codes = _json(text, path) if path.suffix.lower() == ".json" else _lines(text, path)
    if codes:
        words = read_class_names(path, codes, encoding)
        return kept_apart({code: words[code] for code in codes if code in words})
    return _distinct(names, path)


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
    if code is None:
        return _distinct([cells[name] for _, cells in rows], path)
    words: dict[str, str] = {}
    for where, cells in rows:
        if not (text := " ".join(cells[name].split())):
            raise InputError(f"{where} has no {name!r}")
        if words.setdefault(key := cells[code] or text, text) != text:
            raise InputError(f"{path} calls {key!r} both {words[key]!r} and {text!r}")
    return kept_apart(words)


def _json(text: str, path: Path) -> tuple[list[str], list[str]]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if isinstance(content, dict):
        return [], [*content]
    if isinstance(content, list) and all(isinstance(each, str) for each in content):
        return content, []
    raise InputError(f'{path} must hold a JSON list of names, or one object: {{"code": "words"}}')


def _lines(text: str, path: Path) -> tuple[list[str], list[str]]:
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
