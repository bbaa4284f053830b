"""A dataset and the recipe that cuts it into stages. `Scenario` is its public face."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.errors import unknown
from neotaxa.base.numbers import whole_number
from neotaxa.base.settings import as_json
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.flaws import with_flaws
from neotaxa.scenarios.in_order import stream_stages
from neotaxa.scenarios.spec import AnySpec, Arrivals, Spec, StreamSpec, UnlabelledSpec, WeeksSpec
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.scenarios.staging import arrival_order, cut_stages, domain_mixes, fixed_stages
from neotaxa.scenarios.unlabelled import unlabelled_stages
from neotaxa.scenarios.weeks import week_stages


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    spec: AnySpec
    dataset: Dataset
    fixed: NDArray[np.int64] | None = None
    """Each training row's stage, where the data comes cut into stages."""

    def __post_init__(self) -> None:
        if isinstance(self.spec, Arrivals):
            arrival_order(self.spec, self.dataset, seed=0)
        if isinstance(self.spec, Spec):
            domain_mixes(self.spec, self.dataset)
        if isinstance(self.spec, StreamSpec):
            self.stages()

    def stages(
        self, seed: int = 0, class_order: str = "seeded", eval: str = "test"
    ) -> list[StageRows]:
        seed = whole_number(seed, "seed")
        if class_order not in ("seeded", "published"):
            raise unknown("class order", class_order, ["seeded", "published"])
        if eval not in ("test", "validation"):
            raise unknown("eval split", eval, ["test", "validation"])
        stages = self._cut(seed, 0 if class_order == "published" else seed, eval == "validation")
        return with_flaws(stages, self.spec, self.dataset, seed)

    def recipe(self) -> dict[str, Any]:
        """As plain values, all that decides the stages beside the seed and the data's hash."""
        values = as_json(self.spec)
        if self.fixed is not None:
            values["sizes"] = np.bincount(self.fixed + 1)[1:].tolist()
        if self.spec.needs_dates and self.dataset.dates is not None:
            values["dates_sha256"] = hashlib.sha256(self.dataset.dates.tobytes()).hexdigest()
        return values

    def _cut(self, seed: int, order_seed: int, validation: bool) -> list[StageRows]:
        spec, dataset = self.spec, self.dataset
        if self.fixed is not None:
            return fixed_stages(dataset, self.fixed, seed, validation)
        if isinstance(spec, StreamSpec):
            return stream_stages(spec, dataset, validation)
        if isinstance(spec, UnlabelledSpec):
            return unlabelled_stages(spec, dataset, seed, validation)
        order = arrival_order(spec, dataset, order_seed)
        if isinstance(spec, WeeksSpec):
            return week_stages(spec, dataset, order, seed, validation)
        return cut_stages(spec, dataset, order, seed, validation)
