"""What a report is made of, and how it is written: one page, and each part as a file."""

import base64
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from neotaxa.base.text import some_of
from neotaxa.report.cards import Card
from neotaxa.report.migrations import earlier_report
from neotaxa.report.table import Table
from neotaxa.storage.outputs import NotOursError, Output, adopt, is_ours

PAGE = "report.html"
_WITH_WORDS = (PAGE, "figures/*.svg", "tables/alarms.*", "tables/emerging.*", "tables/trends.*")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("neotaxa.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


@dataclass(frozen=True)
class Figure:
    name: str
    """Of its file."""
    caption: str
    svg: str
    narrow: bool = False
    """Whether three fit side by side."""

    @property
    def source(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    cards: Sequence[Card] = ()
    note: str = ""
    links: Mapping[str, str] = field(default_factory=dict)
    """Relative addresses, and their texts."""
    tree: Sequence[Any] = ()
    """Texts, and lists of more."""


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    flags: Sequence[str]
    """What a reader must know before any figure."""
    headline: Mapping[str, str]
    sections: Sequence[Section]

    def write(self, folder: Path) -> None:
        """At the end of a run or a sweep, which a user's file must not fail: it stays."""
        _adopt_earlier(folder)
        left = []
        for path, content in self._files(folder).items():
            try:
                Output(path).write(content)
            except (NotOursError, FileExistsError):
                left.append(str(path))
        if left:
            warnings.warn(
                f"kept what has changed, or is no output that neotaxa knows: {some_of(left)}; "
                f"`neotaxa report {folder} --force` replaces it",
                stacklevel=2,
            )

    def write_whole(self, folder: Path, force: bool) -> Path:
        """Every file, or else none. Returns the page's path."""
        files, earlier = self._files(folder), earlier_report(folder / PAGE)
        outputs = [Output(path, force or path in earlier) for path in files]
        _adopt_earlier(folder)
        for output in outputs:
            output.write(files[output.path])
        return folder / PAGE

    def _files(self, folder: Path) -> dict[Path, bytes]:
        """The page needs none of the others."""
        files = {PAGE: _TEMPLATES.get_template("page.html").render(page=self)}
        for section in self.sections:
            files |= {f"figures/{figure.name}.svg": figure.svg for figure in section.figures}
            for table in section.tables:
                formats = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
                files |= {f"tables/{table.name}.{kind}": text for kind, text in formats.items()}
        # Without the byte-order mark, Excel on Windows reads another encoding than UTF-8.
        return {
            folder / name: text.encode("utf-8-sig" if name.endswith(".csv") else "utf-8", "replace")
            for name, text in files.items()
        }


def erase_words(folder: Path) -> list[Path]:
    """Delete the files of a model's report that quote rows. Returns those that are a user's."""
    _adopt_earlier(folder)
    found = [path for pattern in _WITH_WORDS for path in folder.glob(pattern)]
    for path in filter(is_ours, found):
        path.resolve().unlink()
    return sorted(filter(Path.is_file, found))


def _adopt_earlier(folder: Path) -> None:
    for path in earlier_report(folder / PAGE):
        adopt(path)


def table_html(table: Table) -> str:
    return _TEMPLATES.get_template("table.html").render(table=table)
