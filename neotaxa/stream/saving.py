"""An engine as the two files of a snapshot: JSON and safetensors."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from neotaxa.base import snapshots
from neotaxa.base.errors import InputError
from neotaxa.base.pointer import Pointer
from neotaxa.base.publishing import writing
from neotaxa.base.settings import as_json
from neotaxa.stream import registry
from neotaxa.stream.batch import Batch
from neotaxa.stream.lexicon import Lexicon
from neotaxa.stream.looks import Looks
from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.novelty import Novelty
from neotaxa.stream.options import Options
from neotaxa.stream.state import Portrait, State
from neotaxa.stream.strategy import Labelled, Strategy
from neotaxa.stream.terms import WordCounts


@dataclass(frozen=True)
class Saved:
    """What a snapshot holds."""

    strategy: Strategy
    seed: int
    options: Options
    state: State
    open_stage: Batch | None
    lexicon: Lexicon


def write(folder: Path, saved: Saved, keep: int) -> None:
    """Publish `saved` as the folder's current snapshot."""
    files = as_files(saved)
    with writing(folder) as writer:
        if snapshots.has_snapshot(folder):
            current = snapshots.place(folder, Pointer.read(folder).snapshot)
            if (current / snapshots.JOURNAL).exists():
                raise InputError(
                    f"{folder} is a live model, whose record of what it ingested an engine lacks; "
                    "save to another folder"
                )
        writer.publish(files, next_id=saved.state.next_id, keep=keep, action="save")


def as_files(saved: Saved) -> dict[str, bytes]:
    state, strategy, open_stage = saved.state, saved.strategy, saved.open_stage
    novelty, space = state.novelty.plain() if state.novelty else (None, {})
    description = {
        "strategy": {
            "name": registry.installed_name(strategy),
            "class": type(strategy).__name__,
            "settings": as_json(strategy.settings),
        },
        "seed": saved.seed,
        "options": as_json(saved.options),
        "novelty": novelty,
        "waiting_items": state.pool.items,
        "stage": state.stage,
        "next_id": state.next_id,
        "rows_seen": state.rows_seen,
        "last_rows": state.last_rows,
        "labels": state.labels,
        "taught": state.taught,
        "classes": state.records(),
        "memory": state.memory._records(),
        "lexicon": saved.lexicon.plain(),
        "words": vars(state.words),
        "open_items": open_stage.items if open_stage else None,
    }
    learned = strategy.state_dict()
    if not learned and any(isinstance(held, nn.Module) for held in vars(strategy).values()):
        name = type(strategy).__name__
        warnings.warn(f"{name} holds an nn.Module that its state_dict does not save", stacklevel=4)
    groups: dict[str, Mapping[str, Tensor | None]] = {
        "memory": state.memory._tensors,
        "drift": {"shares": state.shares},
        "novelty": space,
        "looks": state.looks._asdict(),
        "pool": {"features": state.pool.features},
        "labelled": state.labelled._asdict() if state.labelled else {},
        "strategy": learned,
        "open": {"features": open_stage.features, "views": open_stage.views} if open_stage else {},
    }
    tensors = {
        # Safetensors refuses strided tensors and ones that share storage, so each is copied.
        f"{group}.{key}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for group, members in groups.items()
        for key, tensor in members.items()
        if tensor is not None
    }
    return {
        snapshots.DESCRIPTION: json.dumps(description, indent=1).encode(),
        snapshots.TENSORS: safetensors.torch.save(tensors),
    }


def read(
    snapshot: snapshots.Snapshot, device: torch.device, strategy: str | Strategy | None
) -> Saved:
    folder, files = snapshot.folder, snapshot.files
    description = json.loads(files[snapshots.DESCRIPTION])
    groups: dict[str, dict[str, Tensor]] = {"strategy": {}}
    for name, tensor in safetensors.torch.load(files[snapshots.TENSORS]).items():
        group, _, key = name.partition(".")
        groups.setdefault(group, {})[key] = tensor.to(device, copy=True)

    strategy = _rebuild_strategy(description["strategy"], strategy, folder)
    strategy.load_state_dict(groups["strategy"])
    strategy._serves_an_engine = bool(description["stage"])
    novelty = description["novelty"]
    state = State(
        novelty=novelty and Novelty.from_plain(novelty, groups["novelty"]),
        pool=Batch(groups["pool"]["features"], None, tuple(description["waiting_items"])),
        memory=PrototypeMemory._from_records(description["memory"], groups["memory"]),
        shares=groups["drift"]["shares"],
        portraits={
            c["id"]: Portrait(tuple(c["typical"]), tuple(c["terms"]))
            for c in description["classes"]
        },
        looks=Looks(**groups["looks"]),
        words=WordCounts(**description["words"]),
        labelled=Labelled(**groups["labelled"]) if "labelled" in groups else None,
        aliases={old: c["id"] for c in description["classes"] for old in c["merged"]},
        taught=tuple(description["taught"]),
        next_id=max(description["next_id"], snapshot.pointer.next_id),
        **{key: description[key] for key in ("stage", "rows_seen", "last_rows", "labels")},
    )
    open_stage = None
    if rows := groups.get("open"):
        open_stage = Batch(rows["features"], rows.get("views"), tuple(description["open_items"]))
    options, lexicon = (
        Options(**description["options"]),
        Lexicon.from_plain(description["lexicon"], device),
    )
    return Saved(strategy, description["seed"], options, state, open_stage, lexicon)


def _rebuild_strategy(
    saved: Mapping[str, Any], given: str | Strategy | None, folder: Path
) -> Strategy:
    if given is None:
        # A folder may come from anyone, so it never decides which file or module is imported.
        if saved["name"] not in registry.installed():
            raise InputError(
                f"{folder} was saved with the strategy {saved['name'] or saved['class']}, which is "
                "not installed; pass it as strategy= or --strategy"
            )
        given = saved["name"]
    kind = registry.find(given) if isinstance(given, str) else type(given)
    if kind.__name__ != saved["class"] and given != saved["name"]:
        raise InputError(f"{folder} was saved with {saved['class']}, not with {kind.__name__}")
    return registry.build(given, saved["settings"] if isinstance(given, str) else None)
