"""A run that trains the encoder gets the dataset's texts or images, and not its embeddings."""

from typing import Any

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.scenario import Plan
from neotaxa.scenarios.stage_rows import Rows
from neotaxa.stream.engine import Engine, core_of


def refuse_untrainable(plan: Plan) -> None:
    if plan.dataset.contents is None:
        raise InputError(
            "--train-blocks needs the texts or images, and the data holds embeddings; pass the "
            "table or the folder itself"
        )
    if getattr(plan.spec, "outlier_share", 0):
        raise InputError(
            "outliers are made from embeddings, so --train-blocks takes no outlier_share"
        )


def use_encoder_of(plan: Plan, engine: Engine) -> None:
    if core_of(engine).options.train_blocks:
        refuse_untrainable(plan)
        dataset = plan.dataset
        assert dataset.contents is not None
        core_of(engine).use_encoder(
            dataset.encoder, dataset.contents.size, dataset.contents.is_cached
        )


def raw_inputs(engine: Engine, dataset: Dataset, rows: Rows) -> dict[str, Any]:
    """The arguments that replace these rows' embeddings, if the engine trains."""
    if not core_of(engine).driver.trains:
        return {}
    assert dataset.contents is not None
    return {"x": dataset.contents.of(rows).source(), "views": None}
