"""NSCL's theory as diagnostics: did the known classes help to find a new one?

They need the true labels, so they are the evaluator's and never a strategy's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.base.checks import real_array, whole_number
from neotaxa.base.errors import InputError
from neotaxa.metrics.accuracy import Ints

Floats = NDArray[np.float64]

_MOST_ROWS = 1000
_NEIGHBOURS = 10


def spectral_residual(adjacency: Any, indicator: Any, k: int) -> float:
    """The squared error of the best linear fit of a class from a graph's top `k` eigenvectors.

    adjacency: symmetric, with the labelled nodes first. indicator: 1 or 0 for each other node.
    """
    matrix, column = real_array(adjacency, "adjacency"), real_array(indicator, "indicator")
    if column.ndim != 1 or matrix.ndim != 2 or not len(column) <= len(matrix) == matrix.shape[1]:
        raise InputError("adjacency must be square, with a node for each entry of the indicator")
    n_labelled, k = len(matrix) - len(column), whole_number(k, "k", least=1)
    return float(residual(eigenvectors(matrix), n_labelled, k, column[:, None].astype(float))[0])


def eigenvectors(adjacency: Floats) -> Floats:
    """As columns, by decreasing eigenvalue."""
    return np.linalg.eigh(adjacency)[1][:, ::-1]


def residual(vectors: Floats, n_labelled: int, k: int, indicators: Floats) -> Floats:
    """The squared error of the best linear fit of each class from the top `k` eigenvectors.

    The first `n_labelled` nodes are labelled. indicators: (other nodes, classes) of 0 and 1.
    """
    top = vectors[n_labelled:, :k]
    errors: Floats = np.square(indicators - top @ _inverse(top) @ indicators).sum(0)
    return errors


def ignorance_and_coverage(
    vectors: Floats, n_labelled: int, k: int, indicators: Floats
) -> tuple[Floats, Floats]:
    """How much of each class lies outside the top `k` eigenvectors, and how far the labelled nodes
    span that part. residual = (1 - coverage^2) * ignorance^2 * the class's size.
    """
    ignored, labelled = vectors[n_labelled:, k:].T @ indicators, vectors[:n_labelled, k:]
    lengths = np.linalg.norm(ignored, axis=0)
    covered = np.linalg.norm(_inverse(labelled) @ (labelled @ ignored), axis=0)
    sizes = np.linalg.norm(indicators, axis=0)
    return lengths / sizes.clip(min=1), (covered / lengths.clip(min=1e-12)).clip(max=1)


def diagnose(
    known: NDArray[Any], known_classes: Ints, new: NDArray[Any], truth: Ints, classes: Sequence[int]
) -> Floats:
    """(classes, 4): residual and residual alone, as shares of the class; ignorance; coverage.

    known: shuffled labelled rows. new: shuffled rows of the new `classes`, with their `truth`.
    """
    if not classes:
        return np.zeros((0, 4))
    (known, known_classes), (new, truth) = _sample(known, known_classes), _sample(new, truth)
    indicators = (truth[:, None] == np.array(classes)).astype(np.float64)
    n_known, sizes = len(np.unique(known_classes)), indicators.sum(0).clip(min=1)

    alone = eigenvectors(_graph(known[:0], known_classes[:0], new))
    both, k = eigenvectors(_graph(known, known_classes, new)), n_known + len(classes)
    return np.column_stack(
        [
            residual(both, n_known, k, indicators) / sizes,
            residual(alone, 0, len(classes), indicators) / sizes,
            *ignorance_and_coverage(both, n_known, k, indicators),
        ]
    )


def _sample(rows: NDArray[Any], classes: Ints) -> tuple[NDArray[Any], Ints]:
    """The first rows of every class, as many of each as keeps the graph small."""
    present = np.unique(classes)
    most = max(_MOST_ROWS // len(present), 2)
    kept = np.concatenate([np.flatnonzero(classes == each)[:most] for each in present])
    return rows[kept], classes[kept]


def _graph(known: NDArray[Any], known_classes: Ints, new: NDArray[Any]) -> Floats:
    """The normalised graph of the known classes, each one node, and then the new rows.

    A row's nearest neighbours stand in for its augmentations.
    """
    rows = np.concatenate([known, new]).astype(np.float64)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    present, nodes = np.unique(known_classes, return_inverse=True)
    nodes = np.concatenate([nodes, len(present) + np.arange(len(new))])
    nearest = np.argsort(-rows @ rows.T, axis=1, kind="stable")[:, : _NEIGHBOURS + 1]
    adjacency = np.zeros((len(present) + len(new),) * 2)
    np.add.at(adjacency, (nodes[:, None], nodes[nearest]), 1)
    adjacency += adjacency.T
    # Even degrees keep a well-connected row from counting as a part of its class that is missed.
    scale = np.ones(len(adjacency))
    wanted = np.bincount(nodes).astype(np.float64)
    for _ in range(50):
        scale = np.sqrt(scale * wanted / (adjacency @ scale))
    scale /= np.sqrt(wanted)
    adjacency *= np.outer(scale, scale)
    return adjacency


def _inverse(matrix: Floats) -> Floats:
    """The pseudo-inverse, for parts of an orthogonal matrix, whose scale is therefore 1."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > 1e-8
    inverse: Floats = right[kept].T / values[kept] @ left[:, kept].T
    return inverse
