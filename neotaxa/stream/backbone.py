"""An engine's own encoder, by which its rows may be texts or images."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from neotaxa.base import limits
from neotaxa.base.errors import InputError
from neotaxa.data.inputs import read_list
from neotaxa.data.records import refuse_frame
from neotaxa.data.source import Source
from neotaxa.data.tables import is_picture
from neotaxa.encoders.activations import Activations, digests_of
from neotaxa.encoders.blocks import Blocks
from neotaxa.encoders.cache import open_cache
from neotaxa.encoders.contents import Kind, storable
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.encoding import BATCH_SIZES, Encoding
from neotaxa.encoders.lookup import DEFAULTS, encoder_for, full_name, is_clip
from neotaxa.encoders.version import Version
from neotaxa.memory.batch import Batch


def holds_contents(x: Any) -> bool:
    """Whether `x` lists texts or images, and not embeddings."""
    if isinstance(x, Source):
        return True
    if isinstance(x, list | tuple):
        return bool(x) and (isinstance(x[0], str | PathLike) or is_picture(x[0]))
    return getattr(x, "ndim", None) == 1 and not isinstance(x, Tensor) and holds_contents([*x])


class Backbone:
    """With `n_blocks`, rows are what the last blocks give under the `weights` that a call passes.

    name: None for the default encoder of the first input's kind.
    """

    def __init__(
        self,
        name: str | PathLike[str] | None,
        n_blocks: int,
        device: torch.device,
        size: int | None = None,
        is_cached: bool = True,
    ) -> None:
        self.name = None if name is None else full_name(str(name))
        self.n_blocks, self.device, self.size, self.is_cached = n_blocks, device, size, is_cached
        self.kind: Kind | None = None
        self.version = Version()
        self._in_use: tuple[Mapping[str, Tensor], Blocks] | None = None

    @cached_property
    def encoder(self) -> Encoder:
        assert self.kind is not None
        encoder = encoder_for(self.kind, self.name, self.device, self.size, self.version)
        self.version = encoder.verify()
        return encoder

    @cached_property
    def activations(self) -> Activations:
        return Activations(self.encoder, self.n_blocks, self.is_cached)

    def blocks(self, weights: Mapping[str, Tensor]) -> Blocks:
        """A copy of its own for the caller. No weights stand for the encoder's first ones."""
        with torch.inference_mode(False):
            blocks = self.activations.cut.blocks()
        if weights:
            blocks.load_state_dict(weights)
        return blocks

    def embedded(
        self, weights: Mapping[str, Tensor], contents: Sequence[Any], keep: bool
    ) -> Tensor:
        """(N, d) the contents' rows. keep: whether their activations will be needed again."""
        if self._in_use is None or self._in_use[0] is not weights:
            self._in_use = weights, self.blocks(weights)
        return self.activations.through(self._in_use[1], contents, keep)

    def share(self, kind: Kind, encoder: Encoder) -> None:
        """Use its own encoder as another part has loaded it."""
        self.kind, self.version, self.encoder = kind, encoder.verify(), encoder

    def batch(self, x: Any, weights: Mapping[str, Tensor], is_first: bool, keep: bool) -> Batch:
        """A caller's texts or images. A PIL image gets no item.

        keep: whether their activations will be needed again.
        """
        refuse_frame(x, "x")
        if not holds_contents(x):
            raise InputError(
                "this engine trains its encoder, or has done so; it takes a list of texts or "
                "images, and no embeddings"
            )
        source = x if isinstance(x, Source) else read_list(x)
        if keep:
            limits.STAGE_ROWS.check(len(source.rows), "x")
        if self.kind not in (None, source.kind) and not is_first:
            raise InputError(f"this engine is for {self.kind}, and x holds {source.kind}")
        # A trial copy takes on the kind, so that an input that fails settles nothing.
        settled = self if source.kind == self.kind else self._for(source.kind)
        contents = tuple(row.content for row in source.rows)
        has_items = not is_picture(contents[0])
        items = tuple(storable(row.item) for row in source.rows) if has_items else ()
        if self.n_blocks:
            features = settled.embedded(weights, contents, keep)
            digests = tuple(each.hex() for each in digests_of(contents)) if keep else ()
            batch = Batch(features, None, items, contents, digests)
        else:
            batch = Batch(settled._frozen(contents), None, items)
        vars(self).update(vars(settled))
        return batch

    @property
    def reads_names(self) -> bool:
        """Whether it has a text tower, or may turn out to."""
        return self.kind != "images" or is_clip(self.name or DEFAULTS["images"])

    def plain(self) -> dict[str, Any]:
        name = self.encoder.name if self.kind and not self.name else self.name
        version = self.version.model_dump()
        keys = {"kind": self.kind, "size": self.size, "blocks": self.n_blocks}
        return {"name": name, **keys, "version": version}

    @classmethod
    def from_plain(cls, values: Mapping[str, Any], device: torch.device) -> Self:
        """The folder that it names need not exist until a row is embedded."""
        backbone = cls(None, values["blocks"], device, values["size"])
        backbone.name, backbone.kind = values["name"], values["kind"]
        backbone.version = Version.model_validate(values["version"])
        return backbone

    def name_again(self, name: str | PathLike[str]) -> None:
        """For an encoder that has moved. Its fingerprint must still agree."""
        self.name, self.version = full_name(str(name)), self.version.named_again()

    def _for(self, kind: Kind) -> "Backbone":
        other = Backbone(None, self.n_blocks, self.device, self.size, self.is_cached)
        other.name, other.kind = self.name, kind
        return other

    def _frozen(self, contents: Sequence[Any]) -> Tensor:
        assert self.kind is not None
        with open_cache(self.encoder.identity if self.is_cached else None) as cache:
            encoding = Encoding(self.encoder, cache, BATCH_SIZES[self.kind])
            features = encoding.run(contents)[0]
        for row, cause in encoding.failed.items():
            raise InputError(f"row {row} of x cannot be read: {cause}")
        encoding.losses.warn(self.encoder.name)
        return torch.from_numpy(np.asarray(features)).to(self.device)
