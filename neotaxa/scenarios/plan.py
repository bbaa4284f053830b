"""A dataset and the recipe that cuts it into stages. `Scenario` is its public face."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import unknown
from neotaxa.base.numbers import whole_number
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.spec import Spec
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.scenarios.staging import arrival_order, cut_stages, domain_mixes, fixed_stages


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    spec: Spec
    dataset: Dataset
    fixed: NDArray[np.int64] | None = None
    """Each training row's stage, where the data comes cut into stages."""

    def __post_init__(self) -> None:
        arrival_order(self.spec, self.dataset, seed=0)
        domain_mixes(self.spec, self.dataset)

    def stages(
        self, seed: int = 0, class_order: str = "seeded", eval: str = "test"
    ) -> list[StageRows]:
        seed = whole_number(seed, "seed")
        if class_order not in ("seeded", "published"):
            raise unknown("class order", class_order, ["seeded", "published"])
        if eval not in ("test", "validation"):
            raise unknown("eval split", eval, ["test", "validation"])
        if self.fixed is not None:
            return fixed_stages(self.dataset, self.fixed, seed, eval == "validation")
        order = arrival_order(self.spec, self.dataset, 0 if class_order == "published" else seed)
        return cut_stages(self.spec, self.dataset, order, seed, eval == "validation")
