"""What the engine remembers of each class."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from neotaxa.ops.groups import hardness, unit


@dataclass(frozen=True, eq=False)
class PrototypeMemory:
    """Statistics of K classes over unit rows in the encoder's d dimensions.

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
