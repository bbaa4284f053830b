"""A table of text, in the formats that a paper needs."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from neotaxa.report.cells import as_text

_NUMERIC = re.compile(r"((-|< )?[\d.,]+( ± [\d.]+| of \d+)?)?")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {each: "\\" + each for each in "#$%&_{}"}
    # After \\, a bracket or a star would be read as its argument.
    | {each: "{" + each + "}" for each in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def numeric(self) -> list[bool]:
        """Which columns are set flush right."""
        columns = range(len(self.header))
        return [all(_NUMERIC.fullmatch(row[n]) for row in self.rows) for n in columns]

    def csv(self) -> str:
        """A spread gets a column of its own, so that both are numbers."""
        columns: list[Sequence[str]] = []
        for (name, *cells), is_numeric in zip(
            zip(self.header, *self.rows, strict=True), self.numeric, strict=True
        ):
            if is_numeric and any("±" in cell for cell in cells):
                means, _, spreads = zip(*(cell.partition(" ± ") for cell in cells), strict=True)
                columns += [(name, *means), (f"{name} sd", *spreads)]
            else:
                columns.append((name, *cells))
        rows = (map(as_text, row) for row in zip(*columns, strict=True))
        csv.writer(content := io.StringIO()).writerows(rows)
        return content.getvalue()

    def markdown(self) -> str:
        def plain(text: str) -> str:
            return _MARKDOWN.sub(r"\\\g<0>", _one_line(text)).translate(_HTML)

        header, *rows = ([plain(cell) for cell in row] for row in (self.header, *self.rows))
        rule = ["---:" if is_numeric else "---" for is_numeric in self.numeric]
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
        return f"{plain(self.caption)}\n\n{lines}"

    def latex(self) -> str:
        """A `tabular` for the booktabs package, under its caption as a comment."""
        header, *rows = (
            " & ".join(_one_line(cell).translate(_LATEX) for cell in row) + r" \\"
            for row in (self.header, *self.rows)
        )
        columns = "".join("r" if is_numeric else "l" for is_numeric in self.numeric)
        lines = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
        return "\n".join(
            [f"% {_one_line(self.caption)}", rf"\begin{{tabular}}{{{columns}}}", *lines]
        )


def _one_line(text: str) -> str:
    return " ".join(text.split())
