"""An intake's rows as embeddings, a chunk at a time, by the encoder that the model remembers."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.base.text import some_of
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import Row, Source
from neotaxa.encoders.cache import open_cache
from neotaxa.encoders.contents import Kind, UnreadableError, opened, storable
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.encoding import BATCH_SIZES, Encoding
from neotaxa.encoders.lookup import Loaded, stands_for
from neotaxa.encoders.losses import Losses
from neotaxa.encoders.version import Version
from neotaxa.live.intake import Intake, Mask
from neotaxa.live.journal import Setup
from neotaxa.live.originals import entry_of
from neotaxa.live.record.schema import Entry
from neotaxa.ops.device import resolve_device

_SILENT_ROWS = 32
"""So few are embedded without a progress bar."""


@dataclass(frozen=True, eq=False)
class Chunk:
    positions: NDArray[np.int64]
    """Of its rows in the intake."""
    rows: list[Row]
    kind: Kind | None
    features: NDArray[Any] | None
    """None for an engine that embeds the rows itself."""
    views: NDArray[Any] | None = None

    @property
    def x(self) -> Any:
        """The rows as the engine takes them."""
        if self.features is not None:
            return self.features
        assert self.kind is not None
        return Source(self.kind, self.rows)

    @property
    def n_views(self) -> int:
        return 0 if self.views is None else self.views.shape[1]

    @property
    def shown(self) -> list[str]:
        """Each row as the engine names and shows it: its text or path."""
        pairs = zip(self.positions, self.rows, strict=True)
        return [storable(row.item) or str(position) for position, row in pairs]

    def days(self, intake: Intake) -> list[str]:
        return [day * (day != "NaT") for day in intake.days[self.positions].astype(str).tolist()]

    def entries(self, intake: Intake) -> list[Entry]:
        days = self.days(intake)
        listed = zip(self.rows, map(intake.original, self.rows), self.shown, days, strict=True)
        return [entry_of(*each, intake.original_kind) for each in listed]

    def select(self, mask: Mask) -> "Chunk":
        features, views = (
            None if each is None else each[mask] for each in (self.features, self.views)
        )
        return Chunk(self.positions[mask], [*compress(self.rows, mask)], self.kind, features, views)


class Embedder:
    only_reads = False
    """Whether chunks go without embeddings, since the engine makes its own."""

    def __init__(self, setup: Setup, options: EmbedOptions, encoders: Loaded) -> None:
        self._setup, self._options, self._encoders = setup, options, encoders
        self._encoder: Encoder | None = None

    def version(self) -> Version:
        """The encoder's, for the next snapshot. A model that has no fingerprint takes one now."""
        setup = self._setup
        if setup.kind and setup.encoder and not setup.version.fingerprint:
            with suppress(InputError):  # A command that embeds nothing must work without it.
                self.verified(setup.kind)
        return self._encoder.version if self._encoder else setup.version

    def check(self, intake: Intake, width: int | None) -> None:
        """Refuse an input that cannot lie in the model's space."""
        setup, path, arrays = self._setup, intake.path, intake.arrays
        size = setup.size if setup.kind else setup.version.size
        if arrays is None:
            if setup.encoder is None:
                raise InputError(
                    f"the model began on embeddings that name no encoder, and {path} holds "
                    f"{intake.kind}; pass an .npz or .npy file, or name the encoder with --encoder"
                )
            if setup.kind not in (None, intake.kind):
                raise InputError(f"the model is for {setup.kind}, and {path} holds {intake.kind}")
        elif width not in (None, arrays.width):
            raise InputError(f"{path} has rows of width {arrays.width}, and the model {width}")
        elif arrays.encoder and setup.encoder and not stands_for(setup.encoder, arrays.encoder):
            raise InputError(
                f"{path} comes from the encoder {arrays.encoder}, and the model has {setup.encoder}"
            )
        elif setup.version.contradicts(arrays.version):
            raise InputError(
                f"{path} comes from other weights or another version of {setup.encoder} than the "
                "model; pass the texts or images themselves, which the model embeds in its own way"
            )
        elif not (setup.version.fingerprint or setup.kind):  # Only embeddings can tell it.
            known = arrays.version.model_copy(update={"extraction": setup.version.extraction})
            self._setup = setup.model_copy(update={"version": known})
        elif arrays.version.fingerprint and arrays.version.size != size:
            message = f"{path} was embedded at another --size than the model's first images"
            warnings.warn(message, stacklevel=2)

    def chunks(
        self, intake: Intake, wanted: Mask, size: int, is_cached: bool = True
    ) -> Iterator[Chunk]:
        """The `wanted` rows, `size` at a time, without the images that turn out to be corrupt."""
        rows, any_read = compress(enumerate(intake), wanted), False
        losses = Losses()
        while wanted.any() and (part := list(islice(rows, size))):
            chunk = self._embedded(intake, part, losses, is_cached)
            del part
            if len(chunk.positions):
                any_read = True
                yield chunk
        if wanted.any() and not any_read:
            raise InputError(f"none of the {intake.kind} in {intake.path} can be read")
        losses.warn(str(self._setup.encoder))

    def whole(self, intake: Intake, wanted: Mask) -> Chunk:
        (chunk,) = self.chunks(intake, wanted, len(intake))
        return chunk

    def again(self, source: Source) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """The features and views of rows that were once read, and so must all be readable."""
        features, views, failed = self._encoded(source.kind, source.rows, Losses(), True)
        if failed:
            lost = [f"{source.rows[n].content}: {cause}" for n, cause in failed.items()]
            raise InputError(f"{len(lost)} images cannot be read any more: {some_of(lost)}")
        return features, views

    def plain_views(self, features: Any) -> Any:
        """Recorded rows stand in for their own views, which are not kept."""
        n_views = self._setup.views
        return features[:, None].expand(-1, n_views, -1) if n_views else None

    def verified(self, kind: Kind) -> Encoder:
        if self._encoder is None:
            setup, device = self._setup, resolve_device(self._options.device)
            encoder = self._encoders.get(kind, setup.encoder, device, setup.size, setup.version)
            encoder.verify()
            self._encoder = encoder
        return self._encoder

    def _embedded(
        self, intake: Intake, part: list[tuple[int, Row]], losses: Losses, is_cached: bool
    ) -> Chunk:
        positions, rows = np.array([n for n, _ in part], np.int64), [row for _, row in part]
        if intake.kind is None:
            features = np.stack([row.content.features for row in rows])
            has_views = rows[0].content.views is not None
            views = np.stack([row.content.views for row in rows]) if has_views else None
            return Chunk(
                positions, [row._replace(content=None) for row in rows], None, features, views
            )
        embedded: tuple[Any, Any]
        if self.only_reads:
            embedded, failed = (None, None), _unreadable(rows)
        else:
            features, views, failed = self._encoded(intake.kind, rows, losses, is_cached)
            embedded = features, views
        for n, cause in failed.items():
            warnings.warn(f"skipped {rows[n].item}: {cause}", stacklevel=2)
        kept = [n for n in range(len(rows)) if n not in failed]
        return Chunk(positions[kept], [rows[n] for n in kept], intake.kind, *embedded)

    def _encoded(
        self, kind: Kind, rows: Sequence[Row], losses: Losses, is_cached: bool
    ) -> tuple[NDArray[Any], NDArray[Any] | None, dict[int, str]]:
        n_views, options, encoder = self._setup.views, self._options, self.verified(kind)
        batch_size = options.batch_size or BATCH_SIZES[kind]
        with open_cache(encoder.identity if options.cache and is_cached else None) as cache:
            encoding = Encoding(encoder, cache, batch_size, n_views, losses)
            features, views = encoding.run([row.content for row in rows], len(rows) > _SILENT_ROWS)
        return features, views if n_views else None, encoding.failed


def _unreadable(rows: Sequence[Row]) -> dict[int, str]:
    failed = {}
    for n, row in enumerate(rows):
        try:
            opened(row.content)
        except UnreadableError as error:
            failed[n] = str(error)
    return failed
