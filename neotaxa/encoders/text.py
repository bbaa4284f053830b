"""A sentence-transformers model. Texts and class names share its one tower."""

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from neotaxa.base.errors import InputError, need
from neotaxa.encoders.encoder import TextTower, quietly, refuse_missing_weights
from neotaxa.encoders.losses import Tokenized, by_transformers

_MARK = "_is_hf_initialized"
_TRAINING_SCALE = 20.0
"""These models store no logit scale; this is the default of the loss that most are trained with."""


class Sentences(TextTower):
    role = "a text encoder"

    def _load(self) -> Any:
        library = need("sentence_transformers", "texts")
        transformers = need("transformers", "texts")
        with quietly(transformers):
            model = library.SentenceTransformer(
                self.name, device="cpu", revision=self.revision, trust_remote_code=False
            )
        for inner in (each for each in model.modules() if hasattr(each, "auto_model")):
            refuse_missing_weights(_unloaded(inner.auto_model))
        if not model.supports("text"):
            raise InputError(f"{self.name} has no text tower")
        return model

    def _forward(self, prepared: Sequence[Any]) -> Tensor:
        # `encode` batches texts of like length together, so that little work goes on padding.
        features: Tensor = self.model.encode(
            list(prepared), convert_to_tensor=True, show_progress_bar=False
        )
        return features

    def tokenized(self, texts: Sequence[str]) -> Tokenized | None:
        if self.model.transformers_model is None or not self.model.max_seq_length:
            return None
        return by_transformers(self.model.tokenizer, texts, self.model.max_seq_length)

    def _tokens(self, texts: Sequence[str]) -> tuple[Any, Tensor]:
        found = self.model.preprocess(list(texts))
        inputs = {k: v.to(self.device) if isinstance(v, Tensor) else v for k, v in found.items()}
        return inputs, inputs["input_ids"]

    def _forward_tokens(self, inputs: Any) -> Tensor:
        features: Tensor = self.model(dict(inputs))["sentence_embedding"]  # It writes to the dict.
        return features

    def _token_table(self) -> nn.Module:
        if self.model.transformers_model is None:
            raise InputError(f"{self.name} is no transformer, so it has no prompts to tune")
        table: nn.Module = self.model.transformers_model.get_input_embeddings()
        return table

    def _logit_scale(self) -> float:
        return _TRAINING_SCALE


def _unloaded(transformer: Any) -> list[str]:
    """The weights that its checkpoint lacked.

    sentence-transformers passes on no loading info, but transformers marks each weight it loads.
    """
    if not any(hasattr(each, _MARK) for each in transformer.modules()):
        return []  # A release that marks otherwise must not have every model refused.
    optional = [*(getattr(transformer, "_keys_to_ignore_on_load_missing", None) or ()), "lora_"]
    weights = dict(transformer.named_parameters())
    unmarked = [name for name, each in weights.items() if not hasattr(each, _MARK)]
    return [name for name in unmarked if not any(re.search(each, name) for each in optional)]
