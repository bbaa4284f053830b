"""Class names as directions in the encoder's space."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.encoders.clip import Clip
from neotaxa.encoders.encoder import Prompts, TextTower
from neotaxa.encoders.lookup import is_clip, text_tower
from neotaxa.encoders.templates import TEMPLATES, check_template, prompt
from neotaxa.ops.affine import Affine
from neotaxa.ops.rows import unit_inputs
from neotaxa.storage.encoder_version import Version

TextSource = str | PathLike[str] | Callable[[list[str]], Any] | TextTower

_BATCH_SIZE = 256


class TextEncoder:
    """What a strategy gets as `stage.text_encoder`. Its model loads when a name first needs it.

    Only calling it and `is_clip` are public. The rest serves the engine and its strategies.
    """

    def __init__(
        self,
        source: str | Callable[[list[str]], Any] | TextTower | None,
        template: str | None,
        device: torch.device,
        version: Version | None = None,
    ) -> None:
        self._source, self.template, self._device = source, template, device
        self._version = version
        self.name = source.name if isinstance(source, TextTower) else None
        self.name = source if isinstance(source, str) else self.name
        self.known: dict[str, Any] = {}
        """The vector of each name so far."""
        self.width: int | None = None
        """Of the rows that the names must fit, once that is known."""
        self.drift: Affine | None = None
        """From the space of the encoder as it came to that of its trained blocks."""

    @property
    def version(self) -> Version | None:
        return self._source.version if isinstance(self._source, TextTower) else self._version

    @property
    def is_clip(self) -> bool:
        """Whether names and rows come from two towers, and so lie far apart."""
        return bool(self.name and is_clip(self.name))

    @property
    def is_at_hand(self) -> bool:
        """Whether a call costs no loading, as when it has embedded the rows."""
        return isinstance(self._source, TextTower) and self._source.is_verified

    @classmethod
    def given(
        cls,
        source: TextSource,
        template: str | None,
        device: torch.device,
        version: Version | None = None,
    ) -> Self:
        """From the arguments of `Engine`."""
        if isinstance(source, str | PathLike):
            source = text_tower(str(source), device, version)
        if template is not None:
            check_template(template)
        elif isinstance(source, TextTower):
            template = TEMPLATES["images" if isinstance(source, Clip) else "texts"]
        if not (callable(source) or isinstance(source, TextTower)):
            raise InputError(f"text_encoder is a name, a folder or a function, not {source!r}")
        return cls(source, template, device)

    def __call__(self, names: Sequence[str]) -> Tensor:
        """(len(names), d) unit rows: each name in the prompt template, through the text tower."""
        fresh = [name for name in dict.fromkeys(names) if name not in self.known]
        for batch in chunked(fresh, _BATCH_SIZE):
            self.known |= dict(zip(batch, self._encode(batch), strict=True))
        if not names:
            return torch.zeros(0, self.width or 0, dtype=torch.float32, device=self._device)
        rows = unit_inputs(np.stack([self.known[name] for name in names]), None, None, self._device)
        return self.drift.rows(self._fitting(rows[0])) if self.drift else self._fitting(rows[0])

    def prompts(self, names: Sequence[str], context: str | None, default: str) -> Prompts:
        """The names' prompts as a function of the words before them, for tuning those.

        context: the words. If None, they are the template's, or `default` where it has none.
        """
        if not isinstance(tower := self.loaded(), TextTower):
            raise InputError("prompt tuning needs a text encoder by name or folder, not a function")
        tower.verify()
        before, _, after = (self.template or "{}").partition("{}")
        start = (context or before).strip() or default
        found = tower.prompts(start, [prompt(f"{start} {{}}{after}", name) for name in names])
        with torch.no_grad():
            self._fitting(found.encode(found.context))
        return found

    def loaded(self) -> Callable[[list[str]], Any] | TextTower:
        if self._source is None:
            raise InputError(
                "there is no text encoder for these names: pass --encoder, or text_encoder="
            )
        if isinstance(self._source, str):
            self._source = text_tower(self._source, self._device, self._version)
        return self._source

    def _encode(self, names: list[str]) -> Any:
        source, template = self.loaded(), self.template
        texts = names if template is None else [prompt(template, name) for name in names]
        if isinstance(source, TextTower):
            source.verify()
        rows = source.encode(texts) if isinstance(source, TextTower) else source(texts)
        try:
            found = unit_inputs(rows, None, None, torch.device("cpu"))[0]
        except InputError as error:
            raise InputError(f"the text encoder's output is unusable: {error}") from None
        if len(found) != len(names):
            raise InputError(f"the text encoder gave {len(found)} rows for {len(names)} names")
        return self._fitting(found).numpy(force=True)

    def _fitting(self, rows: Tensor) -> Tensor:
        if self.width not in (None, rows.shape[1]):
            raise InputError(
                f"the features have width {self.width} and come from a different encoder than "
                f"{self.name or 'the text encoder'}, whose width is {rows.shape[1]}"
            )
        return rows
