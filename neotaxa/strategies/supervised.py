"""The ceiling: what the classifier does when every stage comes with its labels."""

from neotaxa.strategies.frozen import Frozen


class Supervised(Frozen):
    """The ceiling: a run gives it the labels of every stage; predicts the nearest prototype."""

    requires = frozenset({"labels"})
