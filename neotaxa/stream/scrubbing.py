"""A snapshot's files without every trace of some rows. The classes' statistics stay."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from neotaxa.discovery.waiting import Origin
from neotaxa.encoders.contents import from_plain
from neotaxa.naming.terms import WordCounts
from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest
from neotaxa.storage.migrations import DESCRIPTION
from neotaxa.storage.snapshots import TENSORS

_SAME_ROW = 0.9999


@dataclass(frozen=True)
class Traces:
    """By which the rows are known."""

    origins: Collection[Origin]
    items: Sequence[str]
    vectors: Sequence[bytes]
    """float16."""
    is_gone: Callable[[Any], bool]
    """For a text or an image."""


def without(files: Mapping[str, bytes], traces: Traces) -> dict[str, bytes]:
    description, tensors = json.loads(files[DESCRIPTION]), safetensors.torch.load(files[TENSORS])
    # A row's position says nothing of it, and names another row in each stage.
    items = Counter(item for item in traces.items if not item.isdecimal())

    def stays(item: Any, origin: Sequence[int] = ()) -> bool:
        if isinstance(item, str) and item not in items and traces.is_gone(item):
            items[item] += 1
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
    _scrub_words(description, WordCounts().plus(items.elements()))
    return {
        DESCRIPTION: json.dumps(description, indent=1).encode(),
        TENSORS: safetensors.torch.save(tensors),
    }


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
        kept = nearest(rows, unit(rows.new_tensor(gone)), 1)[0][:, 0] <= _SAME_ROW
    tensors |= {key: tensors[key][kept] for key in ("labelled.features", "labelled.labels")}


def _scrub_words(description: dict[str, Any], gone: WordCounts) -> None:
    """A word that no other text is known to have goes from the counts and from all terms."""
    counts = description["words"]["words"]
    own = {word for word, n in gone.words.items() if counts.get(word, 0) <= n}
    description["words"]["words"] = {word: n for word, n in counts.items() if word not in own}
    for each in (*description["classes"], *description["emerging"]):
        each["terms"] = [term for term in each["terms"] if term not in own]
