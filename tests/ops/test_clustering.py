import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from neotaxa.ops.clustering import kmeans, silhouette
from neotaxa.ops.groups import group_means, unit

from worlds import blobs, same_partition


def rows_of(classes, **options):
    x, labels = blobs(classes, **options)
    return unit(torch.tensor(x).float()), labels


def seeded():
    return torch.Generator().manual_seed(0)


def test_kmeans_is_as_tight_as_scikit_learns():
    rows, _ = rows_of(range(8), noise=0.25)
    centres, _ = kmeans(rows, 8, seeded(), restarts=10)
    theirs = unit(torch.tensor(KMeans(8, n_init=10, random_state=0).fit(rows).cluster_centers_))
    assert (rows @ centres.T).amax(1).mean() >= (rows @ theirs.float().T).amax(1).mean() - 1e-3


def test_fixed_centres_keep_their_rows_and_come_first():
    rows, labels = rows_of(range(5))
    centres, assignments = kmeans(rows, 2, seeded(), fixed=torch.eye(24)[:3])
    assert sorted(centres.argmax(1).tolist()) == [3, 4]
    assert assignments[labels < 3].tolist() == labels[labels < 3].tolist()
    assert same_partition(assignments.tolist(), labels)


def test_more_centres_than_distinct_rows_stay_unit_vectors():
    centres, _ = kmeans(torch.eye(4)[:1].repeat(6, 1), 3, seeded())
    assert centres.norm(dim=1).tolist() == pytest.approx([1, 1, 1])


def test_silhouette_agrees_with_scikit_learn():
    rows, labels = rows_of(range(4), noise=0.3)
    labels[0] = 5  # A cluster of one row, and none numbered 4.
    expected = silhouette_score(rows, labels, metric="cosine")
    assert float(silhouette(rows, torch.tensor(labels), 6)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("restarts", "n_fixed"), [(1, 0), (3, 0), (3, 2)])
def test_on_many_rows_each_centre_is_still_the_mean_of_its_rows(monkeypatch, restarts, n_fixed):
    monkeypatch.setattr("neotaxa.ops.clustering._LEAST_SAMPLE", 200)
    rows, _ = rows_of(range(6), rows=500, noise=0.3)
    options = {"fixed": torch.eye(24)[:n_fixed], "restarts": restarts, "iterations": 300}
    centres, assignments = kmeans(rows, 6 - n_fixed, seeded(), **options)
    torch.testing.assert_close(centres, unit(group_means(rows, assignments, 6))[n_fixed:])
    assert sorted(centres.argmax(1).tolist()) == [*range(n_fixed, 6)]


def test_on_many_rows_no_two_clusters_share_a_centre():
    generator = seeded()
    truth = unit(torch.randn(40, 128, generator=generator))
    rows = unit(truth.repeat(250, 1) + torch.randn(10_000, 128, generator=generator) / 8)
    for _ in range(3):
        centres, _ = kmeans(rows, 20, generator, fixed=truth[:20])
        assert (centres @ truth[20:].T).amax(0).min() > 0.95
