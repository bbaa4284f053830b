import numpy as np
import pytest
import torch

from neotaxa import Scenario, ValuesLogged, run
from neotaxa.metrics.accuracy import correct_when_matched
from neotaxa.strategies.nscl import clipped, spectral_terms

from worlds import blobs, trained, views_of

ALPHA, BETA = 0.7, 1.3


def test_the_five_terms_are_the_error_of_factorising_the_graph():
    random = np.random.default_rng(0)
    turns, f = random.dirichlet(np.ones(9), 7), random.normal(size=(9, 3))
    known, unlabelled = np.array([turns[:2].mean(0), turns[2:4].mean(0)]), turns[4:]
    adjacency = ALPHA * known.T @ known + BETA * unlabelled.T @ unlabelled / 3
    root, g = np.sqrt(adjacency.sum(1)), f @ f.T
    normalised, every, mean = adjacency / np.outer(root, root), known.sum(0), unlabelled.mean(0)
    terms = [
        -2 * ALPHA * np.trace(known @ g @ known.T),
        -2 * BETA * np.trace(unlabelled @ g @ unlabelled.T) / 3,
        ALPHA**2 * every @ g**2 @ every,
        2 * ALPHA * BETA * every @ g**2 @ mean,
        BETA**2 * mean @ g**2 @ mean,
    ]
    error = np.square(normalised - np.outer(root, root) * g).sum()
    assert error == pytest.approx(np.square(normalised).sum() + sum(terms))

    # A large batch of views drawn from the same graph estimates each term.
    def views(sources):
        draws = (turns[sources].cumsum(1) < random.random((2, len(sources), 1))).sum(2)
        return tuple(torch.tensor(f[each]) for each in draws)

    sources = np.arange(2000) % 4
    found = spectral_terms(
        views(sources), torch.tensor(sources // 2), views(4 + np.arange(1998) % 3), ALPHA, BETA
    )
    assert [term.item() for term in found.values()] == pytest.approx(terms, rel=0.1, abs=0.2)


def test_the_batch_loss_is_its_definition():
    z, z2, u, u2 = torch.randn(4, 3, 5, generator=torch.Generator().manual_seed(0))
    classes, sizes, pairs = [0, 0, 1], [2, 2, 1], [(i, j) for i in range(3) for j in range(3)]
    expected = [
        -2
        * ALPHA
        * sum(z[i] @ z2[j] / sizes[i] ** 2 for i, j in pairs if classes[i] == classes[j]),
        -2 * BETA * (u * u2).sum() / 3,
        ALPHA**2 * sum((z[i] @ z2[j]) ** 2 / sizes[i] / sizes[j] for i, j in pairs if i != j),
        ALPHA
        * BETA
        * sum(((z[i] @ u2[a]) ** 2 + (z2[i] @ u[a]) ** 2) / sizes[i] / 3 for i, a in pairs),
        BETA**2 * sum((u[a] @ u2[b]) ** 2 for a, b in pairs if a != b) / 6,
    ]
    found = spectral_terms((z, z2), torch.tensor(classes), (u, u2), ALPHA, BETA)
    torch.testing.assert_close(list(found.values()), expected)


def test_outputs_are_clipped_and_not_normalised():
    found = clipped(torch.tensor([[3.0, 4], [0.3, 0.4]]))
    torch.testing.assert_close(found, torch.tensor([[0.6, 0.8], [0.3, 0.4]]))


@pytest.mark.parametrize("with_views", [False, True])
def test_training_lowers_the_loss(with_views):
    (x, labels), logged = blobs(range(5), noise=0.15), []
    engine = trained("nscl", views=with_views, epochs=40, hidden_width=64, lr=0.3)
    engine.subscribe(ValuesLogged, logged.append)
    result = engine.discover(x, 2, views=views_of(x) if with_views else None)
    totals = [sum(v for k, v in event.values.items() if "_pu" in k) for event in logged]
    assert np.mean(totals[-10:]) < np.mean(totals[:3]) - 0.1
    assert correct_when_matched(result.assignments, labels).mean() > 0.97


def test_in_the_papers_protocol_no_row_goes_to_an_old_class():
    x, labels = blobs(range(6), 40)
    x[labels == 5] += np.eye(24)[0] - np.eye(24)[5]
    keys = {"initial_classes": 3, "new_classes": [3], "old_rows": 0, "scored_on": "stream"}
    flags = {"true_count": True, "true_unknown_share": True, "settings": {"labelled_rows": True}}
    outcome = run(Scenario.from_arrays(x, labels, **keys), "nscl", **flags)
    assert [record.count for record in outcome.engine.classes] == [25] * 6
    assert (outcome.summary.final.new, outcome.summary.final.old) == (100, None)
    assert outcome.summary.privileged == ["true_count", "true_unknown_share", "labelled_rows"]


def test_the_control_keeps_the_known_rows_and_drops_their_labels():
    def terms(**settings):
        engine, logged = trained("nscl", labelled_rows=True, **settings), []
        engine.subscribe(ValuesLogged, logged.append)
        engine.discover(blobs([3, 4])[0], 2)
        return {key: value for key, value in logged[0].values.items() if "_pu" in key and value}

    control, without_them = terms(labels=False), terms(known_weight=0)
    assert control.keys() == without_them.keys() < terms().keys()
    # The known rows are unlike the stage's, so there is less to push apart among them all.
    assert control["unlabelled_push"] < 0.7 * without_them["unlabelled_push"]
