"""The image and text towers of an open_clip model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from neotaxa.base.errors import InputError
from neotaxa.base.extras import need
from neotaxa.encoders.encoder import TextTower


class Clip(TextTower):
    """`architecture/weights`, `hf-hub:owner/name`, or a folder with `open_clip_config.json`."""

    role = "an open_clip model"

    def prepare(self, content: Any) -> Any:
        return content if isinstance(content, str) else self.model.preprocess(content)

    def _load(self) -> Any:
        model, preprocess = need("open_clip", "clip").create_model_from_pretrained(
            *self._address, force_image_size=self.size
        )
        model.preprocess, model.output_dict = preprocess, False
        return model

    @property
    def _address(self) -> tuple[str, str | None]:
        if Path(self.name).is_absolute():
            return f"local-dir:{self.name}", None
        if self.name.startswith("hf-hub:"):
            return self.name, None
        architecture, _, weights = self.name.partition("/")
        if not weights:
            raise InputError(f"name the weights of {self.name} too, as in {self.name}/openai")
        return architecture, weights

    @cached_property
    def _tokenizer(self) -> Any:
        return need("open_clip", "clip").get_tokenizer(self._address[0])

    def _forward(self, prepared: Sequence[Any]) -> Tensor:
        if isinstance(prepared[0], str):
            return self._forward_tokens(self._tokens(prepared)[0])
        features: Tensor = self.model.encode_image(torch.stack(list(prepared)).to(self.device))
        return features

    def _tokens(self, texts: Sequence[str]) -> tuple[Any, Tensor]:
        device = self.model.logit_scale.device
        ids = self._tokenizer(list(texts)).to(device)
        return ids, ids

    def _forward_tokens(self, inputs: Any) -> Tensor:
        model = self.model
        if getattr(model, "text_pool_type", None) == "argmax" and model.attn_mask is not None:
            # A causal tower is read at the end token. The padding after it is most of the work.
            n = int(inputs.argmax(1).max()) + 1
            cut = {
                "positional_embedding": model.positional_embedding[:n],
                "attn_mask": model.attn_mask[:n, :n],
            }
            features: Tensor = functional_call(model, cut, (None, inputs[:, :n]))[1]
        else:
            features = model.encode_text(inputs)
        return features

    def _token_table(self) -> nn.Module:
        tower = getattr(self.model, "text", self.model)
        own = getattr(tower, "token_embedding", None)
        table: nn.Module = own or tower.transformer.get_input_embeddings()
        return table

    def _logit_scale(self) -> float:
        return float(self.model.logit_scale.exp())
