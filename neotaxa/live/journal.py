"""What a model's snapshot records beside its engine: the options of `init`, and each change."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from neotaxa.data.dates import Period
from neotaxa.encoders.contents import Kind
from neotaxa.encoders.version import Version
from neotaxa.storage.summary import Bin

Command = Literal["init", "ingest", "label", "split"]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Setup(BaseModel, frozen=True):
    kind: Kind | None = None
    """None if the model began on embeddings, or its start told no kind."""
    encoder: str | None = None
    version: Version = Version()
    size: int | None = None
    views: int = 0
    text_column: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    date_column: str | None = None
    keep_columns: tuple[str, ...] | None = None
    """None keeps all of an input's columns."""
    encoding: str | None = None
    ignore_label_case: bool = False
    stage_rows: int = 50_000
    keep: int = 10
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
    what: str
    former_name: str | None = None
    """If a class lost its name by this."""
    name: str | None = None
    """And the one that it got."""

    @property
    def is_discard(self) -> bool:
        return self.what.startswith("discarded ")


class RowBlobs(BaseModel, frozen=True):
    """Where format 1 kept a stage's rows."""

    ledger: str
    items: str | None


class Fingerprint(BaseModel, frozen=True):
    """An input's rows, whatever their order and however the file was saved."""

    content: str
    ids: str | None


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
    recent: list[dict[int, int]] = []
    """Rows by class id, for the last few ingested stages."""
    probe: Probe | None = None
    other_inputs: list[str] = []
    """The files that were read and became no stage, such as the probe."""
    record: list[int] = []
    """The changes of the record that count in this snapshot."""
    space: int = 0
    """Which of the record's embeddings are those of its encoder."""
    in_blobs: list[RowBlobs] = Field(default=[], exclude=True)
    """For each stage, if the snapshot is of format 1."""

    def blobs(self) -> list[str]:
        names = [entry.details for entry in self.stages]
        return [*names, self.probe.blob] if self.probe else names
