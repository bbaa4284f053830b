"""The one test: from a candidate's measures to the chances that it is a new class of its own.

A network with one hidden layer, which `benchmarks.sieve_fit` fits on simulated streams.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from neotaxa.discovery.sieve.evidence import Measures


class Chances(NamedTuple):
    """(K,) each."""

    own: Tensor
    """That more rows are right with the candidate than without, weighted by how many."""
    new: Tensor
    """That this holds, and most of its rows are of classes that have no id yet."""


@dataclass(frozen=True, eq=False)
class Chance:
    """Of M measures and H hidden units."""

    names: tuple[str, ...]
    ranges: Tensor
    """(M, 2) each measure is held to the range that it was fitted on."""
    weights: Tensor
    """(M, H)"""
    biases: Tensor
    outputs: Tensor
    """(H, 2)"""
    offsets: Tensor

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> Self:
        def tensor(numbers: Any) -> Tensor:
            return torch.tensor(numbers, dtype=torch.float32, device="cpu")

        measures = values["measures"]
        return cls(
            tuple(measures),
            tensor([each["range"] for each in measures.values()]),
            tensor([each["weights"] for each in measures.values()]),
            tensor(values["biases"]),
            tensor(values["outputs"]),
            tensor(values["offsets"]),
        )

    def __call__(self, measures: Measures) -> Chances:
        x = torch.stack([measures[name] for name in self.names], dim=1)
        hidden = x.clamp(*self.ranges.to(x).T) @ self.weights.to(x) + self.biases.to(x)
        return Chances(*torch.sigmoid(hidden.tanh() @ self.outputs.to(x) + self.offsets.to(x)).T)


@cache
def fitted_chance() -> Chance:
    return Chance.from_plain(json.loads(files(__package__).joinpath("chance.json").read_bytes()))
