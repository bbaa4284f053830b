"""neotaxa compare digits --classifiers gaussian,examples/custom_classifier.py:Spherical"""

from dataclasses import dataclass

from neotaxa import Classifier, setting


class Spherical(Classifier):
    """A round Gaussian for each class, so that a broad class reaches further."""

    scores_rows_alone = True

    @dataclass(frozen=True)
    class Settings:
        floor: float = setting(0.1, "Added to each class's spread.")

    def scores(self, x, memory):
        means, spread = memory.means, memory.spread + self.settings.floor
        distances = 1 - 2 * x @ means.T + means.square().sum(1)
        return -distances / spread - spread.log()
