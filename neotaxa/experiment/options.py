"""The options that all runs of a sweep share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from neotaxa.base.settings import among, option, validated
from neotaxa.stream.options import MethodOptions


@dataclass(frozen=True, kw_only=True)
class RunOptions(MethodOptions):
    class_order: str = option(
        "seeded", "'published' keeps the order of seed 0.", "seeded|published"
    )
    eval: str = option("test", "The rows that are scored.", "test|validation")
    vocabulary: tuple[str, ...] = option(
        (), "Candidate names for new classes, one per line.", "FILE"
    )
    true_count: bool = option(False, "Privileged: tell each stage's number of new classes.")
    true_names: bool = option(False, "Privileged: tell their names, and so their number.")
    true_unknown_share: bool = option(False, "Privileged: tell their share of the rows.")
    transductive: bool = option(False, "Privileged: let the scored rows inform each other.")
    spectral: bool = option(False, "Measure whether the known classes help to find new ones.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From a caller's arguments, whose vocabulary may be a file."""
        from neotaxa.data.class_names import read_vocabulary

        chosen = {key: value for key, value in given.items() if value is not None}
        if "vocabulary" in chosen:
            chosen["vocabulary"] = read_vocabulary(chosen["vocabulary"])
        return validated(cls, chosen, "option")

    @property
    def for_the_engine(self) -> dict[str, Any]:
        """Without `train_blocks`, which may differ between the runs."""
        return {k: v for k, v in among(MethodOptions, vars(self)).items() if k != "train_blocks"}
