"""The schema of `engine.json`: all that a saved engine has beside its tensors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

from pydantic import BaseModel, Field

from neotaxa.storage.encoder_version import Kind, Version, Wording

DESCRIPTION = "engine.json"
TENSORS = "tensors.safetensors"
JOURNAL = "journal.json"
"""Beside those two, a live model's snapshot has this."""
Item = int | str
Origin = tuple[int, int]
"""A row's stage, and its place in that stage."""


@dataclass(frozen=True, kw_only=True)
class ClassRecord:
    """A class: its permanent id, its name, the rows assigned to it so far, its stage of birth."""

    id: int
    name: str
    count: int
    born: int
    typical: tuple[int | str, ...] = field(default=(), repr=False)
    """The items nearest to its prototype in its stage of birth, the nearest first."""
    terms: tuple[str, ...] = field(default=(), repr=False)
    """The words that set it apart, if those items were texts."""
    merged: tuple[int, ...] = field(default=(), repr=False)
    """The ids of the classes merged into it, whose rows `count` includes."""


@dataclass(frozen=True, kw_only=True)
class EmergingGroup:
    """It has no id, and each unlabelled stage makes the list anew."""

    items: tuple[int | str, ...] = field(repr=False)
    """Those of all its rows, the most typical first."""
    size: int
    terms: tuple[str, ...]
    """The words that set it apart, if the items are texts."""
    nearest: int | None
    """The id of the most similar class, if there is any class."""
    origins: tuple[Origin, ...] = field(repr=False)
    """The stage of each item, and its row there."""

    def select(self, mask: Sequence[bool]) -> Self:
        items, origins = tuple(compress(self.items, mask)), tuple(compress(self.origins, mask))
        return replace(self, items=items, origins=origins, size=len(items))


class SavedComponent(BaseModel, populate_by_name=True):
    name: str | None
    """That of its entry point, if it is installed."""
    class_name: str = Field(validation_alias="class", serialization_alias="class")
    settings: dict[str, Any]

    @property
    def title(self) -> str:
        return self.name or self.class_name


class SavedClass(BaseModel):
    """A class of the memory, which keeps merged and discarded ones apart."""

    id: int
    name: str
    count: int
    born: int


class SavedNovelty(BaseModel):
    """The numbers of a `Novelty` and of its `Space`."""

    classes: int
    rise: float
    temperature: float
    basis: int
    tested: int
    from_labels: bool
    defaults: tuple[str, ...]
    criteria: dict[str, Any]
    looseness: float
    dimensions: float


class SavedLexicon(BaseModel):
    vocabulary: tuple[str, ...]
    encoder: str | None
    """None for a function, which must be passed again on loading."""
    template: str | None
    version: Version | None


class SavedWords(BaseModel):
    texts: int
    words: dict[str, int]


class SavedEncoder(BaseModel):
    name: str | None
    kind: Kind | None
    size: int | None
    blocks: int
    version: Version
    wording: Wording = Wording()
    is_backbone: bool = False
    """Whether it is a network of the user's own, whose weights are among the tensors."""


class SavedDigests(BaseModel):
    """Of the contents of the open stage and of the pool, if the engine trains its blocks."""

    open: tuple[str, ...]
    waiting: tuple[str, ...]


class SavedContents(BaseModel):
    """The texts or images that such an engine keeps, as `contents.plain` gives them."""

    open: tuple[Any, ...]
    labelled: tuple[Any, ...]


class Description(BaseModel):
    """Fields that `State` has too mean the same."""

    strategy: SavedComponent
    discoverer: SavedComponent
    classifier: SavedComponent | None
    seed: int
    options: dict[str, Any]
    """The fields of `Options`."""
    novelty: SavedNovelty | None
    waiting_items: tuple[Item, ...]
    waiting_origins: tuple[Origin, ...]
    recent_items: tuple[Item, ...] = ()
    recent_origins: tuple[Origin, ...] = ()
    stage: int
    next_id: int
    rows_seen: int
    last_rows: int
    labels: dict[str, int]
    taught: tuple[int, ...]
    classes: tuple[ClassRecord, ...]
    discarded: tuple[int, ...]
    memory: tuple[SavedClass, ...]
    lexicon: SavedLexicon | None
    words: SavedWords
    emerging: tuple[EmergingGroup, ...]
    open_items: tuple[Item, ...] | None
    encoder: SavedEncoder | None
    digests: SavedDigests
    contents: SavedContents

    # Pydantic's own JSON refuses half of an emoji, which a caller's items may hold.
    @classmethod
    def read(cls, files: Mapping[str, bytes]) -> Self:
        return cls.model_validate(json.loads(files[DESCRIPTION]))

    def as_file(self) -> dict[str, bytes]:
        return {DESCRIPTION: json.dumps(self.model_dump(by_alias=True), indent=1).encode()}

    def component(self, role: str) -> SavedComponent | None:
        found: SavedComponent | None = getattr(self, role)
        return found

    @property
    def train_blocks(self) -> int:
        return int(self.options["train_blocks"])
