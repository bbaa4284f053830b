"""An intake's rows as embeddings, a chunk at a time, by the encoder that the model remembers."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import InputError
from neotaxa.data.options import EmbedOptions
from neotaxa.data.source import Row, Source
from neotaxa.encoders.cache import open_cache
from neotaxa.encoders.contents import Kind, storable
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.encoding import BATCH_SIZES, Encoding
from neotaxa.encoders.lookup import encoder_for, stands_for
from neotaxa.encoders.losses import Losses
from neotaxa.encoders.version import Version
from neotaxa.live.intake import Intake, Mask, item_of
from neotaxa.live.journal import Setup
from neotaxa.ops.device import resolve_device
from neotaxa.stream.core import Core


@dataclass(frozen=True, eq=False)
class Chunk:
    positions: NDArray[np.int64]
    """Of its rows in the intake."""
    features: NDArray[Any]
    views: NDArray[Any] | None
    shown: list[str]
    """Each row as the engine names and shows it: its text or path."""
    items: list[str]
    """Each row as an output file names it."""
    source: Source | None
    """The texts or images themselves."""

    def x(self, engine: Core) -> Any:
        """The rows as that engine takes them."""
        return self.source if engine.driver.trains else self.features


class Embedder:
    def __init__(self, setup: Setup, options: EmbedOptions) -> None:
        self._setup, self._options = setup, options
        self._encoder: Encoder | None = None

    def version(self) -> Version:
        """The encoder's, for the next snapshot. A model that has no fingerprint takes one now."""
        setup = self._setup
        if setup.kind and setup.encoder and not setup.version.fingerprint:
            with suppress(InputError):  # A command that embeds nothing must work without it.
                self._verified(setup.kind)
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

    def chunks(self, intake: Intake, wanted: Mask, size: int) -> Iterator[Chunk]:
        """The `wanted` rows, `size` at a time, without the images that turn out to be corrupt."""
        rows, any_read = compress(enumerate(intake), wanted), False
        losses = Losses()
        while part := list(islice(rows, size)):
            chunk = self._embedded(intake, part, losses)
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

    def _verified(self, kind: Kind) -> Encoder:
        setup, device = self._setup, resolve_device(self._options.device)
        encoder = self._encoder or encoder_for(
            kind, setup.encoder, device, setup.size, setup.version
        )
        encoder.verify()
        self._encoder = encoder
        return encoder

    def _embedded(self, intake: Intake, part: list[tuple[int, Row]], losses: Losses) -> Chunk:
        contents = [row.content for _, row in part]
        if intake.kind is None:
            features = np.stack([each.features for each in contents])
            has_views = contents[0].views is not None
            views = np.stack([each.views for each in contents]) if has_views else None
        else:
            setup, options, encoder = self._setup, self._options, self._verified(intake.kind)
            with open_cache(encoder.identity if options.cache else None) as cache:
                batch_size = options.batch_size or BATCH_SIZES[intake.kind]
                encoding = Encoding(encoder, cache, batch_size, setup.views, losses)
                features, views = encoding.run(contents, progress=True)
            for failed, cause in encoding.failed.items():
                warnings.warn(f"skipped {part[failed][1].item}: {cause}", stacklevel=2)
            part, views = [part[kept] for kept in encoding.kept], views if setup.views else None
        return Chunk(
            np.array([position for position, _ in part], np.int64),
            features,
            views,
            [storable(row.item) or str(position) for position, row in part],
            [item_of(row) for _, row in part],
            intake.kind and Source(intake.kind, [row for _, row in part]),
        )
