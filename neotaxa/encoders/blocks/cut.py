"""An encoder cut in two: the blocks that stay frozen, and a copy of the last ones."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from neotaxa.base.errors import InputError, need
from neotaxa.encoders.blocks.layers import Block, Blocks, PositionBias, ResidualBlocks
from neotaxa.encoders.clip import Clip
from neotaxa.encoders.encoder import Encoder
from neotaxa.encoders.text import Sentences
from neotaxa.ops.device import without_tf32

_LEAST_COSINE = 0.9999
_PROJECTIONS = [
    re.compile(rf"\.({word}|{word[0]}(_proj|_lin)?)$") for word in ("query", "key", "value")
]
_RESIDUAL = re.compile(r"timm_model\.layer\d\.\d+|encoder\.stages\.\d\.layers\.\d+")
"""The names of a ResNet's blocks, in timm and in transformers."""
_SHORT_TEXT = "Hello"


@dataclass(frozen=True)
class _Anatomy:
    """What a family of models has around its blocks' weights."""

    layers: Sequence[nn.Module]
    heads: int
    activation: Callable[[Tensor], Tensor]
    norms_first: bool
    reads_first_token: bool = True
    head: Callable[[Tensor], Tensor] = lambda pooled: pooled
    position_bias: PositionBias = lambda tokens: None


class _Reached(BaseException):
    """Ends a forward pass at the cut, past the handlers of the encoder's errors."""


class Cut:
    """Refuses an encoder whose output the two parts together do not reproduce."""

    def __init__(self, encoder: Encoder, n_blocks: int) -> None:
        self._encoder, self._n_blocks = encoder, n_blocks
        encoder.model  # noqa: B018  # A failure to load has its own message.
        try:
            residual = [m for name, m in encoder.model.named_modules() if _RESIDUAL.fullmatch(name)]
            self._anatomy = None if residual else _anatomy(encoder)
            self._layers = self._anatomy.layers if self._anatomy else residual
            is_faithful = self._is_faithful()
        except Exception:  # Another architecture can fail to fit in any way.
            is_faithful = False
        if not is_faithful:
            raise InputError(
                f"the blocks of {encoder.name} cannot be trained; those of BERT, RoBERTa, "
                "DistilBERT and MPNet can, and of ResNet, ViT, DINO, DINOv2 and open_clip's ViTs "
                "for images. Any other network can be trained as a Backbone"
            )
        if n_blocks > (most := len(self._layers)):
            raise InputError(f"{encoder.name} has {most} blocks, so {n_blocks} cannot be trained")

    def blocks(self) -> Blocks | ResidualBlocks:
        """A new copy of the last blocks, with the encoder's own weights."""
        blocks: Blocks | ResidualBlocks
        if parts := self._anatomy:
            layers = [_copied(layer, parts) for layer in self._layers[-self._n_blocks :]]
            blocks = Blocks(layers, parts.reads_first_token, parts.head, parts.position_bias)
        else:
            blocks = ResidualBlocks(deepcopy(self._layers[-self._n_blocks :]))
        blocks.is_mixed = self._encoder.is_mixed
        return blocks.requires_grad_()

    def activations(self, prepared: Sequence[Any], is_mixed: bool | None = None) -> list[Tensor]:
        """For each input, the output of the frozen blocks."""
        found, encoder = [], self._encoder

        def stop(layer: nn.Module, arguments: tuple[Any, ...], keys: dict[str, Any]) -> None:
            found.append(arguments[0] if arguments else keys["hidden_states"])
            raise _Reached

        first = self._layers[-self._n_blocks :][0]
        is_mixed = encoder.is_mixed if is_mixed is None else is_mixed
        inputs = encoder._tokens(prepared)[0] if isinstance(encoder, Sentences) else None
        with (
            first.register_forward_pre_hook(stop, with_kwargs=True),
            torch.no_grad(),
            torch.autocast(encoder.device.type, torch.bfloat16, is_mixed),
            suppress(_Reached),
        ):
            if isinstance(encoder, Sentences):
                encoder._forward_tokens(inputs)
            else:
                encoder._forward(prepared)
        if inputs is None:
            return list(found[0].float())
        present = inputs["attention_mask"].bool()
        return list(found[0].float()[present].split(present.sum(1).tolist()))

    @torch.no_grad()
    def _is_faithful(self) -> bool:
        encoder, blocks = self._encoder, self.blocks()
        contents = encoder._fixed_inputs()[-1:] + [_SHORT_TEXT] * isinstance(encoder, Sentences)
        prepared, blocks.is_mixed = [*map(encoder.prepare, contents)], False
        with without_tf32():
            rows = blocks(nn.utils.rnn.pad_sequence(self.activations(prepared, False), True))
            return bool((rows * encoder._embedded(prepared, False)).sum(1).min() > _LEAST_COSINE)


def _anatomy(encoder: Encoder) -> _Anatomy:
    model = encoder.model
    if isinstance(encoder, Clip):
        tower = model.visual
        layers = tower.transformer.resblocks
        return _Anatomy(
            layers,
            layers[0].attn.num_heads,
            layers[0].mlp.gelu,
            norms_first=True,
            head=lambda pooled: tower.ln_post(pooled) @ tower.proj,
        )
    is_text = isinstance(encoder, Sentences)
    inner = model.transformers_model if is_text else model
    config = inner.config
    layers = next(each for each in inner.modules() if isinstance(each, nn.ModuleList))
    name = getattr(config, "hidden_act", None) or config.activation
    shared: tuple[Any, int, Any] = (
        layers,
        config.num_attention_heads,
        need("transformers.activations", "encoders").ACT2FN[name],
    )
    if not is_text:
        return _Anatomy(*shared, norms_first=True, head=lambda pooled: inner.layernorm(pooled))

    def position_bias(tokens: int) -> Tensor | None:
        if config.model_type != "mpnet":
            return None
        like = torch.empty(1, tokens, 0, device=encoder.device)
        bias: Tensor = inner.encoder.compute_position_bias(like)
        return bias

    def head(pooled: Tensor) -> Tensor:
        features = {"sentence_embedding": pooled}
        for module in list(model)[2:]:
            features = module(features)
        return features["sentence_embedding"]

    reads_first = model[1].pooling_mode == "cls"
    return _Anatomy(*shared, False, reads_first, head, position_bias)


def _copied(layer: nn.Module, anatomy: _Anatomy) -> Block:
    """Libraries name a block's parts in many ways, but list the rest in the order of use."""
    layer = deepcopy(layer)
    linears = {f".{name}": m for name, m in layer.named_modules() if isinstance(m, nn.Linear)}
    if fused := next((m for m in layer.modules() if hasattr(m, "in_proj_weight")), None):
        weight, bias = map(fused.get_parameter, ("in_proj_weight", "in_proj_bias"))
        thirds = zip(weight.chunk(3), bias.chunk(3), strict=True)
        projections = [_linear(*each) for each in thirds]
    else:
        projections = [linears.pop(next(filter(name.search, linears))) for name in _PROJECTIONS]
    norms = [each for each in layer.modules() if isinstance(each, nn.LayerNorm)]
    gates: list[Tensor] = [
        each for name, each in layer.named_parameters() if name.endswith("lambda1")
    ]
    return Block(
        [*projections, *linears.values()],
        norms,
        torch.stack(gates) if gates else None,
        anatomy.heads,
        anatomy.activation,
        anatomy.norms_first,
    )


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
    return layer
