"""Rows for the classes that have only a name."""

from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from neotaxa.discovery.search import Found, Search
from neotaxa.discovery.sieve.candidates import NEIGHBOURS
from neotaxa.memory.novelty import DEFAULT_THRESHOLD
from neotaxa.ops.groups import group_sums, means_and_sizes, numbers_after, unit
from neotaxa.ops.neighbours import nearest_among

_NAME_ROWS = 5
"""A name holds its class's centre as firmly as this many rows."""
_LEAST_LIKENESS = 0.5
"""Of the usual cosine from a name to its nearest group."""
_STEPS = 8
_LEAST_NAMES_TO_CENTRE = 3


def claim(
    search: Search, rows: Tensor, found: Found, names: Tensor, positions: Tensor, n_old: int
) -> Found:
    """With the new groups that resemble a name given to it, and k-means from the names on those.

    rows: (N, d) in the search's space. names: (C, d) embeddings of the classes at `positions`.
    """
    # Names lie apart from rows, as another domain does, so each kind has its own centre.
    if len(names) >= _LEAST_NAMES_TO_CENTRE:
        names = names - names.mean(0) + search.space.centre
    names = centres = search.space(names)
    groups = found.assignments - n_old
    likeness = unit(means_and_sizes(rows, groups, found.n_new)[0]) @ names.T
    usual = pad(likeness, (0, 0, 0, 1)).amax(0).median()
    is_new = likeness.amax(1) < (_LEAST_LIKENESS * usual).clamp(min=DEFAULT_THRESHOLD)
    if search.n_new is not None:
        is_new &= likeness.amax(1).argsort(stable=True).argsort() < search.n_new

    in_group = groups >= 0
    assignments, claimed = found.assignments.clone(), in_group.clone()
    claimed[in_group] = ~is_new[groups[in_group]]
    assignments[in_group] = numbers_after(n_old, is_new)[groups[in_group]]
    # A row is judged along with its neighbours, which keeps the borders out of dense regions.
    smooth, own = rows.clone(), rows[claimed]
    if claimed.any():
        near = nearest_among(own, 1 + NEIGHBOURS)[1]
        smooth[claimed] = own = unit(embedding_bag(near, own, mode="sum"))
    for _ in range(_STEPS):
        nearest = (own @ centres.T).argmax(1)
        centres = unit(_NAME_ROWS * names + group_sums(own, nearest, len(names)))
    cosines, nearest = (smooth @ centres.T).max(1)
    joins = claimed | ((assignments < 0) & (cosines >= search.criteria.unfamiliar))
    found = found._replace(assignments=assignments, n_new=int(is_new.sum()))
    return found.joined(joins, positions[nearest])
