"""Where the prompts of new classes start: at told names, at names voted for, or at clusters."""

import torch
from torch import Tensor

from neotaxa.base.errors import InputError
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.ops.clustering import kmeans
from neotaxa.ops.groups import group_sizes
from neotaxa.ops.matching import best_pairs
from neotaxa.ops.neighbours import nearest


def new_anchors(stage: Stage, memory: PrototypeMemory) -> tuple[Tensor, tuple[str, ...] | None]:
    """(n_new, d) unit rows, and their names if they have any."""
    assert stage.n_new is not None
    rows, encoder, words = stage.features, stage.text_encoder, stage.vocabulary
    if encoder and stage.names is not None:
        return encoder(stage.names), stage.names
    centres, clusters = kmeans(
        rows, stage.n_new, stage.generator, fixed=memory.prototypes, restarts=10
    )
    if not (encoder and words and stage.n_new):
        return centres, None
    if len(words) < stage.n_new:
        raise InputError(
            f"the vocabulary has {len(words)} unused names for {stage.n_new} new classes"
        )

    # Each cluster elects a name. In one open vote, a large class would elect its synonyms too.
    candidates, is_new = encoder(words), clusters >= len(memory)
    ballots = (clusters[is_new] - len(memory)) * len(words)
    ballots += nearest(rows[is_new], candidates, 1)[1][:, 0]
    votes = group_sizes(ballots, stage.n_new * len(words)).view(stage.n_new, -1)
    elected = [word for _, word in best_pairs(votes + centres @ candidates.T / 2)]
    return candidates[torch.tensor(elected, device=rows.device)], tuple(words[i] for i in elected)
