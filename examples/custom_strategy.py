"""A whole strategy: cluster the rows that are far from every class.

neotaxa run digits --strategy examples/custom_strategy.py:Outliers --true-count --set share=0.6
"""

from dataclasses import dataclass

from neotaxa import Proposal, Scenario, Strategy, kmeans, run, setting


class Outliers(Strategy):
    """Clusters the rows that fit the old classes worst."""

    requires = frozenset({"n_new"})

    @dataclass(frozen=True)
    class Settings:
        share: float = setting(0.5, "Share of a stage's rows taken to be new.")

    def discover(self, stage, memory):
        fit, assignments = self.scores(stage.features, memory).max(1)
        if stage.n_new:
            far = fit <= fit.quantile(self.settings.share)
            _, clusters = kmeans(stage.features[far], stage.n_new, stage.generator)
            assignments[far] = len(memory) + clusters
        return Proposal(assignments)


if __name__ == "__main__":
    print(run(Scenario.load("digits"), Outliers(share=0.6), true_count=True))
