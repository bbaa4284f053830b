"""The files of a report that an earlier release wrote, which no ledger lists.

Its page embeds every figure and shows every table, and so tells which of them are unchanged.
"""

import base64
import html
import re
from contextlib import suppress
from pathlib import Path

from neotaxa.storage.outputs import written_in

_START = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>"""
"""Today's page names its generator before its title."""
_AFTER_FORGET = "Rows were forgotten since; run neotaxa report again.\n"
_LEFT_BY_FORGET = ("alarms", "classes", "forgotten", "stages")
_TABLES = (
    *_LEFT_BY_FORGET,
    *("costs", "differences", "emerging", "failures", "findings", "results", "runs", "trends"),
)
_MARKUP = re.compile(
    r"\\(begin|end)\{tabular\}(\{[lr]*\})?|\\(top|mid|bottom)rule|\\pm| sd\b"
    r"|\\text(backslash|asciitilde|asciicircum|less|greater|bar)"
)
_WORD = re.compile(r"[0-9]+\.[0-9]+|[^\W_]+")
_LINES_WITHOUT_ROWS = {".csv": 1, ".md": 4, ".tex": 7}


def earlier_report(page: Path) -> list[Path]:
    """The page comes last. Nothing, unless it is an earlier release's."""
    folder = page.parent
    if not page.is_file() or page in written_in(folder):
        return []
    if (text := _text(page)) == _AFTER_FORGET:
        files = _tables(folder, _LEFT_BY_FORGET)
    elif text.startswith(_START):
        words = {*_WORD.findall(html.unescape(text))}
        files = [each for each in _tables(folder, _TABLES) if _is_shown(each, words)]
        files += [each for each in folder.glob("figures/*.svg") if _is_embedded(each, text)]
    else:
        return []
    listed = {*written_in(folder / "tables"), *written_in(folder / "figures")}
    return [*(each for each in files if each not in listed), page]


def _tables(folder: Path, names: tuple[str, ...]) -> list[Path]:
    files = (folder / f"tables/{name}{kind}" for name in names for kind in _LINES_WITHOUT_ROWS)
    return [*filter(Path.is_file, files)]


def _is_shown(table: Path, words: set[str]) -> bool:
    """Whether the page has each of its words and numbers. It shows no table without rows."""
    text = html.unescape(_MARKUP.sub(" ", _text(table)))
    is_empty = len(text.splitlines()) == _LINES_WITHOUT_ROWS[table.suffix]
    return is_empty or (bool(text) and words >= {*_WORD.findall(text)})


def _is_embedded(figure: Path, page: str) -> bool:
    return f'base64,{base64.b64encode(_text(figure).encode()).decode()}"' in page


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_bytes().decode(errors="replace")
    return ""
