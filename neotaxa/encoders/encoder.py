"""What every encoder does, and what a text tower does besides."""

import logging
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from neotaxa.base.errors import InputError
from neotaxa.ops.groups import unit


class Encoder(ABC):
    role: str
    """What an error says that the model could not be loaded as."""

    def __init__(self, name: str, device: torch.device, size: int | None = None) -> None:
        self.name, self.device, self.size = name, device, size

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It is frozen, so copies of an engine can share it.

    @property
    def identity(self) -> str:
        """All that decides a content's vector. A folder counts as changed when its files do."""
        folder = Path(self.name)
        files = sorted(filter(Path.is_file, folder.rglob("*"))) if folder.is_absolute() else []
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        # The hardware is left out, so that a cluster's workers agree; their rows differ by little.
        return repr((type(self).__name__, self.name, self.size, stamps, _float32_only()))

    @cached_property
    def is_mixed(self) -> bool:
        """Whether it computes in bfloat16, as it does wherever the hardware has that type."""
        if _float32_only():
            return False
        if self.device.type == "cuda":
            return torch.cuda.get_device_capability(self.device) >= (8, 0)
        return torch.cpu._is_avx512_bf16_supported()

    @cached_property
    def model(self) -> Any:
        try:
            # Loading initialises layers at random, which must not move the caller's generator.
            with torch.random.fork_rng([]), torch.inference_mode(False), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._load().float().requires_grad_(False).eval().to(self.device)
        except InputError:
            raise
        except Exception as error:  # The hub clients and the three libraries share no error type.
            cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
            raise InputError(f"cannot load {self.name} as {self.role}: {cause}") from error

    def prepare(self, content: Any) -> Any:
        """A text or a PIL image as the model takes it, which for a photo is far smaller."""
        return content

    @torch.no_grad()
    def encode(self, prepared: Sequence[Any]) -> Tensor:
        """(N, d) float32 unit rows on the device."""
        with torch.autocast(self.device.type, torch.bfloat16, self.is_mixed):
            features = self._forward(prepared)
        return unit(features.float())

    @abstractmethod
    def _load(self) -> Any: ...

    @abstractmethod
    def _forward(self, prepared: Sequence[Any]) -> Tensor: ...


def _float32_only() -> bool:
    return os.environ.get("NEOTAXA_FLOAT32", "") not in ("", "0")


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
        table = self._token_table()

        def encode(context: Tensor) -> Tensor:
            def swap(module: nn.Module, ids: object, vectors: Tensor) -> Tensor:
                shared = context.expand(len(vectors), -1, -1)
                return torch.cat([vectors[:, :first], shared, vectors[:, last:]], dim=1)

            with table.register_forward_hook(swap):
                return unit(self._forward_tokens(inputs))

        return Prompts(table(ids[0, first:last]), encode, self._logit_scale())

    @abstractmethod
    def _tokens(self, texts: Sequence[str]) -> tuple[Any, Tensor]:
        """The model's input, and the (N, length) token ids in it."""

    @abstractmethod
    def _forward_tokens(self, inputs: Any) -> Tensor: ...

    @abstractmethod
    def _token_table(self) -> nn.Module: ...

    @abstractmethod
    def _logit_scale(self) -> float: ...


@contextmanager
def quietly(transformers: Any) -> Iterator[None]:
    """Without the bar and the report that transformers prints for every model it loads."""
    log = transformers.utils.logging
    verbosity, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity(logging.CRITICAL)
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if had_bars:
            log.enable_progress_bar()


def refuse_missing_weights(loading_info: Mapping[str, Any]) -> None:
    """They would stay random. Only the pooler may lack them, as a classifier's checkpoint does."""
    if missing := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise OSError(f"its checkpoint has no weights for {min(missing)}")


def _shared(one: Tensor, many: Tensor) -> int:
    """The number of leading tokens that all rows of `many` have in common with the row of `one`."""
    length = min(one.shape[1], many.shape[1])
    return int((one[:, :length] == many[:, :length]).all(0).cumprod(0).sum())
