"""K-means on each stage, with the old prototypes held in place."""

from dataclasses import dataclass

from pydantic import PositiveInt

from neotaxa.base.settings import setting
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.clustering import kmeans
from neotaxa.stream.strategy import Proposal, Strategy


@dataclass(frozen=True)
class KMeansSettings:
    restarts: PositiveInt = setting(10, "Seedings tried; the tightest solution is kept.")
    iterations: PositiveInt = setting(50, "Most iterations per seeding.")


class KMeans(Strategy):
    """Spherical k-means for the new classes, around the fixed old prototypes."""

    Settings = KMeansSettings
    settings: KMeansSettings
    resumable = True
    requires = frozenset({"n_new"})

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        assert stage.n_new is not None
        centres, assignments = kmeans(
            stage.features,
            stage.n_new,
            stage.generator,
            fixed=memory.prototypes,
            restarts=self.settings.restarts,
            iterations=self.settings.iterations,
        )
        return Proposal(assignments, prototypes=centres)
