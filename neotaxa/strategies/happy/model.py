"""What Happy carries from stage to stage, and the throwaway projector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from neotaxa.ops.groups import unit
from neotaxa.strategies.adapter import Adapter


def projector(width: int, hidden: int, device: torch.device) -> nn.Module:
    """The MLP whose output only the contrastive terms see."""
    layers = [
        nn.Linear(inputs, hidden, device=device, dtype=torch.float32)
        for inputs in (width, hidden, hidden)
    ]
    for layer in layers:
        nn.init.trunc_normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.GELU(), layers[1], nn.GELU(), layers[2])


@dataclass(frozen=True, eq=False)
class Model:
    heads: Tensor
    """(K, d) cosine classifier."""
    prototypes: Tensor
    """(K, d) unit class means in the adapter's space, as they were at each class's birth."""
    radius: Tensor
    """Standard deviation of one coordinate within a class, from the first stage."""
    adapter: Adapter | None

    def embed(self, x: Tensor) -> Tensor:
        return x if self.adapter is None else self.adapter(x)

    def cosines(self, embedded: Tensor) -> Tensor:
        return embedded @ unit(self.heads).T

    def tensors(self) -> dict[str, Tensor]:
        adapter = {} if self.adapter is None else self.adapter.state_dict(prefix="adapter.")
        return {"heads": self.heads, "prototypes": self.prototypes, "radius": self.radius} | adapter

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        adapter = Adapter.from_tensors(tensors)
        return cls(tensors["heads"], tensors["prototypes"], tensors["radius"], adapter)
