"""What the commands print. A line may hold a user's text."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from neotaxa.base.text import counted, inert, some_of
from neotaxa.report.cells import number

if TYPE_CHECKING:  # So that `--help` need not load them.
    from neotaxa.live.catalogue import Catalogue
    from neotaxa.live.journal import Alarm, ProbeScore, StageEntry
    from neotaxa.live.outcome import Outcome
    from neotaxa.live.snapshot import Emerging
    from neotaxa.storage.description import ClassRecord

_EXAMPLES = 3
_LONGEST_EXAMPLE = 110
_MOST_EMERGING = 5
_MOST_NEW, _MOST_TRENDS, _MOST_REMARKS = 8, 4, 20
_BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_MOST_NAMES = 8
_MOST_STAGES = _MOST_CHANGES = 20
_NEXT = " `neotaxa ingest` or `neotaxa label` creates the first."
_LONGEST_ROW = 100
_BAR = 40
_MOST_PERIODS = 26
_LISTS = {"typical": "Typical", "doubtful": "Doubtful", "newest": "Newest"}
_KINDS = {
    "label": "Worth labelling",
    "check": "Labels that look wrong",
    "merge": "Classes that look like one",
    "split": "Classes that look like two",
    "rename": "Classes that have outgrown their names",
}


def say(line: object = "") -> None:
    print(inert(line))


def say_aside(line: object) -> None:
    """To standard error: progress, warnings and errors."""
    print(inert(line), file=sys.stderr)


def show_json(values: object) -> None:
    json.dump(values, sys.stdout, indent=1)
    print()


def show_progress(entry: StageEntry) -> None:
    found = counted(len(entry.new_classes), "new class")
    period = f" ({entry.period})" if entry.period else ""
    say_aside(f"Stage {entry.stage}{period}: {counted(entry.rows, 'row')}, {found}")


def show_outcome(outcome: Outcome, digest: Mapping[str, Any] | None = None) -> None:
    """digest: that of the model afterwards, which is shown if rows were ingested."""
    stages, catalogue = outcome.stages, outcome.catalogue
    if outcome.started:
        _show_start(outcome)
    if outcome.filled:
        filled = counted(outcome.filled, "row")
        say(f"Filled in {filled} that had not been kept whole.")
    elif earlier := outcome.same_as:
        name = Path(earlier.source).name
        say(f"The model has these rows already, from {name} (stage {earlier.stage}).")
    elif outcome.skipped:
        say(f"Skipped {counted(outcome.skipped, 'row')} that the model has already.")
    if outcome.snapshot is None and not stages:
        return say("Nothing was added.")

    if digest and any(entry.command == "ingest" for entry in stages):
        _show_digest(digest)
    _show_emerging(outcome.emerging, _MOST_EMERGING)
    if later := [entry for entry in stages if entry.command != "init"]:
        _show_stages(later, outcome)
    for entry in later:
        where = f" in stage {entry.stage}" if later[1:] else ""
        for alarm in entry.alarms:
            say(f"Alarm{where}: {_alarm(alarm, catalogue)}.")
    _show_probe(stages[-1].probe if stages else None)
    if outcome.rehearsed:
        return say("This was a dry run, so nothing was saved.")
    return say(f"Saved snapshot {outcome.snapshot}.")


def show_correction(verb: str, outcome: Outcome) -> None:
    if outcome.snapshot is None:
        return say(f"{verb} {outcome.done}." if outcome.is_late else "Nothing was changed.")
    for class_id in outcome.shown:
        _show_born(outcome.catalogue.classes[class_id])
    if outcome.joined:
        say(f"That includes {counted(outcome.joined, 'row')} that had waited for a class.")
    _show_probe(outcome.stages[-1].probe if outcome.stages else outcome.probe)
    return say(f"{verb} {outcome.done}. Saved snapshot {outcome.snapshot}.")


def _show_probe(score: ProbeScore | None) -> None:
    if score:
        parts = {"on known labels": score.known, "on the others": score.other}
        told = [f"{value:.1f}% {what}" for what, value in parts.items() if value is not None]
        lost = "" if score.forgetting is None else f"; class drop {score.forgetting:.1f} points"
        say(f"Probe: {', '.join(told)}{lost}.")


def _show_born(record: ClassRecord) -> None:
    say(f"  {record.name} (id {record.id}, {counted(record.count, 'row')})")
    _show_items(record.typical)


def _show_start(outcome: Outcome) -> None:
    first = next((entry for entry in outcome.stages if entry.command == "init"), None)
    if first is None:
        return say(f"Started a model without classes.{'' if outcome.stages else _NEXT}")
    learned = f"Learned {counted(len(first.new_classes), 'class')} from"
    if first.rows:
        return say(f"{learned} {counted(first.rows, 'row')}.")
    names = [outcome.catalogue.classes[id_].name for id_ in first.new_classes]
    return say(f"{learned} names alone: {some_of(names, _MOST_NAMES)}.")


def _show_digest(digest: Mapping[str, Any]) -> None:
    from neotaxa.live.views.digest import HEADINGS

    say(digest["summary"])
    for kind, heading in HEADINGS.items():
        if not (own := [each for each in digest["trends"] if each["kind"] == kind]):
            continue
        say()
        say(heading)
        most = _MOST_NEW if kind == "new" else _MOST_TRENDS
        for each in own[:most]:
            trend = "" if kind == "new" else _bars(each["volume"])
            say(
                f"  {each['class_name']} (id {each['class_id']}): {each['facts']}  {trend}".rstrip()
            )
            _show_items(each["examples"][: 1 if kind == "shrinking" else 2])
            if advice := each["advice"]:
                say(f"    {advice[0].upper()}{advice[1:]}.")
        if rest := [each["class_name"] for each in own[most:]]:
            say(f"  Also: {some_of(rest, _MOST_NAMES)}.")
    say()


def _bars(volume: Sequence[int]) -> str:
    return "".join(_BARS[-(-rows * (len(_BARS) - 1) // max(volume))] for rows in volume)


def _show_stages(stages: Sequence[StageEntry], outcome: Outcome) -> None:
    classes, last = outcome.catalogue.classes, stages[-1]
    born = [classes[id_] for entry in stages for id_ in entry.new_classes]
    verb = "Ingested" if last.command == "ingest" else "Learned"
    rows = counted(sum(entry.rows for entry in stages), "row")
    say(f"{verb} {rows}: {counted(len(born), 'new class')}, {len(classes)} in all.")
    for remark in outcome.remarks[:_MOST_REMARKS]:
        say(remark)
    if resolved := sum(entry.resolved for entry in stages):
        say(f"Placed {counted(resolved, 'earlier row')}.")
    say(f"Waiting for a class: {counted(last.waiting, 'row')}.")
    _show_items([*dict.fromkeys(outcome.waiting[::-1])])


def _show_emerging(groups: Sequence[Emerging], most: int | None = None) -> None:
    if groups:
        say(f"Emerging, without enough evidence for a class yet: {counted(len(groups), 'group')}.")
    for rank, group in enumerate(groups[:most], 1):
        terms = ", ".join(group.terms)
        say(f"  {rank}. {terms}: {group.facts}" if terms else f"  {rank}. {group.facts}")
        _show_items(group.typical)
    if most and groups[most:]:
        say(f"  `neotaxa status` shows {len(groups) - most} more.")
    if groups:
        say()


def show_status(status: Mapping[str, Any]) -> None:
    from neotaxa.live.catalogue import drawn
    from neotaxa.live.snapshot import Emerging

    if status["digest"]["period"]:
        _show_digest(status["digest"])
    _show_emerging([Emerging(**group) for group in status["emerging"]])
    classes, stages = status["classes"], status["stages"]
    blocks, by_id = status["train_blocks"] or status["tuned_blocks"], {c["id"]: c for c in classes}
    trained = f" with {counted(blocks, 'block')} trained" if blocks else ""
    parts = "".join(
        f"{role} {status[role]}, " for role in ("discoverer", "classifier") if status[role]
    )
    say(
        f"{counted(len(classes), 'class')}, {counted(status['waiting'], 'row')} waiting. "
        f"Strategy {status['strategy']}, {parts}"
        f"encoder {status['encoder'] or 'not named'}{trained}."
    )
    if status["unerased"]:
        rows = counted(status["unerased"], "row")
        say(f"A forget was cut off, and has hidden {rows} but not erased them. Run it again.")
    _show_table(
        ["Id", "Tree", "Name", "Rows", "Born", "Last periods", "Probe/best"],
        [
            [
                each["id"],
                lines if classes[2:] else "",
                each["name"],
                each["count"],
                f"{each['born']}{'*' * each['discovered']}",
                " ".join(map(str, each["recent"])),
                " ".join(f"{s['accuracy']:.0f}/{s['best']:.0f}" for s in each["probe"]),
            ]
            for each, lines in ((by_id[id_], lines) for id_, lines in drawn(status["tree"]))
        ],
    )
    if any(each["discovered"] for each in classes):
        say("* discovered")
    if not classes:
        say(f"It has no classes yet.{_NEXT}")
    changes = [
        (e["time"], e["stage"], c["id"], e["what"]) for c in classes for e in c["history"][1:]
    ]
    changes += [(e["time"], e["stage"], e["id"], e["what"]) for e in status["discarded"]]
    changes = sorted(changes)[-_MOST_CHANGES:]
    _show_table(
        ["Class", "After stage", "Correction"], [[id_, s, what] for _, s, id_, what in changes]
    )
    _show_table(
        ["Stage", "Input", "Rows", "New", "Waiting", "Probe", "Class drop", "Alarms"],
        [
            [
                entry["stage"],
                " ".join(filter(None, [Path(entry["source"]).name, entry["period"]])),
                entry["rows"],
                len(entry["new_classes"]),
                entry["waiting"],
                *(number((entry["probe"] or {}).get(key)) for key in ("known", "forgetting")),
                " ".join(alarm["kind"] for alarm in entry["alarms"]),
            ]
            for entry in stages[-_MOST_STAGES:]
        ],
    )
    _show_table(
        ["Snapshot", "Time (UTC)", "Action", "State"],
        [
            [
                each["snapshot"],
                each["time"][:16].replace("T", " "),
                each["action"],
                "current" if each["snapshot"] == status["snapshot"] else "undone" * each["undone"],
            ]
            for each in status["snapshots"]
        ],
    )


def _show_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Without the columns that are empty."""
    used = [n for n in range(len(header)) if any(row[n] != "" for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for n in used:
        justify: Any = "right" if isinstance(rows[0][n], int) else "left"
        table.add_column(header[n], justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(inert(row[n])) for n in used))
    if rows:
        say()
        Console(width=None if sys.stdout.isatty() else 200).print(table)


def _show_items(items: Sequence[int | str]) -> None:
    for text in map(str, items[:_EXAMPLES]):
        say(f"      {text[:_LONGEST_EXAMPLE]}{'...' * (len(text) > _LONGEST_EXAMPLE)}")


def _alarm(alarm: Alarm, catalogue: Catalogue) -> str:
    if ids := alarm.class_ids:
        return f"moved: {some_of([*map(catalogue.title, ids)], _MOST_NAMES, ', ')}"
    if alarm.share is not None:
        return f"something new arrived; {alarm.share:.0%} of the rows fit no earlier class"
    return f"the old classes' shares changed by {alarm.change:.0%}"


def show_class(shown: Mapping[str, Any]) -> None:
    title = shown["name"] if shown["id"] is None else f"{shown['name']} (id {shown['id']})"
    born = f", born in stage {shown['born']}" if "born" in shown else ""
    say(f"{'No class' if shown['id'] == -1 else title}: {shown['count']:,} rows{born}.")
    if shown["terms"]:
        say(f"Terms: {', '.join(shown['terms'])}")
    for key, heading in _LISTS.items():
        _show_part(heading, [_row_line(row, key) for row in shown[key]])
    nearest = [f"{e['similarity']:.2f}  {e['name']} (id {e['id']})" for e in shown["nearest"]]
    _show_part("Nearest classes, by cosine", nearest)
    volume = [*shown["volume"].items()][-_MOST_PERIODS:]
    most = max((rows for _, rows in volume), default=0)
    bars = [f"{at:>10} {n:>7,}  {'#' * -(-_BAR * n // most)}".rstrip() for at, n in volume if most]
    _show_part(f"Ingested rows by {shown['by']}", bars)


def show_suggestions(found: Sequence[Mapping[str, Any]], model: Path, out: Path | None) -> None:
    for kind, heading in _KINDS.items():
        lines = []
        for each in (each for each in found if each["kind"] == kind):
            item = _named(each["item"], each["excerpt"])
            if kind in ("label", "check"):
                lines += [f"{item}  [{each['class_name'] or 'no class'}]", f"    {each['reason']}"]
            else:
                lines += [each["reason"], f"    {item}"]
        _show_part(heading, lines)
    if not found:
        say("There is nothing to suggest.")
    if out:
        say()
        say(f"Saved {out}. Put the right class_name in each row, or an x under confirmed if it is")
        say(f"right already. Then run: neotaxa label {model} {out}")


def _row_line(row: Mapping[str, Any], order: str) -> str:
    text = _named(row["item"] or row["row_id"], row["text"])
    if order == "doubtful":
        rival = f"  (or {row['runner_up_name']})" if row["runner_up_name"] else ""
        return f"{row['confidence']:4.0%}  {text}{rival}"
    when = row["day"] or f"stage {row['stage']}"
    return f"{when}  {text}" if order == "newest" else text


def _show_part(heading: str, lines: Sequence[str]) -> None:
    if lines:
        say()
        say(heading)
        for line in lines:
            say(f"  {line}")


def _named(item: str, text: str) -> str:
    """A row by its id, if it has one, and the start of its text."""
    whole = f"{item}: {text}" if text not in ("", item) else item
    return whole[:_LONGEST_ROW] + "..." * (len(whole) > _LONGEST_ROW)
