"""The layer that a strategy trains in place of the frozen encoder, and a linear head on it."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from neotaxa.classifiers.linear import fit_linear, linear_scores
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.replay import completed
from neotaxa.memory.stage import Stage
from neotaxa.ops.groups import unit
from neotaxa.stream.strategy import Strategy


class Adapter(nn.Module):
    """Stands in for the backbone's last block: a residual MLP that starts as the identity."""

    def __init__(self, width: int, hidden: int, device: torch.device) -> None:
        super().__init__()
        self.down = nn.Linear(width, hidden, device=device, dtype=torch.float32)
        self.up = nn.Linear(hidden, width, device=device, dtype=torch.float32)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor) -> Tensor:
        return unit(self.residual(x))

    def residual(self, x: Tensor) -> Tensor:
        """The output before it is made unit."""
        change: Tensor = self.up(nn.functional.gelu(self.down(x)))
        return x + change

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        """From the entries that start with "adapter.", if there are any."""
        weights = {k.removeprefix("adapter."): v for k, v in tensors.items() if "adapter." in k}
        if not weights:
            return None
        hidden, width = weights["down.weight"].shape
        adapter = cls(width, hidden, torch.device("meta"))
        adapter.load_state_dict(weights, assign=True)
        return adapter


class LinearHead(Strategy):
    """Its settings need `replay`, the rows drawn for each old class."""

    scores_rows_alone = True

    _head: Tensor | None = None

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        # The adapter trains on unlabelled rows, so a labelled stage only refits the head.
        given = stage.features, labels
        rows, classes = completed(given, memory, self.settings.replay, stage.generator)
        self._head = fit_linear(self.embed(rows), classes, len(memory))

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._head is not None
        return linear_scores(self.embed(x), self._head)
