"""A snapshot of an earlier format, converted as it is read. Only `forget` rewrites it on disk."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

DESCRIPTION = "engine.json"
JOURNAL = "journal.json"
"""Only a live model has one."""


def migrated(files: Mapping[str, bytes], version: int) -> dict[str, bytes]:
    if not (steps := _STEPS[version - 1 :]):
        return dict(files)
    parsed = {name: json.loads(files[name]) for name in (DESCRIPTION, JOURNAL) if name in files}
    for step in steps:
        step(parsed[DESCRIPTION], parsed.get(JOURNAL, {}))
    return {**files, **{name: json.dumps(values).encode() for name, values in parsed.items()}}


def _from_1(description: dict[str, Any], journal: dict[str, Any]) -> None:
    """Format 1 had one search, traced the waiting rows in the journal, and had no versions."""
    description["discoverer"] = {"name": "mixture", "class": "PrunedMixture", "settings": {}}
    description |= {"classifier": None, "emerging": [], "discarded": []}
    if description["novelty"]:
        description["novelty"]["from_labels"] = True
    for user in filter(None, (description["lexicon"], journal.get("setup"))):
        user["version"] = {"extraction": 1}
    untraced = [(-1, -1)] * len(description["waiting_items"])
    description["waiting_origins"] = journal.pop("waiting", untraced)
    # Its rows lay in two blobs for each stage. A stage's change is named after all that led to it,
    # so that the snapshots which share the stage agree on the name.
    way, journal["in_blobs"] = hashlib.sha256(), []
    for entry in (each for each in journal.get("stages", ()) if "ledger" in each):
        blobs = {key: entry.pop(key) for key in ("ledger", "items")}
        way.update(json.dumps([entry["stage"], blobs]).encode())
        entry["change"] = -int.from_bytes(way.digest()[:7], "little") - 1
        journal["in_blobs"].append(blobs)
    journal["record"] = [entry["change"] for entry in journal.get("stages", ())]
    for change in journal.get("changes", ()):
        if renamed := re.fullmatch("renamed from (.*) to .*", change["what"], re.DOTALL):
            change["former_name"] = renamed[1]


_STEPS = [_from_1]
