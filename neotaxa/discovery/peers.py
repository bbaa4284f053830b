"""The discoverers that a user would otherwise write: cluster the stage, then match the clusters."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.base.settings import setting
from neotaxa.discovery.discoverer import Discoverer, Groups
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.groups import means_and_sizes, sample
from neotaxa.ops.matching import best_match

_CUT_WITHOUT_LABELS = 0.3
_CUTS = np.arange(0.05, 0.99, 0.025)
_MOST_LABELLED_ROWS = 3000
_MOST_ROWS = 10_000
"""A larger stage is clustered on a sample, since all pairs are held."""
_DENSITY_NEIGHBOURS = 5


@dataclass(frozen=True)
class PeerSettings:
    cut: Annotated[float, Field(gt=-1, lt=1)] | None = setting(
        None, "The mean cosine at which two groups are one. Default: fitted on the labels."
    )


class _Peer(Discoverer):
    """A cluster joins the class with which its mean cosine passes the cut, or else is new."""

    Settings = PeerSettings
    settings: PeerSettings
    _fit: Tensor | None = None
    """The cut that best recovers the labels, and the number of rows behind it."""

    @property
    def cut(self) -> float:
        if self.settings.cut is not None:
            return self.settings.cut
        return _CUT_WITHOUT_LABELS if self._fit is None else float(self._fit[0])

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        drawn = sample(len(labels), _MOST_LABELLED_ROWS, stage.generator)
        truth = labels[drawn].cpu().numpy()
        if len(set(truth)) < 2 or (self._fit is not None and len(drawn) < self._fit[1]):
            return
        tree = _average_linkage(_distances(stage.features[drawn]))
        right = np.array([_matched(fcluster(tree, 1 - cut, "distance"), truth) for cut in _CUTS])
        self._fit = stage.features.new_tensor([np.median(_CUTS[right == right.max()]), len(drawn)])

    def propose(self, stage: Stage, memory: PrototypeMemory) -> Groups:
        assert stage.unfamiliar is not None
        assert stage.min_class_rows is not None
        rows, n_old = stage.features, len(memory)
        drawn = sample(len(rows), _MOST_ROWS, stage.generator)
        found = np.zeros(1, np.int64)
        if len(drawn) > 1:
            found = self._clusters(_distances(rows[drawn]), stage.min_class_rows)
        sampled, k = torch.as_tensor(found).to(drawn), int(found.max()) + 1
        means, _ = means_and_sizes(rows[drawn], sampled, k)
        clusters = _best_above(rows @ means.T, self.cut).index_copy_(0, drawn, sampled)

        means, sizes = means_and_sizes(rows, clusters, k)
        joined = _best_above(means @ memory.means.T, self.cut)
        new = (n_old + torch.arange(k, device=rows.device)).where(sizes >= stage.min_class_rows, -1)
        assignments = pad(joined.where(joined >= 0, new), (0, 1), value=-1)[clusters]
        # A row left over waits only if it is unfamiliar, which is what `reject_rate` promises.
        nearest = _best_above(rows @ memory.prototypes.T, -2)
        return Groups(nearest.where((assignments < 0) & ~stage.unfamiliar, assignments))

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._fit is None else {"fit": self._fit}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._fit = state.get("fit")

    @abstractmethod
    def _clusters(self, distances: NDArray[Any], least_rows: int) -> NDArray[Any]:
        """(N,) clusters from 0 on, or -1. distances: (N, N), of at least two rows."""


class Linkage(_Peer):
    """SciPy's average linkage, cut at the cosine that best recovers the labels."""

    resumable = True

    def _clusters(self, distances: NDArray[Any], least_rows: int) -> NDArray[Any]:
        return np.asarray(fcluster(_average_linkage(distances), 1 - self.cut, "distance") - 1)


class HDBSCAN(_Peer):
    """scikit-learn's HDBSCAN on cosine distances."""

    resumable = True

    def _clusters(self, distances: NDArray[Any], least_rows: int) -> NDArray[Any]:
        from sklearn import cluster

        neighbours = min(_DENSITY_NEIGHBOURS, len(distances))
        model = cluster.HDBSCAN(least_rows, neighbours, metric="precomputed", copy=False)
        return np.asarray(model.fit_predict(distances.astype(np.float64)))


def _distances(rows: Tensor) -> NDArray[Any]:
    upper = (1 - rows @ rows.T).clamp_(min=0).triu_(1)
    return (upper + upper.T).cpu().numpy()


def _average_linkage(distances: NDArray[Any]) -> Any:
    return linkage(squareform(distances, checks=False), "average")


def _matched(clusters: NDArray[Any], truth: NDArray[Any]) -> int:
    """The rows that are right under the best one-to-one match."""
    match = best_match(clusters, truth)
    return sum(match.get(each) == class_ for each, class_ in zip(clusters, truth, strict=True))


def _best_above(similarity: Tensor, least: float) -> Tensor:
    """(N,) each row's best column if that passes `least`, or else -1."""
    return pad(similarity, (1, 0), value=least).argmax(1) - 1
