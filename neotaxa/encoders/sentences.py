"""A sentence-transformers model. Texts and class names share its one tower."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Lock, get_ident
from typing import Any

from torch import Tensor, nn

from neotaxa.base.errors import InputError, need
from neotaxa.encoders.encoder import quietly, refuse_missing_weights
from neotaxa.encoders.losses import Tokenized, by_transformers
from neotaxa.encoders.tower import TextTower

_TRAINING_SCALE = 20.0
"""These models store no logit scale; this is the default of the loss that most are trained with."""
_WRAPPING = Lock()


class Sentences(TextTower):
    role = "a text encoder"

    def _load(self) -> Any:
        library = need("sentence_transformers", "texts")
        transformers = need("transformers", "texts")
        with _checking_weights(transformers.PreTrainedModel), quietly(transformers):
            model = library.SentenceTransformer(
                self.name, device="cpu", revision=self.revision, trust_remote_code=False
            )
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


@contextmanager
def _checking_weights(base: Any) -> Iterator[None]:
    """Check the loading info of each transformers model that this thread loads meanwhile.

    SentenceTransformer would take the pair that `output_loading_info` returns for the model.
    Nor does it keep the arguments, such as the subfolder, that a second load would need.
    """
    thread = get_ident()

    def from_pretrained(cls: type, *arguments: Any, **keys: Any) -> Any:
        load = original.__get__(None, cls)
        if get_ident() != thread or "output_loading_info" in keys:
            return load(*arguments, **keys)
        model, loading_info = load(*arguments, **keys, output_loading_info=True)
        refuse_missing_weights(loading_info)
        return model

    with _WRAPPING:
        original = vars(base)["from_pretrained"]
        base.from_pretrained = classmethod(from_pretrained)
        try:
            yield
        finally:
            base.from_pretrained = original
