"""Results as tables for the terminal."""

import re
from functools import partial

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from neotaxa.base.text import inert, some_of
from neotaxa.report import table as plain
from neotaxa.report.cells import number
from neotaxa.storage.summary import Overall, Scores, Summary

_number = partial(number, missing="-")
_MOST_NAMES = 8
_COLUMNS = (
    "Stage",
    "Found/\ntrue",
    "All",
    "Old",
    "New",
    "Frozen\nids",
    "Stream",
    "Floor",
    "Ceiling",
)
_LEGEND = {
    "All, Old, New": "accuracy on all classes, earlier ones, the stage's new ones",
    "Frozen ids": "All, if a class keeps the meaning that its id first had",
    "Stream": "accuracy on the stage's own unlabelled rows",
    "Floor, Ceiling": "All without any discovery, and with every row labelled",
    "Forgetting": "the most points that the first classes lost in any stage",
    "mean_new": "New, averaged over the stages",
    "final_discovered": "accuracy on all discovered classes, at the end",
    "Count error": "how far the number of new classes is off, as a share of it",
    "ECE": "calibration error: points between confidence and accuracy",
    "Privileged": "what the strategy was told that a real user would not know",
}


def run_table(summary: Summary) -> Group:
    """Accuracy by stage between the floor and the ceiling, then forgetting and discovery."""
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for column in (*_COLUMNS, "Time"):
        table.add_column(column, justify="right", style="bold" if column == "All" else None)
    for stage in summary.stages:
        classes = f"{stage.classes_found}/{stage.classes_true}"
        cells = _cells(stage, stage.stream)
        table.add_row(str(stage.stage), classes, *cells, f"{stage.seconds:.1f} s")
    table.add_row("mean", "", *_cells(summary.mean, None), "")

    lost, found = summary.forgetting, summary.discovery
    notes = {
        "Encoder": "{encoder}; trained: {trained}".format(**summary.network),
        "Forgetting": f"{_number(lost.initial_max_drop)}; the ceiling's is {_number(lost.ceiling)}",
        "Discovery": f"{_number(found.mean_new)} mean_new, "
        f"{_number(found.final_discovered)} final_discovered",
        "Count error": _number(summary.count_error, decimals=2),
        "ECE": f"{summary.stages[-1].ece:.1f} after the last stage",
        "Peak memory": f"{summary.peak_memory_mb:.0f} MB",
        "Privileged": ", ".join(summary.privileged) or "nothing",
    }
    if summary.recent_rows:
        notes["Kept rows"] = f"up to {summary.recent_rows:,} of the latest stages"
    if whole := summary.overall:
        notes["Agreement"] = f"{number(whole.nmi)} NMI, {number(whole.ari)} ARI"
        notes["New classes"] = _counts(whole)
        notes["Timing"] = (
            f"{_number(whole.delay)} stages of delay, {_number(whole.early_warning)} early_warning"
        )
    if half := summary.second_half:
        notes["Second half"] = f"{_number(half.accuracy)} accuracy, {_counts(half)}"
    last = summary.stages[-1]
    if len(last.per_domain) > 1:
        notes["Domains"] = ", ".join(f"{_number(v)} {name}" for name, v in last.per_domain.items())
    if summary.scored_on == "stream" and last.open_set:
        names = ("OS", "OS*", "UNK", "HOS")
        pairs = zip(last.open_set.model_dump().values(), names, strict=True)
        notes["Open set"] = ", ".join(f"{_number(value)} {name}" for value, name in pairs)
    if diagnosed := [each for stage in summary.stages for each in stage.spectral.values()]:
        helped = sum(each.residual < each.residual_alone for each in diagnosed)
        notes["Spectral"] = (
            f"the known classes helped to find {helped} of {len(diagnosed)} new ones"
        )
    if summary.anchors:
        notes["Anchors"] = summary.anchors
    if named := [each.name for each in summary.discovered if each.name != f"new-{each.id}"]:
        notes["Named"] = some_of(named, _MOST_NAMES, ", ")
    title = f"{summary.method} on {summary.scenario}, seed {summary.seed}"
    return Group(
        _text(f"{title}: {summary.rows_scored} accuracy in percent", "bold"),
        table,
        *(_text(f"{name:<12} {note}") for name, note in notes.items()),
        _text(""),
        _legend(),
        _text(""),
        _text(_in_words(summary)),
    )


def _in_words(summary: Summary) -> str:
    first, last = summary.stages[0], summary.stages[-1]
    if last is first:
        said = [f"The data has {last.classes_true} classes; the engine made {last.classes_found}."]
    else:
        said = [
            f"The engine had {first.classes_found} classes after stage 0. The later stages brought "
            f"{last.classes_true - first.classes_true} new ones, and it created "
            f"{last.classes_found - first.classes_found}."
        ]
    if summary.learned_nothing:
        said.append("It learned none of the new classes.")
    if last.all is not None:
        said.append(f"In the end it gets {last.all:.1f}% of the rows right.")
    if last.floor.all is not None and last.ceiling.all is not None:
        said.append(
            f"Without discovery that would be {last.floor.all:.1f}%, and with every label "
            f"{last.ceiling.all:.1f}%."
        )
    return " ".join(said)


def _legend() -> Table:
    grid = Table.grid(padding=(0, 2))
    for name, meaning in _LEGEND.items():
        grid.add_row(name, meaning, style="dim")
    return grid


def _text(content: str, style: str = "") -> Text:
    """It is read neither as markup nor as escape codes."""
    return Text(inert(content), style)


def _counts(overall: Overall) -> str:
    found = f"{overall.found} of {overall.eligible} found"
    return f"{found}, {overall.false} of {overall.born} born are false"


def _cells(scores: Scores, stream: float | None) -> list[str]:
    own = (scores.all, scores.old, scores.new, scores.frozen_ids.all, stream)
    return [_number(value) for value in (*own, scores.floor.all, scores.ceiling.all)]


def shown(table: plain.Table) -> Group:
    """With its caption below."""
    grid = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for name, is_numeric in zip(table.titles, table.numeric, strict=True):
        title = _text(re.sub(r"^Stage (\d+) ", r"\1\n", name))
        grid.add_column(title, justify="right" if is_numeric else "left", overflow="fold")
    for row in table.texts:
        grid.add_row(*map(_text, row))
    return Group(grid, _text(table.caption, "dim"))
