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

from neotaxa.base.errors import InputError
from neotaxa.base.settings import as_json
from neotaxa.discovery.novelty import Novelty
from neotaxa.encoders import contents
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch
from neotaxa.memory.modes import Modes
from neotaxa.memory.pool import Waiting
from neotaxa.memory.stage import Labelled
from neotaxa.naming.classes import ClassDescription
from neotaxa.naming.lexicon import Lexicon
from neotaxa.naming.terms import WordCounts
from neotaxa.ops.affine import Affine
from neotaxa.plugins.component import set_in_use
from neotaxa.storage import snapshots
from neotaxa.storage.migrations import DESCRIPTION, JOURNAL
from neotaxa.storage.pointer import Pointer
from neotaxa.storage.writer import writing
from neotaxa.stream.backbone import Backbone
from neotaxa.stream.components import REGISTRIES, Components
from neotaxa.stream.emerging import EmergingGroup
from neotaxa.stream.options import Options
from neotaxa.stream.state import NOISE, State


@dataclass(frozen=True)
class Saved:
    """What a snapshot holds."""

    parts: Components
    seed: int
    options: Options
    state: State
    open_stage: Batch | None
    lexicon: Lexicon
    backbone: Backbone | None


def write(folder: Path, saved: Saved, keep: int) -> None:
    """Publish `saved` as the folder's current snapshot."""
    files = as_files(saved)
    with writing(folder) as writer:
        if snapshots.has_snapshot(folder):
            current = snapshots.place(folder, Pointer.read(folder).snapshot)
            if (current / JOURNAL).exists():
                raise InputError(
                    f"{folder} is a live model, whose record of what it ingested an engine lacks; "
                    "save to another folder"
                )
        writer.publish(files, next_id=saved.state.next_id, keep=keep, action="save")


def as_files(saved: Saved) -> dict[str, bytes]:
    state, open_stage = saved.state, saved.open_stage
    novelty, space = state.novelty.plain() if state.novelty else (None, {})
    description = {
        **dict.fromkeys(REGISTRIES),
        **{
            role: {
                "name": REGISTRIES[role].installed_name(component),
                "class": type(component).__name__,
                "settings": as_json(component.settings),
            }
            for role, component in saved.parts.by_role().items()
        },
        "seed": saved.seed,
        "options": as_json(saved.options),
        "novelty": novelty,
        "waiting_items": state.waiting.rows.items,
        "waiting_origins": state.waiting.origins,
        "stage": state.stage,
        "next_id": state.next_id,
        "rows_seen": state.rows_seen,
        "last_rows": state.last_rows,
        "labels": state.labels,
        "taught": state.taught,
        "classes": state.records(),
        "discarded": state.discarded,
        "memory": updates.records_of(state.memory),
        "lexicon": saved.lexicon.plain(),
        "words": vars(state.words),
        "emerging": [vars(group) for group in state.emerging],
        "open_items": open_stage.items if open_stage else None,
        "encoder": saved.backbone and saved.backbone.plain(),
        "digests": {
            "open": open_stage.digests if open_stage else (),
            "waiting": state.waiting.rows.digests,
        },
        "contents": {
            "open": [*map(contents.plain, open_stage.contents)] if open_stage else [],
            "labelled": [*map(contents.plain, state.labelled_contents)],
        },
    }
    learned = {}
    for role, component in saved.parts.with_own_state().items():
        learned[role], held = component.state_dict(), vars(component).values()
        if not learned[role] and any(isinstance(each, nn.Module) for each in held):
            name = type(component).__name__
            message = f"{name} holds an nn.Module that its state_dict does not save"
            warnings.warn(message, stacklevel=4)
    groups: dict[str, Mapping[str, Tensor | None]] = {
        "memory": updates.tensors_of(state.memory),
        "drift": {"shares": state.shares},
        "novelty": space,
        "looks": state.modes._asdict(),
        "pool": {"features": state.waiting.rows.features},
        "labelled": state.labelled._asdict() if state.labelled else {},
        "blocks": state.block_weights,
        "moved": state.drift._asdict() if state.drift else {},
        **learned,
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
        DESCRIPTION: json.dumps(description, indent=1).encode(),
        snapshots.TENSORS: safetensors.torch.save(tensors),
    }


