"""What the engine remembers of each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from neotaxa.ops.groups import group_sizes, group_sums, hardness, unit

_PER_CLASS = ("means", "directions", "counts", "support", "deviation")


@dataclass(frozen=True, eq=False)
class PrototypeMemory:
    """Statistics of K classes over unit rows in the frozen encoder's d dimensions.

    Everything is indexed by position, which is order of birth. A memory never changes: each
    tensor property returns a copy, so read it once outside a loop.
    """

    ids: tuple[int, ...]
    names: tuple[str, ...]
    born: tuple[int, ...]
    _tensors: Mapping[str, Tensor] = field(repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def width(self) -> int:
        """The number of dimensions, d."""
        return self._tensors["means"].shape[1]

    @property
    def prototypes(self) -> Tensor:
        """(K, d) unit rows: along each class's mean, unless its proposal gave a direction."""
        return unit(self._tensors["directions"])

    @property
    def means(self) -> Tensor:
        """(K, d) class means. The wider a class, the shorter its mean."""
        return self._tensors["means"].clone()

    @property
    def counts(self) -> Tensor:
        """(K,) rows assigned to each class so far."""
        return self._tensors["counts"].clone()

    @property
    def support(self) -> Tensor:
        """(K,) total weight of the rows behind each class's mean and spread."""
        return self._tensors["support"].clone()

    @property
    def spread(self) -> Tensor:
        """(K,) mean squared distance from a class's rows to their mean."""
        return self._tensors["deviation"] / self._tensors["support"].clamp(min=1e-12)

    @property
    def hardness(self) -> Tensor:
        """(K,) mean cosine from each prototype to the others."""
        return hardness(self.prototypes)

    @property
    def scatter(self) -> Tensor:
        """(d, d) covariance of rows about their own class's mean, pooled over the classes."""
        return self._tensors["scatter"] / self._tensors["support"].sum().clamp(min=1e-12)

    # The rest is the engine's.

    @classmethod
    def _empty(cls, width: int, device: torch.device) -> Self:
        nothing = torch.zeros(0, dtype=torch.float32, device=device)
        tensors = {
            "means": nothing.new_zeros(0, width),
            "directions": nothing.new_zeros(0, width),
            "counts": nothing.long(),
            "support": nothing.clone(),
            "deviation": nothing.clone(),
            "scatter": nothing.new_zeros(width, width),
        }
        return cls((), (), (), tensors)

    def _with_classes(self, ids: Sequence[int], names: Sequence[str], stage: int) -> Self:
        """With more classes, which have no rows yet."""
        tensors = dict(self._tensors)
        for key in _PER_CLASS:
            old = tensors[key]
            tensors[key] = torch.cat([old, old.new_zeros(len(ids), *old.shape[1:])])
        born = self.born + (stage,) * len(ids)
        return type(self)((*self.ids, *ids), (*self.names, *names), born, tensors)

    def _with_rows(self, rows: Tensor, positions: Tensor, weights: Tensor) -> Self:
        """With `rows` counted and, as far as their weights say, pooled into the statistics."""
        old, classes = self._tensors, len(self)
        added = group_sums(weights, positions, classes)
        support = old["support"] + added
        arrived = group_sums(rows * weights[:, None], positions, classes)
        arrived /= added.clamp(min=1e-12)[:, None]
        pull = added / support.clamp(min=1e-12)
        gap = arrived - old["means"]

        # Pooled scatter = that of each part about its own mean + that between the two means.
        within = arrived[positions].sub_(rows).mul_(weights.sqrt()[:, None])
        between = gap * (old["support"] * pull).sqrt()[:, None]
        deviation = group_sums(within.norm(dim=1).square(), positions, classes)
        tensors = {
            "means": old["means"] + pull[:, None] * gap,
            "directions": old["directions"].lerp(arrived, pull[:, None]),
            "counts": old["counts"] + group_sizes(positions, classes),
            "support": support,
            "deviation": old["deviation"] + deviation + between.square().sum(1),
            "scatter": old["scatter"] + within.T @ within + between.T @ between,
        }
        return replace(self, _tensors=tensors)

    def _with_directions(self, prototypes: Tensor) -> Self:
        """With the prototypes of the youngest classes turned to point along `prototypes`."""
        directions = self._tensors["directions"].clone()
        youngest = directions[len(self) - len(prototypes) :]
        length = youngest.norm(dim=1, keepdim=True)
        youngest.copy_(unit(prototypes) * length.where(length > 0, 1))
        return replace(self, _tensors={**self._tensors, "directions": directions})

    def _with_names(self, names: Mapping[int, str]) -> Self:
        """With the classes whose ids are in `names` renamed."""
        pairs = zip(self.ids, self.names, strict=True)
        return replace(self, names=tuple(names.get(id_, name) for id_, name in pairs))

    def _records(self) -> list[dict[str, Any]]:
        """One plain record per class."""
        columns = zip(self.ids, self.names, self.counts.tolist(), self.born, strict=True)
        return [dict(zip(("id", "name", "count", "born"), row, strict=True)) for row in columns]

    @classmethod
    def _from_records(
        cls, records: Sequence[Mapping[str, Any]], tensors: Mapping[str, Tensor]
    ) -> Self:
        ids, names, born = (tuple(r[key] for r in records) for key in ("id", "name", "born"))
        return cls(ids, names, born, tensors)
