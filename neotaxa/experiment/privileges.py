"""What a run hands to its strategy beyond the rows, and how results own up to it."""

import warnings
from dataclasses import dataclass

import numpy as np

from neotaxa.data.dataset import Dataset
from neotaxa.experiment.raw_data import raw_inputs
from neotaxa.naming.lexicon import Lexicon
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.stream.driver import Driver
from neotaxa.stream.engine import Engine, core_of
from neotaxa.stream.strategy import Strategy


@dataclass(frozen=True, kw_only=True)
class Privileges:
    true_count: bool = False
    true_names: bool = False
    true_unknown_share: bool = False
    transductive: bool = False

    def present(self, engine: Engine, dataset: Dataset, stage: StageRows) -> None:
        """The one place where a scenario's rows reach the engine."""
        if stage.given == "names":
            engine.learn_names([dataset.names[class_] for class_ in stage.introduced])
            return
        if stage.given or "labels" in engine.strategy.requires:
            taught = stage.labelled(dataset)
            core_of(engine).learn(
                **taught | raw_inputs(engine, dataset, stage.rows[stage.rows >= 0])
            )
            return
        x, views = stage.inputs(dataset)
        given = {"x": x, "views": views} | raw_inputs(engine, dataset, stage.rows)
        share = np.isin(stage.truth(dataset), stage.introduced).mean()
        engine.discover(
            n_new=len(stage.introduced) if self.true_count else None,
            names=[dataset.names[c] for c in stage.introduced] if self.true_names else None,
            unknown_share=share if self.true_unknown_share else None,
            items=dataset.items_of(stage.rows),
            **given,
        )

    def reveal_names(self, engine: Engine, dataset: Dataset, stage: StageRows) -> None:
        """Hand over the data's vector for each name that the strategy is about to be told."""
        encoder, vectors = core_of(engine).driver.lexicon.encoder, dataset.name_features
        is_told = stage.given or self.true_names or "labels" in engine.strategy.requires
        if encoder and vectors is not None and is_told:
            encoder.known |= {dataset.names[c]: vectors[c] for c in stage.introduced}

    def listed(self, driver: Driver) -> list[str]:
        """What the strategy gets that a real user would not have."""
        strategy, joint = driver.strategy, driver.predicts_jointly
        if self.transductive and not joint:
            warnings.warn(
                f"{driver.name} predicts each row alone: --transductive does nothing", stacklevel=3
            )
        labels = "labels" in strategy.requires
        granted = {
            "labels": labels,
            "true_count": not labels and (self.true_count or self.true_names),
            "true_names": not labels and self.true_names,
            "true_unknown_share": not labels and self.true_unknown_share,
            "labelled_rows": "labelled_rows" in strategy.requires,
            "transductive": self.transductive and joint,
        }
        return [name for name, given in granted.items() if given]

    def anchors(self, strategy: Strategy, lexicon: Lexicon) -> str | None:
        """Where a strategy that works from names gets those of new classes."""
        if not strategy.uses_names or "labels" in strategy.requires:
            return None
        if self.true_names:
            return "true names"
        return "vocabulary" if lexicon.vocabulary else "visual (an adaptation)"