def read(snapshot: snapshots.Snapshot, device: torch.device, given: Mapping[str, Any]) -> Saved:
    """given: by role, the components that are not installed."""
    folder, files = snapshot.folder, snapshot.files
    description = json.loads(files[DESCRIPTION])
    groups: dict[str, dict[str, Tensor]] = {}
    for name, tensor in safetensors.torch.load(files[snapshots.TENSORS]).items():
        group, _, key = name.partition(".")
        groups.setdefault(group, {})[key] = tensor.to(device, copy=True)

    parts = Components(
        *(_rebuilt(role, description[role], given.get(role), folder) for role in REGISTRIES)
    )
    for role, component in parts.with_own_state().items():
        component.load_state_dict(groups.get(role, {}))
    for component in parts.by_role().values():
        set_in_use(component, bool(description["stage"]))
    digests = {key: tuple(each) for key, each in description.get("digests", {}).items()}
    items = tuple(description["waiting_items"])
    waiting = Batch(groups["pool"]["features"], None, items, (), digests.get("waiting", ()))
    novelty = description["novelty"]
    kept = {
        key: tuple(map(contents.from_plain, each))
        for key, each in description.get("contents", {}).items()
    }
    state = State(
        novelty=novelty and Novelty.from_plain(novelty, groups["novelty"]),
        waiting=Waiting(waiting, tuple(map(tuple, description["waiting_origins"]))),
        memory=updates.restored(description["memory"], groups["memory"]),
        shares=groups["drift"]["shares"],
        descriptions={
            c["id"]: ClassDescription(tuple(c["typical"]), tuple(c["terms"]))
            for c in description["classes"]
        },
        modes=Modes(**groups["looks"]),
        words=WordCounts(**description["words"]),
        labelled=Labelled(**groups["labelled"]) if "labelled" in groups else None,
        labelled_contents=kept.get("labelled", ()),
        block_weights=groups.get("blocks", {}),
        drift=Affine(**groups["moved"]) if "moved" in groups else None,
        aliases={old: c["id"] for c in description["classes"] for old in c["merged"]}
        | dict.fromkeys(description["discarded"], NOISE),
        emerging=tuple(map(_emerging_group, description["emerging"])),
        taught=tuple(description["taught"]),
        next_id=max(description["next_id"], snapshot.pointer.next_id),
        **{key: description[key] for key in ("stage", "rows_seen", "last_rows", "labels")},
    )
    open_stage = None
    if rows := groups.get("open"):
        open_stage = Batch(
            rows["features"],
            rows.get("views"),
            tuple(description["open_items"]),
            kept.get("open", ()),
            digests.get("open", ()),
        )
    options, lexicon = (
        Options(**description["options"]),
        Lexicon.from_plain(description["lexicon"], device),
    )
    encoder = description.get("encoder")
    backbone = encoder and Backbone.from_plain(encoder, device)
    return Saved(parts, description["seed"], options, state, open_stage, lexicon, backbone)


def _emerging_group(values: dict[str, Any]) -> EmergingGroup:
    values |= {key: tuple(values[key]) for key in ("items", "terms")}
    values["origins"] = tuple(map(tuple, values["origins"]))
    return EmergingGroup(**values)


def _rebuilt(role: str, saved: Mapping[str, Any] | None, given: Any, folder: Path) -> Any:
    registry = REGISTRIES[role]
    if saved is None:
        if given is not None:
            raise InputError(f"{folder} was saved without a {role} of its own")
        return None
    if given is None:
        # A folder may come from anyone, so it never decides which file or module is imported.
        if saved["name"] not in registry.installed():
            raise InputError(
                f"{folder} was saved with the {role} {saved['name'] or saved['class']}, which is "
                f"not installed; pass it as {role}= or --{role}"
            )
        given = saved["name"]
    kind = registry.find(given) if isinstance(given, str) else type(given)
    if kind.__name__ != saved["class"] and given != saved["name"]:
        raise InputError(f"{folder} was saved with {saved['class']}, not with {kind.__name__}")
    return registry.build(given, saved["settings"] if isinstance(given, str) else None)
