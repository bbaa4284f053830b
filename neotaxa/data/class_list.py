"""The file of `--class-names`, where no labels tell which of its words are codes."""

import json
import re
import warnings
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.data.labels import kept_apart
from neotaxa.data.records import text_file
from neotaxa.data.word_lists import name_key, read_class_names

_WORD = r'[^\s;,=:"]'
_CODE = rf"(?P<code>(?={_WORD}*\d){_WORD}+)"
_WITH_A_DIGIT = (
    re.compile(rf'(?P<quote>"?){_CODE}(?P=quote)[\s;,=:]+{_WORD}*\S.*'),
    re.compile(rf'.*\S.*[\t;,]\s*(?P<quote>"?){_CODE}(?P=quote)'),
)
_WITHOUT = re.compile(rf'(?P<quote>"?)(?P<code>{_WORD}+)(?P=quote)\s*[\t;,=:]\s*\S.*')
_HEADER = re.compile(r"(class|label|category|intent|name|code|id|words)(es|s)?", re.IGNORECASE)


def read_class_list(path: Path, encoding: str | None) -> dict[str, str]:
    """Each class's name, by its code. A class without a code stands for itself.

    The file has a name on each line, `code,words` lines, or a JSON list or object of those.
    """
    with text_file(path, encoding) as file:
        text = file.read()
    names, codes = _json(text, path) if path.suffix.lower() == ".json" else _lines(text, path)
    if codes:
        words = read_class_names(path, codes, encoding)
        return kept_apart({code: words[code] for code in codes if code in words})
    distinct: dict[str, str] = {}
    for name in names:
        distinct.setdefault(name_key(name), " ".join(name.split()))
    distinct.pop("", None)
    if not distinct:
        raise InputError(f"{path} has no names")
    return {name: name for name in distinct.values()}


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
    lines = {number: line for number, line in enumerate(stripped, 1) if line}
    if len(lines) > 1 and _is_header(lines[min(lines)]):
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
