"""A strategy that trains an nn.Module. Two state_dict methods make it survive --resume.

neotaxa run digits --strategy examples/trained_module.py:Adapted --true-count --out runs/adapted
"""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from neotaxa import Proposal, Scenario, Strategy, kmeans, run, train


class Adapted(Strategy):
    """K-means behind a linear adapter that every stage trains a little further."""

    requires = frozenset({"n_new"})
    adapter = None

    def learn(self, stage, labels, memory):
        if self.adapter is None:
            self.adapter = nn.Linear(memory.width, memory.width, device=labels.device)
            nn.init.eye_(self.adapter.weight)
        self._fit(stage, labels, memory.prototypes)

    def discover(self, stage, memory):
        with torch.no_grad():
            rows, old = self.embed(stage.features), self.embed(memory.prototypes)
        new, assignments = kmeans(rows, stage.n_new, stage.generator, fixed=old)

        # The engine's memory is in the encoder's space, so each centre is given as its nearest row.
        prototypes = stage.features[(new @ rows.T).argmax(1)]
        self._fit(stage, assignments, torch.cat([memory.prototypes, prototypes]))
        return Proposal(assignments, prototypes)

    def _fit(self, stage, targets, prototypes):
        def losses(rows, epoch):
            cosines = self.embed(stage.features[rows]) @ self.embed(prototypes).T
            return {"cross_entropy": cross_entropy(cosines / 0.1, targets[rows])}

        train(stage, self.adapter.parameters(), losses, epochs=10, lr=0.01)

    def embed(self, x):
        return normalize(self.adapter(x), dim=1)

    def scores(self, x, memory, views=None):
        return self.embed(x) @ self.embed(memory.prototypes).T

    def state_dict(self):
        return {} if self.adapter is None else self.adapter.state_dict()

    def load_state_dict(self, state):
        self.adapter = None
        if state:
            self.adapter = nn.Linear(*state["weight"].shape, device=state["weight"].device)
            self.adapter.load_state_dict(state)


if __name__ == "__main__":
    print(run(Scenario.load("digits"), Adapted(), true_count=True))
