"""An encoder that reads texts, and so class names and prompts."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from neotaxa.base.errors import InputError
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.losses import Tokenized
from neotaxa.ops.groups import unit


@dataclass(frozen=True)
class Prompts:
    """K texts that start with the same words, as a function of those words' token vectors."""

    context: Tensor
    """(tokens, width) the vectors of the words themselves."""
    encode: Callable[[Tensor], Tensor]
    """From a context to (K, d) unit rows, with gradients."""
    scale: float
    """What the model multiplies a cosine by to get a logit."""


class TextTower(Encoder):
    def prompts(self, start: str, texts: Sequence[str]) -> Prompts:
        """`texts`, which all begin with `start`, opened up for prompt tuning."""
        inputs, ids = self._tokens(texts)
        alone = self._tokens([start])[1]
        first, last = _shared(alone, self._tokens([""])[1]), _shared(alone, ids)
        if first >= last:
            raise InputError(f"the prompts need some words before the name, not {start!r}")
        encode = self._with_context(inputs, first, last)
        return Prompts(self._token_table()(ids[0, first:last]), encode, self._logit_scale())

    def _with_context(self, inputs: Any, first: int, last: int) -> Callable[[Tensor], Tensor]:
        """The texts' unit rows, as a function of the vectors of their tokens `first` to `last`."""
        table = self._token_table()

        def encode(context: Tensor) -> Tensor:
            def swap(module: nn.Module, ids: object, vectors: Tensor) -> Tensor:
                shared = context.expand(len(vectors), -1, -1)
                return torch.cat([vectors[:, :first], shared, vectors[:, last:]], dim=1)

            with table.register_forward_hook(swap):
                return unit(self._forward_tokens(inputs))

        return encode

    @abstractmethod
    def tokenized(self, texts: Sequence[str]) -> Tokenized | None:
        """None if the model has no tokenizer that can be asked."""

    @abstractmethod
    def _tokens(self, texts: Sequence[str]) -> tuple[Any, Tensor]:
        """The model's input, and the (N, length) token ids in it."""

    @abstractmethod
    def _forward_tokens(self, inputs: Any) -> Tensor: ...

    @abstractmethod
    def _token_table(self) -> nn.Module: ...

    @abstractmethod
    def _logit_scale(self) -> float: ...


def _shared(one: Tensor, many: Tensor) -> int:
    """The number of leading tokens that all rows of `many` have in common with the row of `one`."""
    length = min(one.shape[1], many.shape[1])
    return int((one[:, :length] == many[:, :length]).all(0).cumprod(0).sum())
