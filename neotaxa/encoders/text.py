"""A sentence-transformers model. Texts and class names share its one tower."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from neotaxa.base.errors import InputError, need
from neotaxa.encoders.encoder import TextTower, quietly, refuse_missing_weights
from neotaxa.encoders.losses import Tokenized, by_transformers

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
            self._check_weights(model)
        if not model.supports("text"):
            raise InputError(f"{self.name} has no text tower")
        return model

    def _check_weights(self, model: Any) -> None:
        """The library keeps no loading info, so its transformer is loaded once more for that."""
        if (inner := getattr(model[0], "auto_model", None)) is None:
            return
        keys = {"revision": self.revision, "local_files_only": True}
        find = need("sentence_transformers.util", "texts").load_file_path
        listed = find(self.name, "modules.json", **keys)
        keys["subfolder"] = json.loads(Path(listed).read_bytes())[0]["path"] if listed else ""
        load = type(inner).from_pretrained
        refuse_missing_weights(
            load(self.name, config=inner.config, output_loading_info=True, **keys)[1]
        )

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
