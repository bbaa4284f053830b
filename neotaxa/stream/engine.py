"""The engine: it takes rows in stages, asks a strategy what they are, and commits the answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.events import E
from neotaxa.classifiers.classifier import Classifier
from neotaxa.data.labels import spellings
from neotaxa.discovery.discoverer import Discoverer
from neotaxa.encoders.lookup import DEFAULTS
from neotaxa.encoders.text_encoder import TextSource
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.naming.lexicon import Lexicon, Vocabulary
from neotaxa.ops.device import resolve_device
from neotaxa.storage.snapshots import read_current
from neotaxa.stream import saving
from neotaxa.stream.components import Components
from neotaxa.stream.core import Core
from neotaxa.stream.emerging import EmergingGroup
from neotaxa.stream.options import Options
from neotaxa.stream.results import Classes, StageResult
from neotaxa.stream.strategy import DEFAULT_STRATEGY, Strategy


class Engine:
    """Finds new classes in unlabelled stages, starting from labelled rows, names or nothing.

    Rows are N x d arrays or tensors of any real type; only their direction counts, and they are
    never modified. A call that raises leaves the engine as it was.

    strategy: an instance, or a name that `settings` then configure.
    discoverer: likewise, with keys such as "discoverer.cut". It finds the new classes for a
        strategy that asks for their count or clusters.
    classifier: likewise. It predicts in place of the strategy's own way.
    vocabulary: candidate names for new classes, as a list or a file with one per line.
    text_encoder: the text tower of the rows' encoder, by name, or a function from texts to rows.
    template: the prompt around a name, such as "a photo of a {}.".
    reject_rate: the share of known rows that may be taken for unknown.
    min_class_rows: the fewest rows that create a class when the count is not told.
    pool_rows: the most unknown rows that wait for a later stage; repeats and the oldest go first.
    stage_rows: if given, `feed` closes the stage each time it has this many rows.
    alarm_rate: the most often that each drift alarm fires in stages without its change.
    false_class_rate: the share of born classes that may be false, over a whole stream.
    granularity: 1 means classes about as fine as the labelled ones; higher gives finer classes.
        These two steer the default discoverer; `mixture`, `linkage` and `hdbscan` ignore them.
    encoder: a hub name or a folder. Rows may then be a list of texts, or of images as paths or
        PIL objects, whose side in pixels is `size`.
    train_blocks: how many of the encoder's last blocks the strategy trains. Rows must then be
        texts or images.
    """

    def __init__(
        self,
        strategy: str | Strategy = DEFAULT_STRATEGY,
        seed: int = 0,
        device: str | torch.device = "auto",
        *,
        discoverer: str | Discoverer | None = None,
        classifier: str | Classifier | None = None,
        settings: Mapping[str, Any] | None = None,
        vocabulary: Vocabulary | None = None,
        text_encoder: TextSource | None = None,
        template: str | None = None,
        reject_rate: float = Options.reject_rate,
        min_class_rows: int = Options.min_class_rows,
        pool_rows: int = Options.pool_rows,
        stage_rows: int | None = None,
        alarm_rate: float = Options.alarm_rate,
        false_class_rate: float = Options.false_class_rate,
        granularity: float = Options.granularity,
        encoder: str | PathLike[str] | None = None,
        size: int | None = None,
        train_blocks: int = 0,
    ) -> None:
        options = Options(
            reject_rate,
            min_class_rows,
            pool_rows,
            stage_rows,
            alarm_rate,
            false_class_rate=false_class_rate,
            granularity=granularity,
            train_blocks=train_blocks,
        )
        device = resolve_device(device)
        has_encoder = encoder is not None or bool(train_blocks)
        if size is not None and not has_encoder:
            raise InputError("size is for an engine that has an encoder=")
        if has_encoder and text_encoder is None and not (vocabulary is None and template is None):
            text_encoder = DEFAULTS["texts"] if encoder is None else encoder
        lexicon = Lexicon.given(vocabulary, text_encoder, template, device)
        parts = Components.build(strategy, discoverer, classifier, settings)
        self._core = Core(parts, seed, device, options, lexicon)
        if encoder is not None or self._core.options.train_blocks:
            self._core.use_encoder(encoder, size and whole_number(size, "size", least=1))

    def __repr__(self) -> str:
        name = self._core.driver.name
        return f"<Engine {name}: {len(self.classes)} classes after {self.stage} stages>"

    @property
    def classes(self) -> Classes:
        """The classes in order of birth, which is the column order of `predict_proba`."""
        return self._core.classes

    @property
    def memory(self) -> PrototypeMemory:
        """The statistics of the classes."""
        return self._core.state.memory

    @property
    def stage(self) -> int:
        """The number of committed stages, which is the index of the open or next one."""
        return self._core.state.stage

    @property
    def waiting(self) -> tuple[int | str, ...]:
        """The items that no class took and that a later stage may resolve, oldest first."""
        return self._core.state.waiting.rows.items

    @property
    def emerging(self) -> tuple[EmergingGroup, ...]:
        """Groups that look like a new class but lack the evidence yet, the strongest first."""
        return self._core.state.emerging_today()

    @property
    def strategy(self) -> Strategy:
        return self._core.driver.strategy

    @property
    def discoverer(self) -> Discoverer:
        return self._core.driver.parts.discoverer

    @property
    def classifier(self) -> Classifier | None:
        """None if the strategy scores rows in its own way."""
        return self._core.driver.parts.classifier

    @property
    def device(self) -> torch.device:
        return self._core.device

    def subscribe(self, kind: type[E], listener: Callable[[E], object]) -> Callable[[], None]:
        """Call `listener` with every event of this type. Returns a function that unsubscribes."""
        return self._core.events.subscribe(kind, listener)

    def learn(
        self,
        x: Any,
        labels: Any,
        *,
        items: Any = None,
        views: Any = None,
        same_as: Mapping[int | str, int] | None = None,
    ) -> StageResult:
        """Take a labelled stage. A label seen before adds to its class; any other creates one.

        `same_as={label: id}` gives a label to a class that exists, such as a discovered one.
        """

        def warn_of_case(names: list[str]) -> None:
            known = [*self._core.state.labels, *map(str, same_as or {})]
            spellings(names, False, known, "`merge` joins two classes")

        return self._core.learn(x, labels, items, views, same_as, check_labels=warn_of_case).result

    def learn_names(self, names: Any) -> StageResult:
        """Create a class for each name, from its embedding alone. Needs a text encoder."""
        return self._core.learn_names(names).result

    def feed(self, x: Any, *, items: Any = None, views: Any = None) -> NDArray[np.int64]:
        """Add unlabelled rows to the open stage, or open one.

        Returns provisional class ids at once, with -1 for rows that look new.
        """
        return self._core.feed(x, items, views)

    def stream(
        self, batches: Iterable[Any], stage_rows: int | None = None
    ) -> Iterator[StageResult]:
        """Feed batches of any size, and yield stages of `stage_rows` rows, then one of the rest.

        A batch is rows, or a dict of `feed`'s arguments. Each stage commits on its own.
        """
        given = self._core.options.stage_rows if stage_rows is None else stage_rows
        limits.STAGE_ROWS.check(limit := whole_number(given, "stage_rows", least=1), "stage_rows")
        self._core.refuse_without_start()
        return self._streamed(iter(batches), limit)

    def close_stage(
        self, n_new: int | None = None, *, names: Any = None, unknown_share: float | None = None
    ) -> StageResult:
        """Find the classes in the rows fed so far.

        `n_new` tells the number of new ones. `names` tells their names, and so their number too.
        `unknown_share` tells their share of the rows.
        """
        return self._core.close_stage(n_new, names, unknown_share).result

    def discover(
        self,
        x: Any,
        n_new: int | None = None,
        *,
        names: Any = None,
        unknown_share: float | None = None,
        items: Any = None,
        views: Any = None,
    ) -> StageResult:
        """Take `x` as one whole unlabelled stage: `feed` and `close_stage` in one.

        It may come first, without any labelled stage.
        """
        return self._core.discover(x, items, views, n_new, names, unknown_share).result

    def predict(self, x: Any, *, reject: bool = False, views: Any = None) -> NDArray[np.int64]:
        """The id of the best class for each row; with `reject`, -1 where no class fits."""
        return self._core.predict(self._core.embedded(x, views), views, reject)

    def predict_proba(self, x: Any, *, views: Any = None) -> NDArray[np.float32]:
        """N x K calibrated probabilities, with columns in the order of `classes`."""
        return self._core.predict_proba(self._core.embedded(x, views), views)

    def rename(self, id: int, name: str) -> None:
        """Give a class a name that no other has. `learn` then takes it as a label of that class."""
        self._core.rename(id, name)

    def merge(self, id: int, into: int) -> None:
        """From now on, report the rows of one class as those of another."""
        self._core.merge(id, into)

    def resolve(self, id: int) -> int:
        """The id that a class goes by today: its own, unless it was merged into another."""
        return self._core.state.resolve(id)

    def save(self, folder: str | PathLike[str], *, keep: int = 10) -> None:
        """Add a snapshot to `folder`, an open stage included, and keep the last `keep`."""
        saving.write(Path(folder), self._core.saved(), whole_number(keep, "keep", least=1))

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        device: str | torch.device = "auto",
        *,
        strategy: str | Strategy | None = None,
        discoverer: str | Discoverer | None = None,
        classifier: str | Classifier | None = None,
        text_encoder: TextSource | None = None,
        encoder: str | PathLike[str] | None = None,
    ) -> Self:
        """Open a saved engine, without listeners.

        Pass a component if it is not installed, and `text_encoder` if it is a function or has
        moved. Pass `encoder` if its folder has moved.
        """
        given = {"strategy": strategy, "discoverer": discoverer, "classifier": classifier}
        saved = saving.read(read_current(Path(folder)), resolve_device(device), given)
        engine = cls(saved.parts.strategy, saved.seed, device, **vars(saved.options))
        if encoder is not None:
            if saved.backbone is None:
                raise InputError(f"{folder} was saved without an encoder")
            if saved.lexicon.encoder and saved.lexicon.encoder.name == saved.backbone.name:
                text_encoder = encoder if text_encoder is None else text_encoder
            saved.backbone.name_again(encoder)
        engine._core = Core.restored(saved, text_encoder)
        return engine

    def _streamed(self, batches: Iterator[Any], limit: int) -> Iterator[StageResult]:
        core = self._core
        for given in batches:
            batch = core.batch(**given) if isinstance(given, Mapping) else core.batch(given)
            for part in core.parts(batch, limit):
                core.receive(part)
                if core.open_rows >= limit:
                    yield self.close_stage()
        if core.open_rows:
            yield self.close_stage()


def core_of(engine: Engine) -> Core:
    """The working parts of an engine, for the rest of the package."""
    return engine._core
