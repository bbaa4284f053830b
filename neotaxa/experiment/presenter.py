"""What a run hands to its engine: rows, names, and the privileges that results own up to."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.encoders.embedder import Embedder
from neotaxa.encoders.lookup import is_clip
from neotaxa.encoders.options import EncoderOptions
from neotaxa.encoders.templates import TEMPLATES
from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.experiment.options import RunOptions
from neotaxa.naming.lexicon import Lexicon
from neotaxa.scenarios.scenario import Plan
from neotaxa.scenarios.stage_rows import Rows, StageRows
from neotaxa.storage.encoder_version import Version
from neotaxa.stream.components import Components
from neotaxa.stream.engine import Engine
from neotaxa.stream.strategy import STRATEGIES, Strategy


@dataclass(frozen=True)
class Presenter:
    options: RunOptions

    def present(self, engine: Engine, dataset: Dataset, stage: StageRows) -> None:
        """The one place where a scenario's rows reach the engine."""
        if stage.given == "names":
            engine.learn_names([dataset.names[class_] for class_ in stage.introduced])
            return
        if stage.given or "labels" in engine.strategy.requires:
            taught = stage.labelled(dataset)
            given = taught | raw_inputs(engine, dataset, stage.rows[stage.rows >= 0])
            engine.learn(**given, warn_of_case=False)
            return
        x, views = stage.inputs(dataset)
        given = {"x": x, "views": views} | raw_inputs(engine, dataset, stage.rows)
        share = np.isin(stage.truth(dataset), stage.introduced).mean()
        engine.discover(
            n_new=len(stage.introduced) if self.options.true_count else None,
            names=[dataset.names[c] for c in stage.introduced] if self.options.true_names else None,
            unknown_share=share if self.options.true_unknown_share else None,
            items=dataset.items_of(stage.rows),
            **given,
        )

    def reveal_names(self, engine: Engine, dataset: Dataset, stage: StageRows) -> None:
        """Hand over the data's vector for each name that the strategy is about to be told."""
        encoder, vectors = engine.lexicon.encoder, dataset.name_features
        is_told = stage.given or self.options.true_names or "labels" in engine.strategy.requires
        if encoder and vectors is not None and is_told:
            encoder.known |= {dataset.names[c]: vectors[c] for c in stage.introduced}

    def privileges(self, parts: Components) -> list[str]:
        """What the strategy gets that a real user would not have."""
        strategy, joint = parts.strategy, parts.predicts_jointly
        if self.options.transductive and not joint:
            warnings.warn(
                f"{parts.name} predicts each row alone: --transductive does nothing", stacklevel=3
            )
        labels = "labels" in strategy.requires
        granted = {
            "labels": labels,
            "true_count": not labels and (self.options.true_count or self.options.true_names),
            "true_names": not labels and self.options.true_names,
            "true_unknown_share": not labels and self.options.true_unknown_share,
            "labelled_rows": "labelled_rows" in strategy.requires,
            "transductive": self.options.transductive and joint,
        }
        return [name for name, given in granted.items() if given]

    def anchors(self, strategy: Strategy, lexicon: Lexicon) -> str | None:
        """Where a strategy that works from names gets those of new classes."""
        if not strategy.uses_names or "labels" in strategy.requires:
            return None
        if self.options.true_names:
            return "true names"
        return "vocabulary" if lexicon.vocabulary else "visual (an adaptation)"


def refuse_untrainable(plan: Plan, n_blocks: int) -> None:
    if not n_blocks:
        return
    if plan.dataset.contents is None:
        raise InputError(
            "--train-blocks needs the texts or images, and the data holds embeddings; pass the "
            "table or the folder itself"
        )
    if getattr(plan.spec, "outlier_share", 0):
        raise InputError(
            "outliers are made from embeddings, so --train-blocks takes no outlier_share"
        )
    if plan.dataset.network:
        plan.dataset.network.check_blocks(n_blocks)


def engine_for(plan: Plan, options: RunOptions, n_blocks: int | None, **arguments: Any) -> Engine:
    """n_blocks: None trains a Backbone's trained part, if the strategy can, and nothing else."""
    arguments |= options.for_the_engine | {"recent_rows": plan.spec.recent_rows}
    arguments |= {} if n_blocks is None else {"train_blocks": n_blocks}
    arguments["encoder"] = plan.dataset.network
    use_encoder_of(plan, engine := Engine(**arguments))
    return engine


def use_encoder_of(plan: Plan, engine: Engine) -> None:
    """An engine that trains gets the dataset's texts or images. Any other gets its embeddings."""
    dataset, n_blocks = plan.dataset, engine.options.train_blocks
    refuse_untrainable(plan, n_blocks)
    if not (n_blocks and dataset.contents):
        engine.embedder = None
    elif not dataset.network:
        size, is_cached = dataset.contents.size, dataset.contents.is_cached
        options = EncoderOptions(
            encoder=dataset.encoder, size=size, cache=is_cached, device=str(engine.device)
        )
        version = engine.embedder.version if engine.embedder else Version()
        engine.embedder = Embedder(
            options, dataset.contents.kind, n_blocks, version, wording=dataset.contents.wording
        )


def raw_inputs(engine: Engine, dataset: Dataset, rows: Rows) -> dict[str, Any]:
    """The arguments that replace these rows' embeddings, if the engine trains."""
    if not engine.trains:
        return {}
    assert dataset.contents is not None
    return {"x": dataset.contents.of(rows).source(), "views": None}


def lexicon_for(
    strategy: Strategy,
    dataset: Dataset,
    words: tuple[str, ...],
    true_names: bool,
    device: torch.device,
    names_given: bool = False,
) -> Lexicon:
    """The dataset's text tower, if it has one. Refuses a run that lacks an input it needs."""
    name, requires = STRATEGIES.display_name(strategy), strategy.requires
    if "views" in requires and dataset.views is None:
        raise InputError(f"{name} needs augmented views; embed the data with --views")
    if "names" in requires and "labels" not in requires and not (words or true_names):
        raise InputError(f"{name} needs names for new classes: --vocabulary or --true-names")

    vectors = dataset.name_features
    needs = {
        name: "text_encoder" in requires,
        "--vocabulary": bool(words),
        "--true-names": true_names and vectors is None,
        "a start from class names": names_given and vectors is None,
    }
    needy = next((who for who, needs_it in needs.items() if needs_it), None)
    if needy and not dataset.encoder:
        raise InputError(f"{needy} needs a text tower, and the data names none: pass --encoder")
    if not (needy or dataset.template) and vectors is None:
        return Lexicon()

    if (strategy.uses_names or names_given) and all(name.isdecimal() for name in dataset.names):
        warnings.warn(
            f"{name} reads class names, and these are numbers; see --class-names", stacklevel=3
        )
    template = dataset.template
    if dataset.encoder and not template:
        template = TEMPLATES["images" if is_clip(dataset.encoder) else "texts"]
    encoder = TextEncoder(dataset.encoder, template, device)
    encoder.width = dataset.features.shape[1]
    if needy:
        encoder(words or ["thing"])  # Any failure of the model shows now, before stage 0.
    return Lexicon(words, encoder)
