"""An encoder's last blocks, in a form that trains quickly."""

from collections.abc import Callable, Sequence
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from neotaxa.ops.groups import unit

Shapes = Sequence[tuple[int, int]]
"""Runs of rows with equally many tokens, as (rows, tokens). Attention then needs no padding."""
PositionBias = Callable[[int], Tensor | None]
"""For T tokens, the (1, H, T, T) logits that a model such as MPNet adds to its attention."""

_TELLING = 16
"""No real token starts with this many zeros, so padding is known without reading it all."""
_MOST_TOKENS = 8192
"""More are trained on in parts, each run twice, so that long texts fit in a CPU's memory."""
_TOKENS_STEP = 256
"""Tokens are padded to a multiple, since a CPU compiles and keeps a kernel for each shape."""


class Block(nn.Module):
    """Attention and an MLP over tokens that are w wide."""

    gates: Tensor | None
    """(2, w) what the attention's output and the MLP's are multiplied by, as in DINOv2."""

    def __init__(
        self,
        linears: Sequence[nn.Linear],
        norms: Sequence[nn.LayerNorm],
        gates: Tensor | None,
        heads: int,
        activation: Callable[[Tensor], Tensor],
        norms_first: bool,
    ) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output, self.up, self.down = linears
        self.attention_norm, self.mlp_norm = norms
        self.register_parameter("gates", None if gates is None else nn.Parameter(gates))
        self.heads, self.activation, self.norms_first = heads, activation, norms_first

    def forward(self, tokens: Tensor, shapes: Shapes, bias: PositionBias) -> Tensor:
        """tokens: (n, w), the rows' one after another."""
        x = self.attention_norm(tokens) if self.norms_first else tokens
        parts = (by_length(each(x), shapes) for each in (self.query, self.key, self.value))
        mixed = []
        for same_length in zip(*parts, strict=True):
            query, key, value = (
                e.unflatten(2, (self.heads, -1)).transpose(1, 2) for e in same_length
            )
            attended = _attention(query, key, value, bias(key.shape[2]))
            mixed.append(attended.transpose(1, 2).reshape(-1, tokens.shape[1]))
        return self._after_attention(tokens, torch.cat(mixed))

    def first_token(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        """(B, w) what `forward` gives for the first of each row's `tokens` (B, T, w).

        With one query, q . (K x) = (K' q) . x and sum a (V x) = V (sum a x). So the projections,
        and the norm's own weights, apply once for a row and not once for each token.
        """
        first, width, norm = tokens[:, 0], tokens.shape[2], self.attention_norm
        query = self.query(norm(first) if self.norms_first else first).view(
            len(first), self.heads, -1
        )
        keys, values = (each.weight.view(self.heads, -1, width) for each in (self.key, self.value))
        sought = torch.einsum("bhe,hew->bhw", query * query.shape[2] ** -0.5, keys)
        with torch.autocast(tokens.device.type, enabled=False):
            mixed = self._mixed(tokens, sought.float(), None if bias is None else bias[:, :, 0])
        mixed = torch.einsum("bhw,hew->bhe", mixed, values).flatten(1)
        return self._after_attention(
            first, mixed if self.value.bias is None else mixed + self.value.bias
        )

    def _mixed(self, tokens: Tensor, sought: Tensor, bias: Tensor | None) -> Tensor:
        """(B, H, w) each head's mean of the normed tokens, weighted by their fit to `sought`."""
        if not self.norms_first:
            logits = sought @ tokens.mT
            return (logits if bias is None else logits + bias).softmax(2) @ tokens
        # A normed token is (x - mean) * scale, which need not be written out.
        norm, mean = self.attention_norm, tokens.mean(2)[:, None]
        variance = tokens.norm(dim=2)[:, None].square() / tokens.shape[2] - mean.square()
        scale, sought = (variance + norm.eps).rsqrt(), sought * norm.weight
        weights = ((sought - sought.mean(2, keepdim=True)) @ tokens.mT * scale).softmax(2) * scale
        mixed: Tensor = weights @ tokens - (weights * mean).sum(2, keepdim=True)
        return torch.addcmul(norm.bias, mixed, norm.weight)

    def _after_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        def added(x: Tensor, change: Tensor, gate: int) -> Tensor:
            return x + (change if self.gates is None else change * self.gates[gate])

        def mlp(x: Tensor) -> Tensor:
            output: Tensor = self.down(self.activation(self.up(x)))
            return output

        x = added(x, self.output(attended), 0)
        if self.norms_first:
            return added(x, mlp(self.mlp_norm(x)), 1)
        x = self.attention_norm(x)
        normed: Tensor = self.mlp_norm(added(x, mlp(x), 1))
        return normed


class Blocks(nn.Module):
    """From activations (B, T, w), in which a token of zeros is padding, to (B, d) unit rows.

    head: what follows the pooling, such as a last norm. It is not trained, and not saved.
    """

    def __init__(
        self,
        layers: Sequence[Block],
        reads_first_token: bool,
        head: Callable[[Tensor], Tensor],
        position_bias: PositionBias,
    ) -> None:
        super().__init__()
        self.layers, self.reads_first_token = nn.ModuleList(layers), reads_first_token
        self._head, self._position_bias = head, position_bias
        self.is_mixed = False
        """Whether it computes in bfloat16. Its weights are float32 either way."""

    def forward(self, activations: Tensor) -> Tensor:
        is_folded = self.reads_first_token and len(self.layers) == 1
        if is_folded or activations.is_cuda or not torch.is_grad_enabled():
            return self._rows(activations)
        if (parts := -(-int(_present(activations).sum()) // _MOST_TOKENS)) <= 1:
            return self._rows(activations)
        return torch.cat(
            [checkpoint(self._rows, e, use_reentrant=False) for e in activations.chunk(parts)]
        )

    def _rows(self, activations: Tensor) -> Tensor:
        present = _present(activations)
        lengths, order = present.sum(1).sort(stable=True)
        sizes, counts = (each.tolist() for each in lengths.unique_consecutive(return_counts=True))
        shapes = list(zip(counts, sizes, strict=True))
        tokens = activations.flatten(0, 1)
        if sizes != [activations.shape[1]]:
            rows, places = present[order].nonzero(as_tuple=True)
            tokens = tokens.index_select(0, order[rows] * activations.shape[1] + places)
        with torch.autocast(activations.device.type, torch.bfloat16, self.is_mixed):
            pooled = self._pooled(tokens, shapes)
        return unit(self._head(pooled.float()))[order.argsort()]

    def _pooled(self, tokens: Tensor, shapes: Shapes) -> Tensor:
        *whole, last = layers = cast(list[Block], list(self.layers))
        if whole := whole if self.reads_first_token else layers:
            spare = -len(tokens) % _TOKENS_STEP
            tokens = pad(tokens, (0, 0, 0, spare))
            for layer in whole:
                tokens = layer(tokens, [*shapes, (spare, 1)], self._position_bias)
            tokens = tokens[: len(tokens) - spare].float()
        parts = by_length(tokens, shapes)
        if not self.reads_first_token:
            return torch.cat([part.mean(1) for part in parts])
        return torch.cat([last.first_token(e, self._position_bias(e.shape[1])) for e in parts])


class ResidualBlocks(nn.Module):
    """From a ResNet's activations (B, channels, height, width) to (B, d) unit rows."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.layers, self.is_mixed = nn.Sequential(*layers), False
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their statistics, which a stage of a few new classes would bend."""
        return super().train(False)

    def forward(self, activations: Tensor) -> Tensor:
        with torch.autocast(activations.device.type, torch.bfloat16, self.is_mixed):
            maps = self.layers(activations)
        return unit(maps.float().mean((2, 3)))


def _present(activations: Tensor) -> Tensor:
    return activations[:, :, :_TELLING].any(2)


def by_length(tokens: Tensor, shapes: Shapes) -> list[Tensor]:
    parts = tokens.split([rows * length for rows, length in shapes])
    return [
        part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True) if len(part)
    ]


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """On a CPU, bfloat16 pays only in the large products."""
    with torch.autocast("cpu", enabled=False):
        if query.is_cuda:
            return scaled_dot_product_attention(query, key, value, bias)
        logits = query.float() @ key.float().mT * query.shape[3] ** -0.5
        weights = (logits if bias is None else logits + bias).softmax(3)
        return torch.matmul(weights, value.float()).to(value.dtype)
