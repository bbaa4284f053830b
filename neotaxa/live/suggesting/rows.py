"""The unlabelled rows whose label would teach the model most."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from neotaxa.live.record.schema import Recorded
from neotaxa.live.running import LiveModel
from neotaxa.live.suggesting.suggestion import Suggestion
from neotaxa.ops.neighbours import nearest_among

_NEIGHBOURS = 5
_COVERED = 10
"""The rows near one that was chosen, which are then worth half as much."""


def worth_labelling(
    model: LiveModel, rows: Sequence[Recorded], features: Tensor, most: int
) -> list[Suggestion]:
    """Rows between two classes, among others that are too, and not all in one place."""
    catalogue = model.catalogue()
    ids = [*catalogue.classes]
    odds = features.new_zeros(len(rows), len(ids) + 2)
    if ids:
        views = model.embedder.plain_views(features)
        odds[:, :-2] = torch.from_numpy(model.engine.predict_proba(features, views))
    (chances, best), noise = odds.topk(2), 1 - odds.sum(1) if ids else 0
    doubt = 1 - noise - chances[:, 0] + chances[:, 1]
    near = nearest_among(features, 1 + _COVERED)[1]
    worth = doubt + doubt[near[:, : 1 + _NEIGHBOURS]].mean(1)
    worth_left, neighbours = worth.cpu().numpy() + 1e-6, near.cpu().numpy()

    def reason(n: int) -> str:
        pairs = zip(best[n].tolist(), chances[n].tolist(), strict=True)
        rivals = [f"{catalogue.name(ids[c])} ({chance:.0%})" for c, chance in pairs if c < len(ids)]
        start = "no class took it" if rows[n].class_id < 0 else "the model is unsure"
        return f"{start}: it may be {' or '.join(rivals)}" if rivals else start

    def with_rival(n: int) -> Recorded:
        """Its runner-up is the likeliest other class of today."""
        own = catalogue.today(rows[n].class_id)
        others = (ids[c] for c in best[n].tolist() if c < len(ids) and ids[c] != own)
        return rows[n]._replace(runner_up=next(others, -1))

    found = []
    for _ in range(min(most, len(rows))):
        n = int(np.argmax(worth_left))
        found.append(Suggestion("label", with_rival(n), reason(n)))
        worth_left[neighbours[n]] /= 2
        worth_left[n] = -np.inf
    return found
