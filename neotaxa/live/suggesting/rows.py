"""The unlabelled rows whose label would teach the model most."""

from collections.abc import Sequence

from torch import Tensor

from neotaxa.live import judging
from neotaxa.live.record.schema import Recorded
from neotaxa.live.running import LiveModel
from neotaxa.live.suggesting.suggestion import Suggestion


def worth_labelling(
    model: LiveModel, rows: Sequence[Recorded], features: Tensor, most: int
) -> list[Suggestion]:
    said = judging.verdicts(model.engine, features, model.embedder.plain_views(features))
    return [
        Suggestion("label", row, "unsure", 1 - verdict.confidence)
        for row, verdict in zip(rows, said, strict=True)
    ]
