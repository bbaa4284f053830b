"""The classes as a tree of similar ones, without torch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tree = list[Any]
"""Of class ids and further trees."""

_BRANCHES = 6
_MOST_DEPTH = 6
_MOST_CLASSES = 5000
"""Linkage holds all pairs, so more classes than this stay a flat list."""


def class_tree(ids: Sequence[int], prototypes: NDArray[Any]) -> Tree:
    """Ward's linkage. Each level opens the loosest groups, until there are a few branches."""
    if not 2 < len(ids) <= _MOST_CLASSES:
        return [*ids]
    from scipy.cluster.hierarchy import linkage

    distances = np.sqrt((2 - 2 * prototypes @ prototypes.T).clip(min=0))
    merges, n = linkage(distances[np.triu_indices(len(ids), 1)], "ward"), len(ids)

    def opened(node: int, depth: int) -> Any:
        if node < n:
            return ids[node]
        branches, size = [node], merges[node - n, 3]
        most = size if depth == _MOST_DEPTH else min(_BRANCHES, max(round(size / 3), 2))
        while len(branches) < (size if size <= 3 else most):
            at = branches.index(max(branches))  # Later merges are the looser ones.
            branches[at : at + 1] = map(int, merges[branches[at] - n, :2])
        return [opened(branch, depth + 1) for branch in branches]

    tree: Tree = opened(2 * n - 2, 1)
    return tree


def drawn(tree: Tree, first: str = "", rest: str = "") -> Iterator[tuple[int, str]]:
    """Each class, with the lines that lead to it."""
    for n, branch in enumerate(tree):
        is_last = n == len(tree) - 1
        start = rest + ("└" if is_last else "├") if n else first + ("─" if is_last else "┬")
        if isinstance(branch, list):
            yield from drawn(branch, start, rest + (" " if is_last else "│"))
        else:
            yield branch, start
