"""What a report is made of, and how it is written: one page, and each part as a file."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from neotaxa.report.cards import Card
from neotaxa.report.table import Table
from neotaxa.storage.atomic import write_atomically
from neotaxa.storage.outputs import refuse_overwriting

PAGE = "report.html"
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

    def write(self, folder: Path, inputs: Sequence[Path] = ()) -> Path:
        """Returns the page's path. The page needs none of the other files. `inputs` are spared."""
        files = {PAGE: _TEMPLATES.get_template("page.html").render(page=self)}
        for section in self.sections:
            files |= {f"figures/{figure.name}.svg": figure.svg for figure in section.figures}
            for table in section.tables:
                formats = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
                files |= {f"tables/{table.name}.{kind}": text for kind, text in formats.items()}
        had_report = (folder / PAGE).is_file()
        for name in files:
            refuse_overwriting(folder / name, inputs, is_output=lambda path: had_report)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, text.encode(errors="replace"))
        return folder / PAGE


def table_html(table: Table) -> str:
    return _TEMPLATES.get_template("table.html").render(table=table)
