"""The image and text towers of an open_clip model."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from neotaxa.base.errors import InputError, need
from neotaxa.encoders.contents import fixed_image
from neotaxa.encoders.encoder import TextTower, hub_file
from neotaxa.encoders.losses import COMMON_HAN, Tokenized, by_transformers
from neotaxa.ops.groups import unit

_SHARING = 64
"""Prompts in one sequence. Its attention grows with their square."""
_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")


class Clip(TextTower):
    """`architecture/weights`, `hf-hub:owner/name`, or a folder with `open_clip_config.json`."""

    role = "an open_clip model"
    _follows_its_card = True

    def tokenized(self, texts: Sequence[str]) -> Tokenized | None:
        tokenizer = self._tokenizer
        if (inner := getattr(tokenizer, "tokenizer", None)) is not None:
            return by_transformers(inner, texts, tokenizer.context_length)
        # CLIP's own has a token for every byte, and adds one at each end.
        han, *ids = map(tokenizer.encode, [COMMON_HAN, *texts])
        return Tokenized(ids, tokenizer.context_length - 2, None, han)

    def _load(self) -> Any:
        architecture, weights = self._address
        card, keys = self._card, {"force_image_size": self.size}
        source = self.revision and self._on_the_hub()
        # open_clip takes no revision, so it is given that commit's files.
        if source and (file := hub_file(*source, self.revision)):
            if weights:
                keys |= {f"image_{key}": card.get(key) for key in _PREPROCESSING}
                weights = str(file)
            elif hub_file(source[0], ["open_clip_config.json"], self.revision):
                architecture = f"local-dir:{file.parent}"
        is_quick = self._follows_its_card and card.get("quick_gelu", False)
        model, preprocess = need("open_clip", "clip").create_model_from_pretrained(
            architecture, weights, force_quick_gelu=is_quick, **keys
        )
        model.preprocess, model.output_dict = preprocess, False
        return model

    def _pixels(self, image: Any) -> Any:
        return self.model.preprocess(image)

    def _fixed_inputs(self) -> list[Any]:
        return [*super()._fixed_inputs(), fixed_image()]

    def _on_the_hub(self) -> tuple[str, Sequence[str]] | None:
        if self.name.startswith("hf-hub:"):
            return self.name.removeprefix("hf-hub:"), _WEIGHTS
        repository, _, file = self._card.get("hf_hub", "").rpartition("/")
        names = [str(Path(file).with_suffix(".safetensors")), file] if file else _WEIGHTS
        return (repository, names) if repository else None

    def _is_corrected(self) -> bool:
        return bool(self._card.get("quick_gelu")) and "quickgelu" not in self._address[0]

    @cached_property
    def _card(self) -> dict[str, Any]:
        """What open_clip knows of weights that it lists: where they are, and how they are run."""
        architecture, weights = self._address
        return (
            need("open_clip", "clip").get_pretrained_cfg(architecture, weights) if weights else {}
        )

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
        if self._is_causal:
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

    @property
    def _is_causal(self) -> bool:
        model = self.model
        return getattr(model, "text_pool_type", None) == "argmax" and model.attn_mask is not None

    def _with_context(self, inputs: Any, first: int, last: int) -> Callable[[Tensor], Tensor]:
        if not self._is_causal:
            return super()._with_context(inputs, first, last)
        parts = [_sharing_start(self.model, ids, first, last) for ids in inputs.split(_SHARING)]
        return lambda context: unit(torch.cat([part(context) for part in parts]))

    def _token_table(self) -> nn.Module:
        tower = getattr(self.model, "text", self.model)
        own = getattr(tower, "token_embedding", None)
        table: nn.Module = own or tower.transformer.get_input_embeddings()
        return table

    def _logit_scale(self) -> float:
        return float(self.model.logit_scale.exp())


def _sharing_start(model: Any, ids: Tensor, first: int, last: int) -> Callable[[Tensor], Tensor]:
    """A causal tower gives all texts' shared start the same states, so it is run only once.

    The texts' own tokens follow it in one sequence, and see the start and their own text alone.
    """
    places, ends = torch.arange(ids.shape[1], device=ids.device), ids.argmax(1)
    is_run = (places >= last) & (places <= ends[:, None])
    is_run[0, :last] = True
    texts, places = is_run.nonzero(as_tuple=True)
    is_seen = ((texts[:, None] == texts) | (places < last)) & (places[:, None] >= places)
    tokens = model.token_embedding(ids[is_run])
    mask = tokens.new_zeros(is_seen.shape).masked_fill(~is_seen, -torch.inf)
    (read,) = (places == ends[texts]).nonzero(as_tuple=True)

    def encode(context: Tensor) -> Tensor:
        x = torch.cat([tokens[:first], context, tokens[last:]]) + model.positional_embedding[places]
        pooled: Tensor = model.ln_final(model.transformer(x[None], attn_mask=mask)[0, read])
        if (projection := model.text_projection) is not None:
            pooled = projection(pooled) if callable(projection) else pooled @ projection
        return pooled

    return encode
