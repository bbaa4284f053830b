"""The options that all runs of a sweep share."""

import hashlib
from dataclasses import dataclass
from typing import Any

from pydantic import NonNegativeInt

from neotaxa.experiment.privileges import Privileges
from neotaxa.scenarios.scenario import Plan
from neotaxa.stream.options import FalseClassRate, Granularity, Options


def engine_options(options: "RunOptions | Options") -> dict[str, Any]:
    """Those options of the engine that a run may set."""
    return {
        key: getattr(options, key) for key in ("false_class_rate", "granularity", "train_blocks")
    }


@dataclass(frozen=True, kw_only=True)
class RunOptions(Privileges):
    class_order: str = "seeded"
    eval: str = "test"
    vocabulary: tuple[str, ...] = ()
    spectral: bool = False
    false_class_rate: FalseClassRate = Options.false_class_rate
    granularity: Granularity = Options.granularity
    train_blocks: NonNegativeInt = 0

    def inputs(self, plan: Plan) -> dict[str, Any]:
        """What a saved folder knows its stages and words by."""
        words = hashlib.sha256(ascii(self.vocabulary).encode()).hexdigest()
        return {
            "stages": plan.recipe(),
            "order": self.class_order,
            "data_sha256": plan.dataset.fingerprint(),
            "vocabulary_sha256": words if self.vocabulary else None,
            "template": plan.dataset.template,
        }
