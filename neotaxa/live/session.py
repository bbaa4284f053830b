"""What a `Model` keeps between calls: its options, the current snapshot and the loaded encoder."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from neotaxa.base.errors import unknown
from neotaxa.base.settings import validated
from neotaxa.data.options import EmbedOptions
from neotaxa.live.locking import locked
from neotaxa.live.outcome import Outcome
from neotaxa.live.saved import SavedModel
from neotaxa.storage.pointer import Pointer
from neotaxa.storage.snapshots import refuse_unsaved
from neotaxa.storage.writer import snapshot_number

if TYPE_CHECKING:
    from neotaxa.encoders.lookup import Loaded
    from neotaxa.live.given import Given
    from neotaxa.live.running import CommandOptions, LiveModel

ROLES = ("strategy", "discoverer", "classifier")
_LASTING = ("device", "batch_size", "cache")
_READING = ("text_column", "image_column", "id_column", "encoding")


class _Kept:
    """What is slow to make, and so is shared by a session's copies."""

    def __init__(self) -> None:
        self.options: dict[str, EmbedOptions] = {}

    @cached_property
    def encoders(self) -> "Loaded":
        from neotaxa.encoders.lookup import Loaded

        return Loaded()


class Session:
    """options: those of `Model.open`."""

    expected: int | None = None
    """The snapshot that changes are meant for. They are refused at any other."""

    def __init__(self, folder: Path, options: Mapping[str, Any]) -> None:
        refuse_unknown(options, (*_LASTING, "encoder", "uploads", *ROLES))
        self.folder = folder
        self._options = {key: value for key, value in options.items() if value is not None}
        self._takes_uploads = bool(self._options.pop("uploads", False))
        self._saved: SavedModel | None = None
        self._running: tuple[SavedModel, LiveModel] | None = None
        self._lock = threading.RLock()
        self._kept = _Kept()

    @classmethod
    def creating(
        cls, folder: Path, labelled: Any, labels: Any, options: Mapping[str, Any]
    ) -> tuple[Self, Outcome]:
        from neotaxa.live.starting import Start, init

        start = Start.of(labelled, labels, options)
        # Installed components are found by the names that the folder has.
        own = {k: v for k, v in start.components.items() if not isinstance(v, str) or ":" in v}
        session = cls(folder, {key: options.get(key) for key in _LASTING} | own)
        chosen = replace(session.command(start.reading), components=start.components)
        return session, init(folder, start, chosen)

    def expecting(self, snapshot: int | None) -> Self:
        """The same session, loaded encoder included, for changes to that snapshot alone."""
        (other := copy(self)).expected = snapshot
        return other

    def given(self, rows: Any, labels: Any = None) -> "Given":
        from neotaxa.live.given import Given

        return Given(rows, labels, self._takes_uploads)

    def saved(self) -> SavedModel:
        refuse_unsaved(self.folder)
        if (saved := self._saved) is None or Pointer.read(self.folder) != saved.snapshot.pointer:
            self._saved = saved = SavedModel(self.folder)
        return saved

    @contextmanager
    def running(self, reading: Mapping[str, Any]) -> Iterator["LiveModel"]:
        """For reading, by one thread at a time."""
        from neotaxa.live.running import LiveModel

        refuse_unknown(reading, _READING)
        with self._lock:
            saved, options = self.saved(), self.command(reading)
            if self._running is None or self._running[0] is not saved:
                self._running = saved, LiveModel.open(saved, options)
            model = self._running[1]
            yield LiveModel(self.folder, model.engine, model.journal.model_copy(), options)

    @contextmanager
    def changing(self, reading: Mapping[str, Any], also: Collection[str]) -> Iterator["LiveModel"]:
        """The model as the last writer left it. No other can change it during the block."""
        from neotaxa.live.running import LiveModel

        refuse_unknown(reading, (*_READING, *also))
        options = self.command(reading)
        with (
            self._lock,
            locked(self.folder, self.expected) as writer,
            LiveModel.open(SavedModel(self.folder), options).written_by(writer) as model,
        ):
            yield model

    def roll_back(self, to: int | str | None) -> Pointer:
        number = snapshot_number(to)
        with locked(self.folder, self.expected) as writer:
            return writer.roll_back(number)

    def moved(self, has_new_encoder: bool, discoverer: str | None) -> None:
        """Forget what was named in place of parts that the model no longer has."""
        if has_new_encoder:
            self._options.pop("encoder", None)
        if discoverer:
            self._options.pop("discoverer", None)
            self._options |= {"discoverer": discoverer} if ":" in discoverer else {}

    def command(self, reading: Mapping[str, Any]) -> "CommandOptions":
        from neotaxa.live.running import CommandOptions

        given = self._options | {key: each for key, each in reading.items() if each is not None}
        components = {role: given.pop(role) for role in ROLES if role in given}
        given |= {key: str(given[key]) for key in ("device", "encoder") if key in given}
        id_column = given.pop("id_column", None)
        key = repr(given)
        if key not in self._kept.options:  # Validating takes as long as a prediction.
            self._kept.options[key] = validated(EmbedOptions, given, "option")
        return CommandOptions(self._kept.options[key], id_column, components, self._kept.encoders)


def refuse_unknown(options: Mapping[str, Any], known: Collection[str]) -> None:
    for key in options:
        if key not in known:
            raise unknown("option", key, known)
