"""The names that an engine may give, and its way from a name to a direction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import torch

from neotaxa.base.errors import InputError
from neotaxa.data.class_names import name_key, read_vocabulary
from neotaxa.data.labels import one_per_row
from neotaxa.data.tables import refuse_frame
from neotaxa.encoders.text_encoder import TextEncoder, TextSource

Vocabulary = str | PathLike[str] | Iterable[str]


@dataclass(frozen=True)
class Lexicon:
    vocabulary: tuple[str, ...] = ()
    encoder: TextEncoder | None = None

    @classmethod
    def given(
        cls,
        vocabulary: Vocabulary | None,
        source: TextSource | None,
        template: str | None,
        device: torch.device,
    ) -> Self:
        """From the arguments of `Engine`."""
        if source is None:
            if vocabulary is not None or template is not None:
                raise InputError("a vocabulary or a template needs text_encoder= to embed names")
            return cls()
        words = () if vocabulary is None else read_vocabulary(vocabulary)
        return cls(words, TextEncoder.given(source, template, device))

    def unused(self, names: Sequence[str]) -> tuple[str, ...]:
        """The vocabulary without `names`."""
        taken = set(map(name_key, names))
        return tuple(word for word in self.vocabulary if name_key(word) not in taken)

    def checked_names(self, names: Any, labels: Mapping[str, int]) -> tuple[str, ...]:
        """The names that a caller gives for new classes."""
        if self.encoder is None:
            raise InputError("a class name needs an engine with a text_encoder")
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise InputError(f"names must be a list, not {names!r}")
        refuse_frame(names, "names")
        listed = list(names)
        told = list(map(str, one_per_row(listed, len(listed), "names")))
        for name in told:
            if name in labels or told.count(name) > 1:
                raise InputError(f"names must be new and distinct, unlike {name!r}")
        return tuple(told)

    def with_source(self, source: TextSource, device: torch.device) -> Self:
        """With the text encoder at another place, or a function given again."""
        template = self.encoder.template if self.encoder else None
        version = self.encoder.version if self.encoder else None
        given = TextEncoder.given(source, template, device, version and version.named_again())
        return type(self)(self.vocabulary, given)
