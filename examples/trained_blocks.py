"""A strategy that trains the encoder: rows are pulled to the centre of their class or cluster.

neotaxa run intents --data tickets.csv --train-blocks 2 --strategy examples/trained_blocks.py:Pull
"""

import torch
from torch.nn.functional import cross_entropy, normalize

from neotaxa import Proposal, Strategy, kmeans, train


class Pull(Strategy):
    """It has no state of its own. The engine saves the blocks, and moves the old classes along."""

    requires = frozenset({"blocks", "n_new"})

    def learn(self, stage, labels, memory):
        self.pull(stage, labels, memory.prototypes)

    def discover(self, stage, memory):
        old = memory.prototypes
        new, assignments = kmeans(stage.features, stage.n_new, stage.generator, fixed=old)
        self.pull(stage, assignments, torch.cat([old, new]))
        return Proposal(assignments)

    def pull(self, stage, targets, centres):
        def losses(rows, epoch):
            view = 1 + epoch % 2  # Two augmented views, each computed once. View 0 is the row.
            z = stage.blocks(stage.activations(rows, view))
            return {"pull": cross_entropy(z @ normalize(centres).T / 0.1, targets[rows])}

        train(stage, stage.blocks.parameters(), losses, epochs=2, lr=0.01, batch_size=64)
