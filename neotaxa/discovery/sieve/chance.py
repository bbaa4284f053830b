"""The one test: from a candidate's measures to its chances of being a new class.

Boosted decision trees, which `benchmarks.sieve_fit` fits on simulated streams.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from neotaxa.discovery.sieve.evidence import Measures

FITTED = Path(__file__).with_name("chance.safetensors")


class Chances(NamedTuple):
    """(K,) each."""

    own: Tensor
    """That the candidate is worth keeping apart from the components that would take its rows."""
    novel: Tensor
    """That most of its rows are of classes that have no id yet."""
    true: Tensor
    """That it would be a true class: the best candidate of one that has no id."""

    def raised(self, log_odds: Tensor | float) -> "Chances":
        return Chances(*((each.logit(1e-6) + log_odds).sigmoid() for each in self))


@dataclass(frozen=True, eq=False)
class Forest:
    """For each chance, T full trees with L leaves, whose values add up to its log-odds.

    Node n has the children 2n + 1 and, for a measure above its threshold, 2n + 2.
    """

    names: tuple[str, ...]
    asked: Tensor
    """(3, T, L - 1) each node's measure, as a place in `names`."""
    thresholds: Tensor
    leaves: Tensor
    """(3, T, L)"""

    @classmethod
    def read(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            tensors = (file.get_tensor(key) for key in ("asked", "thresholds", "leaves"))
            return cls(tuple(json.loads(file.metadata()["names"])), *tensors)

    def write(self, path: Path) -> None:
        tensors = {"asked": self.asked, "thresholds": self.thresholds, "leaves": self.leaves}
        save_file(tensors, path, {"names": json.dumps(self.names)})

    @cached_property
    def _trees(self) -> list[Tensor]:
        return [each.flatten(0, 1) for each in (self.asked.long(), self.thresholds, self.leaves)]

    def __call__(self, measures: Measures) -> Chances:
        x, inner = torch.stack([measures[name] for name in self.names]), self.asked.shape[2]
        asked, thresholds, leaves = (each.to(x.device) for each in self._trees)
        nodes = asked.new_zeros(len(asked), x.shape[1])
        for _ in range(inner.bit_length()):
            is_above = x.gather(0, asked.gather(1, nodes)) > thresholds.gather(1, nodes)
            nodes.mul_(2).add_(is_above).add_(1)
        values = leaves.gather(1, nodes - inner).unflatten(0, self.leaves.shape[:2])
        return Chances(*values.sum(1).sigmoid())


@cache
def fitted_forest() -> Forest:
    return Forest.read(FITTED)
