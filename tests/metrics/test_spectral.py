import math
import runpy
from pathlib import Path

import numpy as np
import pytest

from neotaxa import InputError, run, spectral_residual
from neotaxa.metrics import spectral

from worlds import blobs, small_scenario

graph = runpy.run_path(Path(__file__).parents[2] / "examples/spectral_toy.py")["graph"]
RED = np.array([[1.0], [1], [0], [0]])


def toys(s, c):
    """With a red cylinder, a gray cylinder and a gray cube."""
    return [graph(known, s, c) for known in ([c, c, 0, 0], [0, 0, 0, 0], [s, 0, s, 0])]


def residual(adjacency):
    return spectral_residual(adjacency, RED[:, 0], 2)


@pytest.mark.parametrize(
    ("s", "c", "expected"),
    [(0.25, 0.2, [0, 1, 1]), (0.2, 0.25, [0, 0, 1]), (0.32, 0.2, [0.794174, 1, 1])],
)
def test_the_toy_graphs_have_their_residuals_by_both_formulas(s, c, expected):
    assert [residual(each) for each in toys(s, c)] == pytest.approx(expected, abs=1e-6)
    for adjacency, value in zip(toys(s, c), expected, strict=True):
        vectors = spectral.eigenvectors(adjacency)
        ignorance, coverage = spectral.ignorance_and_coverage(vectors, 1, 2, RED)
        assert (1 - coverage**2) * ignorance**2 * 2 == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(("t", "expected"), [(0, 1), (0.05, 0.978054), (0.08, 0.944931), (0.1, 0)])
def test_a_known_object_helps_only_past_a_threshold_of_likeness(t, expected):
    s, c = 0.25, 0.2
    threshold, adjacency = math.sqrt(2 * (s - c) ** 2 * c / (2 * c - s)), graph([t, t, 0, 0], s, c)
    assert threshold == pytest.approx(0.081650, abs=1e-6)
    assert residual(adjacency) == pytest.approx(expected, abs=1e-6)
    if 0 < t < threshold:
        top = math.sqrt(np.linalg.eigvalsh(adjacency)[-1])
        assert 2 * s**2 / ((top - 1 - c) ** 2 + s**2) == pytest.approx(expected, abs=1e-6)


def test_the_gray_cylinders_graph_has_its_eigenvalues():
    found = np.linalg.eigvalsh(toys(0.25, 0.2)[1])[::-1]
    assert found == pytest.approx([2.1025, 1.1025, 1, 0.9025, 0.3025])


def test_normalising_a_toy_graph_changes_its_answer():
    adjacency = toys(0.08, 0.1)[1]
    normalised = adjacency / np.sqrt(np.outer(adjacency.sum(1), adjacency.sum(1)))
    assert [residual(adjacency), residual(normalised)] == pytest.approx([0, 1], abs=1e-6)


def test_a_graph_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match="must be square"):
        spectral_residual(np.eye(3), [1, 0, 0, 0], 2)


def test_a_clear_class_has_no_residual_and_two_that_overlap_have():
    (known, known_classes), (new, truth) = blobs(range(3)), blobs([3, 4, 5], 40)
    new[truth == 5] += np.eye(24)[4] - np.eye(24)[5]
    found = spectral.diagnose(known, known_classes, new, truth, [3, 4, 5])
    residuals, _, ignorance, coverage = found.T
    assert residuals[0] < 0.01 < 0.3 < residuals[1:].min()
    assert (1 - coverage**2) * ignorance**2 == pytest.approx(residuals, abs=1e-6)


def test_a_run_diagnoses_each_new_class_and_keeps_that_on_resuming(tmp_path):
    summary = run(small_scenario(), "frozen", out=tmp_path, spectral=True).summary
    assert [list(stage.spectral) for stage in summary.stages] == [[], ["4", "5"], [], ["6", "7"]]
    assert (
        run(small_scenario(), "frozen", out=tmp_path, spectral=True, resume=True).summary == summary
    )
