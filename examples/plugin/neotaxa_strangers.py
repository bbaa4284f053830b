"""A strategy as a package. After `pip install examples/plugin`, it is called `strangers`."""

from neotaxa import Proposal, PrototypeMemory, Stage, Strategy, kmeans


class Strangers(Strategy):
    """Clusters the rows that fit the old classes worst, as many as the engine takes to be new."""

    requires = frozenset({"n_new", "unknown_share"})

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        fit, assignments = self.scores(stage.features, memory).max(1)
        if stage.n_new and stage.unknown_share is not None:
            count = max(round(stage.unknown_share * len(fit)), stage.n_new)
            far = fit.argsort()[:count]
            _, clusters = kmeans(stage.features[far], stage.n_new, stage.generator)
            assignments[far] = len(memory) + clusters
        return Proposal(assignments)
