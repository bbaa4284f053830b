"""A snapshot's files without every trace of some rows. The classes' statistics stay."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from neotaxa.encoders.contents import from_plain
from neotaxa.memory.pool import Origin
from neotaxa.naming.terms import WordCounts, words_in
from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest
from neotaxa.storage.migrations import DESCRIPTION
from neotaxa.storage.snapshots import TENSORS
from neotaxa.stream.state import SAME_ROW


@dataclass(frozen=True)
class Traces:
    """By which the rows are known."""

    origins: Collection[Origin]
    items: Sequence[str]
    counted: Sequence[str]
    """Those of the rows that the snapshot has."""
    vectors: Sequence[bytes]
    """float16."""
    is_gone: Callable[[Any], bool]
    """For a text or an image."""


def without(
    files: Mapping[str, bytes], traces: Traces, former: Mapping[str, int]
) -> tuple[dict[str, bytes], dict[str, str]]:
    """former: by each name that a class once had, its id. Also returns the names that had to go."""
    description, tensors = json.loads(files[DESCRIPTION]), safetensors.torch.load(files[TENSORS])
    # A row's position says nothing of it, and names another row in each stage.
    items = {item for item in traces.items if not item.isdecimal()}

    def stays(item: Any, origin: Sequence[int] = ()) -> bool:
        if isinstance(item, str) and item not in items and traces.is_gone(item):
            items.add(item)
        return item not in items and tuple(origin) not in traces.origins

    for record in description["classes"]:
        record["typical"] = [*filter(stays, record["typical"])]
    for group in description["emerging"]:
        _keep(group, ("items", "origins"), [*map(stays, group["items"], group["origins"])])
        group["size"] = len(group["items"])
    description["emerging"] = [group for group in description["emerging"] if group["size"]]

    kept = [*map(stays, description["waiting_items"], description["waiting_origins"])]
    _keep(description, ("waiting_items", "waiting_origins"), kept)
    _keep(description.get("digests", {}), ("waiting",), kept)
    tensors["pool.features"] = tensors["pool.features"][torch.tensor(kept, dtype=torch.bool)]
    if "labelled.features" in tensors:
        _scrub_labelled(description.get("contents", {}), tensors, traces)
    gone = _scrub_words(description, [*items], traces.counted)
    renamed = _scrub_names(description, gone, former)
    content = json.dumps(description, indent=1).encode()
    return {DESCRIPTION: content, TENSORS: safetensors.torch.save(tensors)}, renamed


def _keep(lists: dict[str, Any], keys: Sequence[str], kept: Sequence[bool]) -> None:
    lists |= {key: [*compress(lists[key], kept)] for key in keys if key in lists}


def _scrub_labelled(contents: dict[str, Any], tensors: dict[str, Tensor], traces: Traces) -> None:
    """The rows that a strategy asked to keep."""
    rows = tensors["labelled.features"]
    kept = rows.new_ones(len(rows), dtype=torch.bool)
    if contents.get("labelled"):
        kept = kept.new_tensor([not traces.is_gone(from_plain(e)) for e in contents["labelled"]])
        _keep(contents, ("labelled",), kept.tolist())
    elif traces.vectors:
        gone = np.frombuffer(b"".join(traces.vectors), "<f2").reshape(len(traces.vectors), -1)
        kept = nearest(rows, unit(rows.new_tensor(gone)), 1)[0][:, 0] <= SAME_ROW
    tensors |= {key: tensors[key][kept] for key in ("labelled.features", "labelled.labels")}


def _scrub_words(
    description: dict[str, Any], items: Sequence[str], counted: Sequence[str]
) -> set[str]:
    """Returns the words that no other text is known to have, which go from all terms."""
    words, leaving = description["words"], WordCounts().plus(counted)
    left = {word: n - leaving.words.get(word, 0) for word, n in words["words"].items()}
    words["words"] = {word: n for word, n in left.items() if n > 0}
    words["texts"] = max(words["texts"] - leaving.texts, 0)
    gone = {*WordCounts().plus(items).words} - {*words["words"]}
    for each in (*description["classes"], *description["emerging"]):
        each["terms"] = [term for term in each["terms"] if term not in gone]
    return gone


def _scrub_names(
    description: dict[str, Any], gone: set[str], former: Mapping[str, int]
) -> dict[str, str]:
    """A name that was suggested from a class's terms goes with them. One that a user gave stays."""
    names = {**former, **{each["name"]: each["id"] for each in description["memory"]}}
    renamed = {
        name: f"new-{class_id}"
        for name, class_id in names.items()
        if name not in description["labels"] and words_in(name) & gone - {"new", "discarded"}
    }
    for each in (*description["classes"], *description["memory"]):
        each["name"] = renamed.get(each["name"], each["name"])
    return renamed
