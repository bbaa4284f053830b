"""What a run hands to its strategy beyond the rows, and how results own up to it."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.data.encoders import is_clip
from neotaxa.data.prompts import TEMPLATES
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.stream import registry
from neotaxa.stream.engine import Engine
from neotaxa.stream.lexicon import Lexicon
from neotaxa.stream.strategy import Strategy
from neotaxa.stream.text_encoder import TextEncoder


@dataclass(frozen=True, kw_only=True)
class Privileges:
    true_count: bool = False
    true_names: bool = False
    true_unknown_share: bool = False
    transductive: bool = False

    def present(self, engine: Engine, dataset: Dataset, stage: StageRows) -> None:
        """The one place where a scenario's rows reach the engine."""
        if stage.index == 0 or "labels" in engine.strategy.requires:
            engine.learn(**stage.labelled(dataset))
            return
        x, views = stage.inputs(dataset)
        share = np.isin(stage.truth(dataset), stage.introduced).mean()
        engine.discover(
            x,
            len(stage.introduced) if self.true_count else None,
            names=[dataset.names[c] for c in stage.introduced] if self.true_names else None,
            unknown_share=share if self.true_unknown_share else None,
            items=dataset.items_of(stage.rows),
            views=views,
        )

    def reveal_names(self, engine: Engine, dataset: Dataset, stage: StageRows) -> None:
        """Hand over the data's vector for each name that the strategy is about to be told."""
        encoder, vectors = engine._driver.lexicon.encoder, dataset.name_features
        is_told = stage.index == 0 or self.true_names or "labels" in engine.strategy.requires
        if encoder and vectors is not None and is_told:
            encoder._known |= {dataset.names[c]: vectors[c] for c in stage.introduced}

    def listed(self, strategy: Strategy) -> list[str]:
        """What the strategy gets that a real user would not have."""
        joint = type(strategy).predict_jointly is not Strategy.predict_jointly
        if self.transductive and not joint:
            name = registry.display_name(strategy)
            warnings.warn(
                f"{name} predicts each row alone: --transductive does nothing", stacklevel=3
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

    def lexicon(
        self,
        strategy: Strategy,
        dataset: Dataset,
        words: tuple[str, ...],
        device: torch.device,
    ) -> Lexicon:
        """The dataset's text tower, if it has one. Refuses a run that lacks an input it needs."""
        name, requires = registry.display_name(strategy), strategy.requires
        if "views" in requires and dataset.views is None:
            raise InputError(f"{name} needs augmented views; embed the data with --views")
        if "names" in requires and "labels" not in requires and not (words or self.true_names):
            raise InputError(f"{name} needs names for new classes: --vocabulary or --true-names")

        vectors = dataset.name_features
        needs = {
            name: "text_encoder" in requires,
            "--vocabulary": bool(words),
            "--true-names": self.true_names and vectors is None,
        }
        needy = next((who for who, needs_it in needs.items() if needs_it), None)
        if needy and not dataset.encoder:
            raise InputError(f"{needy} needs a text tower, and the data names none: pass --encoder")
        if not (needy or dataset.template) and vectors is None:
            return Lexicon()

        if strategy.uses_names and all(name.isdecimal() for name in dataset.names):
            warnings.warn(
                f"{name} reads class names, and these are numbers; see --class-names", stacklevel=3
            )
        template = dataset.template
        if dataset.encoder and not template:
            template = TEMPLATES["images" if is_clip(dataset.encoder) else "texts"]
        encoder = TextEncoder(dataset.encoder, template, device)
        encoder._width = dataset.features.shape[1]
        if needy:
            encoder(words or ["thing"])  # Any failure of the model shows now, before stage 0.
        return Lexicon(words, encoder)
