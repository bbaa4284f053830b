"""What a model's snapshot records beside its engine: the options of `init`, and each change."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from neotaxa.data.dates import Period
from neotaxa.live.options import StartOptions
from neotaxa.storage import snapshots
from neotaxa.storage.description import JOURNAL
from neotaxa.storage.encoder_version import Kind, Version, Wording
from neotaxa.storage.pointer import DamagedError, Pointer
from neotaxa.storage.summary import Bin

Command = Literal["init", "ingest", "label", "split"]
ChangeKind = Literal["label", "rename", "merge", "split", "discard"]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Setup(BaseModel, frozen=True):
    kind: Kind | None = None
    """None if the model began on embeddings, or its start told no kind."""
    encoder: str | None = None
    version: Version = Version()
    wording: Wording = Wording()
    size: int | None = None
    views: int = 0
    text_column: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    date_column: str | None = None
    date_orders: tuple[str, ...] = ()
    """Those that inputs have had beyond doubt, by which an ambiguous one is read."""
    keep_columns: tuple[str, ...] | None = None
    """None keeps all of an input's columns."""
    encoding: str | None = None
    ignore_label_case: bool = False
    stage_rows: int = StartOptions.stage_rows
    keep: int = StartOptions.keep
    namer: str | None = None
    """A language model, or a server's URL."""
    label_names: dict[str, str] = {}
    """The class's name for each label that is a code in `--class-names`."""


class Alarm(BaseModel, frozen=True):
    kind: str
    """The name of its event, whose fields the rest are."""
    p_value: float
    class_ids: list[int] | None = None
    share: float | None = None
    change: float | None = None


class ProbeScore(BaseModel, frozen=True):
    """In percent. None where the probe has no such rows."""

    known: float | None
    """Accuracy on the rows whose label a class has."""
    other: float | None
    """Accuracy on the rest, with each label matched to at most one class that has none of them."""
    all: float
    forgetting: float | None
    """How far the known labels' accuracies lie below their best, on average."""


class StageEntry(BaseModel, frozen=True):
    stage: int
    command: Command
    source: str
    time: str = Field(default_factory=_now)
    rows: int
    """0 for a start from class names."""
    new_classes: list[int]
    resolved: int
    """Rows of earlier stages that this one gave a class."""
    waiting: int
    alarms: list[Alarm]
    probe: ProbeScore | None
    period: str | None = None
    """Its first day, if an input was cut into stages by date."""
    staged_by: Period | None = None
    change: int
    """That of the record which has its rows."""
    details: str
    """The blob of its `Details`."""


class Details(BaseModel):
    """What only the report needs of a stage. It grows with the classes, so it is read apart."""

    image_folder: str | None
    shift: dict[int, float | None]
    """By class id, as in `DriftMeasured`."""
    probe: dict[str, float] = {}
    """Accuracy by known label. This and the rest are of the probe."""
    reliability: list[Bin] = []
    known_as_other: float | None = None
    other_as_known: float | None = None


class Change(BaseModel, frozen=True):
    """Something that a user did to a class."""

    id: int
    stage: int
    """The latest stage at the time."""
    time: str = Field(default_factory=_now)
    kind: ChangeKind
    what: str
    """In words."""
    former_name: str | None = None
    """If a class lost its name by this."""
    name: str | None = None
    """And the one that it got."""


class Fingerprint(BaseModel, frozen=True):
    """An input's rows, whatever their order and however the file was saved."""

    content: str
    ids: str | None
    days: str | None = None

    def fits(self, other: "Fingerprint") -> bool:
        """The same content under other ids or dates is new; where either has none, it is not."""
        marks = (self.ids, other.ids), (self.days, other.days)
        return self.content == other.content and all(a == b or None in (a, b) for a, b in marks)


class Probe(BaseModel):
    blob: str
    latest: dict[str, float] = {}
    """Accuracy by known label."""
    best: dict[str, float] = {}


class Journal(BaseModel):
    setup: Setup = Setup()
    stages: list[StageEntry] = []
    changes: list[Change] = []
    inputs: dict[int, Fingerprint] = {}
    """By the first stage that each became."""
    probe: Probe | None = None
    record: list[int] = []
    """The changes of the record that count in this snapshot."""
    space: int = 0
    """Which of the record's embeddings are those of its encoder."""
    counts_twins: bool = False
    """Until `migrations.recounted` has put that right."""

    def blobs(self) -> list[str]:
        names = [entry.details for entry in self.stages]
        return [*names, self.probe.blob] if self.probe else names

    def renamed(self) -> set[int]:
        """The classes that a person has given another name."""
        return {each.id for each in self.changes if each.kind == "rename"}

    def remember(self, **changes: Any) -> None:
        """Change some fields of `setup`."""
        self.setup = self.setup.model_copy(update=changes)

    @classmethod
    def read(cls, files: Mapping[str, bytes]) -> Self:
        """A folder that `Engine.save` wrote is a model with no history."""
        return cls.model_validate_json(files.get(JOURNAL, "{}"))

    def as_file(self) -> dict[str, bytes]:
        return {JOURNAL: self.model_dump_json().encode()}


def whole_journals(folder: Path) -> list[Journal]:
    """Those of the kept snapshots that are not damaged."""
    return [*filter(None, kept_journals(folder).values())]


def kept_journals(folder: Path) -> dict[int, Journal | None]:
    """By snapshot. None for one that is damaged."""
    found: dict[int, Journal | None] = {}
    for number in Pointer.read(folder).kept if snapshots.has_snapshot(folder) else ():
        found[number] = None
        with suppress(DamagedError):
            files = snapshots.read_files(folder, number, with_tensors=False)
            found[number] = Journal.read(files)
    return found
