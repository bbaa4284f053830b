"""An engine as the two files of a snapshot: JSON and safetensors."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from neotaxa.base.errors import InputError
from neotaxa.base.settings import among, as_json
from neotaxa.encoders import contents
from neotaxa.encoders.backbone import Network, OwnEmbedder
from neotaxa.encoders.embedder import Embedder
from neotaxa.encoders.options import EncoderOptions
from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.memory import updates
from neotaxa.memory.batch import Batch
from neotaxa.memory.modes import Modes
from neotaxa.memory.novelty import Criteria, Novelty
from neotaxa.memory.pool import Pool
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import Space
from neotaxa.memory.stage import Labelled
from neotaxa.naming.classes import ClassDescription
from neotaxa.naming.lexicon import Lexicon
from neotaxa.naming.terms import WordCounts
from neotaxa.ops.affine import Affine
from neotaxa.plugins.component import set_in_use
from neotaxa.storage import snapshots
from neotaxa.storage.description import (
    JOURNAL,
    TENSORS,
    Description,
    SavedClass,
    SavedComponent,
    SavedContents,
    SavedDigests,
    SavedEncoder,
    SavedLexicon,
    SavedNovelty,
    SavedWords,
)
from neotaxa.storage.encoder_version import Version
from neotaxa.storage.pointer import Pointer
from neotaxa.storage.writer import writing
from neotaxa.stream.components import REGISTRIES, Components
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
    embedder: Embedder | None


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
    state, open_stage, own = saved.state, saved.open_stage, saved.embedder
    learned = {}
    for role, component in saved.parts.with_own_state().items():
        learned[role], held = component.state_dict(), vars(component).values()
        if not learned[role] and any(isinstance(each, nn.Module) for each in held):
            name = type(component).__name__
            message = f"{name} holds an nn.Module that its state_dict does not save"
            warnings.warn(message, stacklevel=4)
    space = state.novelty and state.novelty.space
    groups: dict[str, Mapping[str, Tensor | None]] = {
        "memory": updates.tensors_of(state.memory),
        "drift": {"shares": state.shares},
        "novelty": {"centre": space.centre, "damping": space.damping} if space else {},
        "looks": state.modes._asdict(),
        "pool": {"features": state.waiting.rows.features},
        "recent": {
            "features": state.recent.rows.features,
            "positions": state.recent.positions,
            "weights": state.recent.weights,
        },
        "labelled": state.labelled._asdict() if state.labelled else {},
        "backbone": own.network.weights() if isinstance(own, OwnEmbedder) else {},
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
    return _described(saved).as_file() | {TENSORS: safetensors.torch.save(tensors)}


def read(snapshot: snapshots.Current, device: torch.device, given: Mapping[str, Any]) -> Saved:
    """given: by role, the components that are not installed, and any Backbone as "encoder"."""
    said = Description.read(snapshot.files)
    groups: dict[str, dict[str, Tensor]] = {}
    for name, tensor in safetensors.torch.load(snapshot.files[TENSORS]).items():
        group, _, key = name.partition(".")
        groups.setdefault(group, {})[key] = tensor.to(device, copy=True)

    parts = Components(
        *(
            _rebuilt(role, said.component(role), given.get(role), snapshot.folder)
            for role in REGISTRIES
        )
    )
    for role, component in parts.with_own_state().items():
        component.load_state_dict(groups.get(role, {}))
    for component in parts.by_role().values():
        set_in_use(component, bool(said.stage))

    embedder: Embedder | None = None
    open_stage, lexicon = None, Lexicon()
    if rows := groups.get("open"):
        kept = tuple(map(contents.from_plain, said.contents.open))
        open_stage = Batch(
            rows["features"], rows.get("views"), said.open_items or (), kept, said.digests.open
        )
    if names := said.lexicon:
        tower = TextEncoder(names.encoder, names.template, device, names.version or Version())
        lexicon = Lexicon(names.vocabulary, tower)
    network = Network.given(given.get("encoder"), device)
    if (own := said.encoder) and own.is_backbone:
        if not network:
            raise InputError(
                f"{snapshot.folder} was saved with the Backbone {own.name}, and has its weights "
                "but no code; pass it to Engine.load as encoder="
            )
        network = network.with_weights(groups.get("backbone", {}), snapshot.folder)
        embedder = OwnEmbedder(network, own.blocks)
    elif network:
        raise InputError(f"{snapshot.folder} was saved without a Backbone")
    elif own:  # The folder that it names need not exist until a row is embedded.
        options = EncoderOptions(encoder=own.name, size=own.size, device=str(device))
        embedder = Embedder(options, own.kind, own.blocks, own.version, wording=own.wording)
    state = _state(said, groups, max(said.next_id, snapshot.pointer.next_id))
    return Saved(parts, said.seed, Options(**said.options), state, open_stage, lexicon, embedder)


def _described(saved: Saved) -> Description:
    state, open_stage, embedder = saved.state, saved.open_stage, saved.embedder
    memory, novelty, tower = state.memory, state.novelty, saved.lexicon.encoder
    parts = {
        role: SavedComponent(
            name=REGISTRIES[role].installed_name(component),
            class_name=type(component).__name__,
            settings=as_json(component.settings),
        )
        for role, component in saved.parts.by_role().items()
    }
    classes = zip(memory.ids, memory.names, memory.counts.tolist(), memory.born, strict=True)
    fit = names = encoder = None
    if novelty:
        numbers = vars(novelty) | vars(novelty.space) | {"criteria": vars(novelty.criteria)}
        fit = SavedNovelty.model_validate(numbers)
    if tower:
        names = SavedLexicon(
            vocabulary=saved.lexicon.vocabulary,
            encoder=tower.name,
            template=tower.template,
            version=tower.version,
        )
    if embedder:
        encoder = SavedEncoder(
            name=embedder.name,
            kind=embedder.kind,
            size=embedder.options.size,
            blocks=embedder.n_blocks,
            version=embedder.version,
            wording=embedder.wording,
            is_backbone=isinstance(embedder, OwnEmbedder),
        )
    return Description(
        strategy=parts["strategy"],
        discoverer=parts["discoverer"],
        classifier=parts.get("classifier"),
        seed=saved.seed,
        options=as_json(saved.options),
        novelty=fit,
        waiting_items=state.waiting.rows.items,
        waiting_origins=state.waiting.origins,
        recent_items=state.recent.rows.items,
        recent_origins=state.recent.origins,
        stage=state.stage,
        next_id=state.next_id,
        rows_seen=state.rows_seen,
        last_rows=state.last_rows,
        labels=dict(state.labels),
        taught=state.taught,
        classes=tuple(state.records()),
        discarded=tuple(state.discarded),
        memory=tuple(SavedClass(id=i, name=name, count=n, born=b) for i, name, n, b in classes),
        lexicon=names,
        words=SavedWords(**vars(state.words)),
        emerging=state.emerging,
        open_items=open_stage.items if open_stage else None,
        encoder=encoder,
        digests=SavedDigests(
            open=open_stage.digests if open_stage else (), waiting=state.waiting.rows.digests
        ),
        contents=SavedContents(
            open=tuple(map(contents.plain, open_stage.contents if open_stage else ())),
            labelled=tuple(map(contents.plain, state.labelled_contents)),
        ),
    )


def _state(said: Description, groups: Mapping[str, dict[str, Tensor]], next_id: int) -> State:
    novelty = None
    if fit := said.novelty:
        space = Space(**groups["novelty"], looseness=fit.looseness, dimensions=fit.dimensions)
        novelty = Novelty(
            space=space, **among(Novelty, vars(fit) | {"criteria": Criteria(**fit.criteria)})
        )
    pool = Batch(groups["pool"]["features"], None, said.waiting_items, (), said.digests.waiting)
    recent = (waiting := Pool.unplaced(pool, said.waiting_origins)).emptied()
    if said.recent_items:
        rows = Batch((held := groups["recent"])["features"], None, said.recent_items)
        recent = Pool(rows, said.recent_origins, held["positions"], held["weights"])
    ids, names, born = (
        tuple(getattr(each, key) for each in said.memory) for key in ("id", "name", "born")
    )
    return State(
        memory=PrototypeMemory(ids, names, born, groups["memory"]),
        stage=said.stage,
        next_id=next_id,
        rows_seen=said.rows_seen,
        labels=said.labels,
        taught=said.taught,
        aliases={old: each.id for each in said.classes for old in each.merged}
        | dict.fromkeys(said.discarded, NOISE),
        shares=groups["drift"]["shares"],
        last_rows=said.last_rows,
        novelty=novelty,
        modes=Modes(**groups["looks"]),
        waiting=waiting,
        recent=recent,
        descriptions={each.id: ClassDescription(each.typical, each.terms) for each in said.classes},
        words=WordCounts(**vars(said.words)),
        emerging=said.emerging,
        labelled=Labelled(**groups["labelled"]) if "labelled" in groups else None,
        labelled_contents=tuple(map(contents.from_plain, said.contents.labelled)),
        block_weights=groups.get("blocks", {}),
        drift=Affine(**groups["moved"]) if "moved" in groups else None,
    )


def _rebuilt(role: str, saved: SavedComponent | None, given: Any, folder: Path) -> Any:
    registry = REGISTRIES[role]
    if saved is None:
        if given is not None:
            raise InputError(f"{folder} was saved without a {role} of its own")
        return None
    if given is None:
        # A folder may come from anyone, so it never decides which file or module is imported.
        if saved.name not in registry.installed():
            raise InputError(
                f"{folder} was saved with the {role} {saved.title}, which is "
                f"not installed; pass it as {role}= or --{role}"
            )
        given = saved.name
    kind = registry.find(given) if isinstance(given, str) else type(given)
    if kind.__name__ != saved.class_name and given != saved.name:
        raise InputError(f"{folder} was saved with {saved.class_name}, not with {kind.__name__}")
    return registry.build(given, saved.settings if isinstance(given, str) else None)
