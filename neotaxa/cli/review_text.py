"""What `show` and `suggest` print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from neotaxa.cli.printing import say

_LONGEST = 100
_BAR = 40
_MOST_PERIODS = 26
_LISTS = {"typical": "Typical", "doubtful": "Doubtful", "newest": "Newest"}
_KINDS = {
    "label": "Worth labelling",
    "check": "Labels that look wrong",
    "merge": "Classes that look like one",
    "split": "Classes that look like two",
}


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
    return whole[:_LONGEST] + "..." * (len(whole) > _LONGEST)
