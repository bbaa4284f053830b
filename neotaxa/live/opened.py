"""A model with its engine running."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.data.encoders import full_name, stands_for
from neotaxa.data.options import EmbedOptions
from neotaxa.live import ledger
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.embedder import Embedder
from neotaxa.live.intake import Intake
from neotaxa.live.journal import Journal
from neotaxa.live.model import Model
from neotaxa.ops.device import resolve_device
from neotaxa.stream import saving
from neotaxa.stream.engine import Engine

_SCORES_AT_A_TIME = 2**22


@dataclass(frozen=True)
class Given:
    """The options of one command, which go before those that the model remembers."""

    reading: EmbedOptions = field(default_factory=EmbedOptions)
    id_column: str | None = None
    strategy: str | None = None


class Opened:
    def __init__(self, folder: Path, engine: Engine, journal: Journal, given: Given) -> None:
        self.folder, self.engine, self.journal, self._given = folder, engine, journal, given
        self.embedder = Embedder(journal.setup, given.reading)

    @classmethod
    def read(cls, folder: Path, given: Given) -> Self:
        model, named = Model(folder), given.reading.encoder
        journal, recorded = model.journal, model.journal.setup.encoder
        if named and recorded and not stands_for(named, recorded):
            raise InputError(f"the model's encoder is {recorded}, not {named}")
        encoder = full_name(named) if named else None
        if encoder:
            journal.setup = journal.setup.model_copy(update={"encoder": encoder})
        saved = saving.read(model.snapshot, resolve_device(given.reading.device), given.strategy)
        return cls(
            folder, Engine._restored(saved, saved.lexicon.encoder and encoder), journal, given
        )

    @property
    def ledger(self) -> ledger.Ledger:
        return ledger.Ledger(self.folder, self.journal.stages)

    def catalogue(self) -> Catalogue:
        return Catalogue(self.engine._state.records(), self.engine._state.taught)

    def take(self, path: Path, labelled: bool = False) -> Intake:
        given = self._given
        intake = Intake(path, self.journal.setup, given.reading, given.id_column, labelled)
        self.embedder.check(intake, self.engine.memory.width or None)
        return intake

    def verdicts(
        self, features: Any, views: Any, ids: NDArray[np.int64] | None = None
    ) -> NDArray[Any]:
        """Each row's class, as in `ids` or else the likeliest, and that class's probability."""
        classes = np.array([record.id for record in self.engine.classes])
        verdicts = np.zeros(len(features), ledger.VERDICT)
        step = max(_SCORES_AT_A_TIME // len(classes), 1)
        for start in range(0, len(features), step):
            part = slice(start, start + step)
            odds = self.engine.predict_proba(
                features[part], views=None if views is None else views[part]
            )
            chosen = classes[odds.argmax(1)] if ids is None else ids[part]
            verdicts["class_id"][part] = chosen
            own = odds[np.arange(len(odds)), classes.searchsorted(chosen)]
            verdicts["confidence"][part] = own * (chosen >= 0)
        return verdicts
