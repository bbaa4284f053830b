"""`linkage` and `hdbscan` on a stage that is too large to hold all pairs of."""

import pytest
from sklearn.metrics import adjusted_rand_score

from neotaxa import Engine

from worlds import blobs


@pytest.mark.parametrize("discoverer", ["linkage", "hdbscan"])
def test_rows_outside_the_sample_join_its_clusters(discoverer, monkeypatch):
    monkeypatch.setattr("neotaxa.discovery.peers._MOST_ROWS", 150)
    engine = Engine(discoverer=discoverer)
    engine.learn(*blobs(range(3), 60))
    x, labels = blobs(range(5), 200, seed=1)
    result = engine.discover(x)
    assert len(result.new_classes) == 2
    assert adjusted_rand_score(labels, result.assignments) > 0.95
