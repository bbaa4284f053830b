"""The `mixture` discoverer: a von Mises-Fisher mixture around the old classes, pruned.

Pruning gives the count. Each cluster is then tested for being new, and the rows that earlier stages
left over are placed. The penalty per class comes from hiding labelled classes and seeking them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from neotaxa.discovery.discoverer import Discoverer, Groups
from neotaxa.discovery.em import Fit, Mixture
from neotaxa.discovery.search import Found, Search, as_classes, search_order
from neotaxa.discovery.shift import follow
from neotaxa.memory.novelty import DEFAULT_PENALTY, Criteria, Known
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.space import TRIAL_ROWS, Space, familiarity, fit_space
from neotaxa.memory.stage import Stage
from neotaxa.ops.groups import group_means, group_sizes, group_sums, rank_in_group, unit

_LEAST_EVIDENCE = 2.0
_LEAST_UNCANCELLED = 0.6
_SMALL_CANDIDATES = 8
_LEAST_CONTACT = 0.3
_LEAST_NEARNESS = 0.2
FIRST_TRY = 32
"""Free components that pruning starts from. It doubles while over half of them are kept."""
# Weight of a prior that a stage's new classes are of similar size. Half of a class is what most
# often passes for a class, and its size is what gives it away.
_BALANCE = 2.5
# The more classes a stage has, the nearer each is to the next, and the less it can gain.
_CROWDING = 0.25
# Log-likelihood that a free centre gains by fitting noise, however few its rows.
_OPTIMISM = 25.0
# Rows for each starting component. A larger stage is counted on a sample, and fitted on all.
_ROWS_PER_START = 256
# Of the labelled classes' own. Where those are tight, even their tails pass the first.
_LEAST_TIGHTNESS = 0.85
_MOST_LOOSENESS = 1.5
_MOST_CANDIDATES = 16
_MOST_WAITING = 2000
_LEAST_CLASSES = 3
_LEAST_ROWS = 20
_TRIALS = 12
_MOST_TRIAL_ROWS = 200
_MOST_HIDDEN = 10


class PrunedMixture(Discoverer):
    """Prunes a von Mises-Fisher mixture around the old classes. It needs labelled classes."""

    resumable = sees_repeats = True

    def propose(self, stage: Stage, memory: PrototypeMemory) -> Groups:
        rows, novelty, waiting = stage.features, stage.novelty, stage.waiting
        if novelty is None or not len(memory):
            return Groups(rows.new_full((len(rows),), -1, dtype=torch.int64))
        assert stage.modes is not None
        criteria, order = novelty.criteria_for(memory), search_order(rows, waiting)
        search = PruningSearch(novelty.space, criteria, stage.n_new, stage.generator)
        rows, known = novelty.space(rows[order]), novelty.known(memory, stage.modes)
        found, back = search.among(rows, waiting, known), order.argsort()
        if stage.follow_shift:
            found = follow(search, rows, waiting, known, found)
        shifted = None if found.shifted is None else found.shifted[back]
        return Groups(found.assignments[back], n_new=found.n_new, shifted=shifted)

    def fit_penalty(
        self, rows: Tensor, classes: Tensor, k: int, least_rows: int, generator: Generator
    ) -> float | None:
        return cross_validate_penalty(rows, classes, k, least_rows, generator)


@dataclass(frozen=True, eq=False)
class Evidence:
    """One value per cluster. A cluster's parents are the fixed classes nearest to its rows."""

    sizes: Tensor
    cohesion: Tensor
    """Mean cosine from a row to the centre of the cluster's other rows."""
    gain: Tensor
    """Log-density that a row gains from that centre, over its parent's."""
    shift: Tensor
    """Squared shift of the parents' means, cluster included, over what sampling alone gives.

    A dense part of an old class is offset by the rest of that class, which leaves about 1.
    """
    uncancelled: Tensor
    """That shift as a share of what the cluster alone would cause: about 1 if new, 0 if not."""


class PruningSearch(Search):
    def among(self, rows: Tensor, waiting: int, known: Known) -> Found:
        n_new = self.n_new and min(self.n_new, len(rows))
        places, count = find_classes(
            rows,
            waiting,
            known.centres,
            known.support,
            self.space,
            self.criteria,
            n_new,
            self.generator,
        )
        return Found(as_classes(places, count, known), count)


def find_classes(
    rows: Tensor,
    n_waiting: int,
    old: Tensor,
    support: Tensor,
    space: Space,
    criteria: Criteria,
    n_new: int | None,
    generator: Generator,
) -> tuple[Tensor, int]:
    """Assign `rows` (N, d) to the `old` centres (F, d), to new classes from F on, or to -1.

    Rows and centres are in `space`; support (F,) counts the rows behind each old centre. The
    last `n_waiting` rows are from earlier stages. Returns the assignments and the number of new
    classes, which is `n_new` if that is given.
    """
    own = rows[: len(rows) - n_waiting] if n_new is None else rows
    mixture = Mixture(own, old, space.concentration)
    if n_new is None:
        copies = count_copies(own, space.looseness, generator)
        least_rows = criteria.least_rows * copies
        judge = _Judge(replace(criteria, least_rows=least_rows), copies)
        fit = fit_by_penalty(mixture, criteria.penalty, least_rows, copies, generator)
        fit = mixture.fit(fit.centres, fit.weights, steps=2)
        fit = mixture.keeping(fit, judge.verdicts(mixture, fit, support)[0])
        assignments, count = _with_small_classes(mixture, fit, support, judge, generator)
    else:
        fit = fit_by_count(mixture, n_new, generator)
        assignments, count = mixture.assign(mixture.fit(fit.centres, fit.weights)), n_new

    # A new class keeps all but its clear outliers, since it has no other rows to go by.
    centres = torch.cat([old, unit(group_means(own, assignments, len(old) + count)[len(old) :])])
    bar = torch.where(assignments < len(old), criteria.unfamiliar, criteria.foreign)
    assignments = assignments.where(familiarity(own, centres) >= bar, -1)
    if len(own) == len(rows):
        return assignments, count
    return place_waiting(rows, assignments, centres, len(old), space, criteria, generator)


@dataclass(frozen=True)
class _Judge:
    criteria: Criteria
    copies: int

    def verdicts(self, mixture: Mixture, fit: Fit, support: Tensor) -> tuple[Tensor, Evidence]:
        """(K,) which free components are new: they shift their parents, or are foreign to all."""
        members = mixture.members(fit)
        found = weigh(mixture, members, support, self.copies)
        strength = (found.shift - 1) * found.gain.clamp(min=0) / self.criteria.penalty
        shifted = (strength > _LEAST_EVIDENCE) & (found.uncancelled > _LEAST_UNCANCELLED)
        n_foreign = (mixture.familiarity < self.criteria.foreign).float() @ members
        foreign = (2 * n_foreign > found.sizes) & (found.gain > self.criteria.penalty)
        return (shifted | foreign) & (found.sizes >= self.criteria.least_rows), found


def _with_small_classes(
    mixture: Mixture, fit: Fit, support: Tensor, judge: _Judge, generator: Generator
) -> tuple[Tensor, int]:
    """Add, one at a time, clusters that are clearly new but too small to count beside the others.

    One whose neighbours are in a new class is a part of that class which an old one had taken.
    """
    rows, n_old, count = mixture.rows, len(mixture.fixed), len(fit.centres)
    assignments = mixture.assign(fit)
    centres, support = torch.cat([mixture.fixed, fit.centres]), torch.cat([support, fit.sizes])
    for _ in range(len(rows) // judge.criteria.least_rows):
        rest = Mixture(rows, centres, mixture.concentration)
        candidates = rest.fit(rest.dense_spots(_SMALL_CANDIDATES, generator))
        new, found = judge.verdicts(rest, candidates, support)
        new &= found.gain > judge.criteria.penalty
        if not new.any():
            break
        # Fitted alone, the best candidate takes in any other that was part of its class.
        best = rest.fit(candidates.centres[(found.gain * new).argmax(0, keepdim=True)])
        if not judge.verdicts(rest, best, support)[0].all():
            break
        inside = rest.assign(best) == len(centres)
        shares = neighbour_shares(rows, inside, assignments, n_old + count, judge.copies)[n_old:]
        # A cluster that stands alone has its nearest outside neighbours anywhere.
        means = group_means(rows, assignments, n_old + count)[n_old:]
        shares *= unit(means) @ best.centres[0] > _LEAST_NEARNESS
        if count and shares.max() > _LEAST_CONTACT:
            assignments[inside] = n_old + shares.argmax()
        else:
            assignments[inside], count = n_old + count, count + 1
        centres, support = torch.cat([centres, best.centres]), torch.cat([support, best.sizes])
    return assignments, count


def weigh(mixture: Mixture, members: Tensor, support: Tensor, copies: int) -> Evidence:
    """members: (N, K) 1 where a row is in a cluster. support: (F,) rows behind each fixed centre.

    copies: how many times over the rows were given; copies add no evidence.
    """
    rows, parents, n_fixed = mixture.rows, mixture.nearest, len(mixture.fixed)
    sizes, sums = members.sum(0), members.T @ rows
    along = rows @ sums.T
    others = (sums.square().sum(1) - 2 * copies * along + copies**2).clamp(min=1e-6).sqrt()
    cohesion = (((along - copies) / others).clamp(-1, 1) * members).sum(0) / sizes.clamp(min=1)
    familiarity = mixture.familiarity @ members / sizes.clamp(min=1)

    # Each parent counts as far as the cluster makes up its rows.
    arrived = group_sizes(parents, n_fixed)
    weights = (group_sums(members, parents, n_fixed) / arrived.clamp(min=1)[:, None])[parents]
    offsets = rows - mixture.familiarity[:, None] * mixture.fixed[parents]
    noise = weights.square() * offsets.square().sum(1, keepdim=True)
    expected = (copies + arrived / support.clamp(min=1))[parents] @ noise
    whole = (weights.T @ offsets).square().sum(1)
    alone = ((weights * members).T @ offsets).square().sum(1) - copies * (noise * members).sum(0)
    return Evidence(
        sizes=sizes,
        cohesion=cohesion,
        gain=mixture.concentration * (cohesion - familiarity),
        shift=whole / expected.clamp(min=1e-9),
        uncancelled=(whole - expected) / alone.clamp(min=1e-9),
    )


def neighbour_shares(
    rows: Tensor, inside: Tensor, assignments: Tensor, k: int, copies: int
) -> Tensor:
    """(k,) each class's share of the nearest outside neighbours of the rows `inside` a cluster."""
    cosines = (rows[inside][:256] @ rows.T)[:, ~inside]
    neighbours = cosines.topk(min(5 * copies, cosines.shape[1])).indices.flatten()
    return group_sizes(assignments[~inside][neighbours], k) / max(len(neighbours), 1)


def count_copies(rows: Tensor, looseness: float, generator: Generator) -> int:
    """How many times over the typical unit row appears, give or take some jitter; under 200.

    Copies show as a jump in the distance to the n-th neighbour, from well below the distance
    between two rows of a class. Twenty close rows are a class, unless they are all but identical
    and the stage has dozens of such groups.
    """
    sample = torch.randperm(len(rows), generator=generator, device=rows.device)[:128]
    nearest = (rows[sample] @ rows.T).topk(min(max(len(rows) // 24, 20), 200, len(rows))).values
    distances = (1 - nearest).quantile(0.5, dim=0).clamp(min=1e-4).tolist()
    within_class = 1 - (1 - looseness) ** 2
    jumps = (
        n
        for n in range(2, len(distances))
        if distances[n - 1] < within_class / (2 if n < 20 else 10)
        and distances[n] > (1 + max(4 / n, 0.2)) * distances[n - 1]
    )
    return max(jumps, default=1)


def pruning_path(
    mixture: Mixture, start: int, least_rows: float, generator: Generator
) -> list[Fit]:
    """Fits with 0, 1, 2, ... free components: up to `start`, or to what the rows could fill."""
    n_rows = len(mixture.rows)
    start = min(start, n_rows, int(2 * n_rows / least_rows))
    return list(mixture.pruned(start, least_rows, generator))[::-1]


def gains(path: Sequence[Fit], least_rows: float, copies: int = 1) -> Tensor:
    """(len(path),) what each fit of a pruning path gains over the fit without free components.

    Each added component's log-likelihood is divided by the mean size of the components, so that
    ten times the rows gain the same. A fit with a component under `least_rows` gains -inf.
    """
    total = path[0].log_likelihood.new_zeros(())
    found = [total]
    for count, fit in enumerate(path[1:], start=1):
        step = fit.log_likelihood - path[count - 1].log_likelihood - _OPTIMISM * copies
        crowding = (min(max(count, 8), 40) / 8) ** _CROWDING
        total = total + crowding * step / fit.sizes.mean().clamp(min=least_rows)
        balance = _BALANCE * (fit.sizes / fit.sizes.mean()).log().sum()
        found.append((total + balance).where(fit.sizes.min() >= least_rows - 0.5, -torch.inf))
    return torch.stack(found)


def best_count(gained: Tensor, penalty: Tensor | float) -> Tensor:
    """The count with the highest gain after each class pays `penalty`, a number or a column."""
    return (gained - penalty * torch.arange(len(gained), device=gained.device)).argmax(-1)


def fit_by_penalty(
    mixture: Mixture, penalty: float, least_rows: float, copies: int, generator: Generator
) -> Fit:
    """The fit at the best count, to be refitted. copies: how many times the rows were given."""
    start = FIRST_TRY
    while True:
        sample = mixture.sample(_ROWS_PER_START * start, generator)
        repeats = max(round(copies * len(sample.rows) / len(mixture.rows)), 1)
        least = least_rows * repeats / copies
        path = pruning_path(sample, start, least, generator)
        count = int(best_count(gains(path, least, repeats), penalty))
        if 2 * count <= start or len(path) <= start:
            return path[count]
        start *= 2


def fit_by_count(mixture: Mixture, count: int, generator: Generator) -> Fit:
    """The fit with `count` free components, which must not exceed the rows."""
    start = min(max(FIRST_TRY, 2 * count + 8), len(mixture.rows)) if count else 0
    sample = mixture.sample(_ROWS_PER_START * max(start, 1), generator)
    *_, last = sample.pruned(start, 0, generator, goal=count)
    return last


def place_waiting(
    rows: Tensor,
    placed: Tensor,
    centres: Tensor,
    n_old: int,
    space: Space,
    criteria: Criteria,
    generator: Generator,
) -> tuple[Tensor, int]:
    """Assign all `rows`, of which the stage's own come first and are `placed` among `centres`.

    Returns the assignments and the number of new classes, those created here included.
    """
    waited = torch.arange(len(rows), device=rows.device) >= len(placed)
    familiarity, nearest = (rows @ centres.T).max(1)
    joins = (nearest >= n_old) & (familiarity >= criteria.unfamiliar)
    assignments = torch.cat([placed, nearest.where(joins, -1)[waited]])
    for _ in range(_MOST_CANDIDATES):
        left = (assignments < 0).nonzero()[-_MOST_WAITING:, 0]
        left = left[_first_of_its_kind(rows[left])]
        if len(left) < criteria.least_rows:
            break
        mixture = Mixture(rows[left], centres, space.concentration)
        members = _best_candidate(mixture, waited[left], space.looseness, criteria, generator)
        if members is None:
            break
        centre = unit(rows[left[members]].sum(0))
        inside = rows @ centre > familiarity.clamp(min=criteria.unfamiliar)
        assignments[inside] = assignments[left[members]] = len(centres)
        centres = torch.cat([centres, centre[None]])
        familiarity = torch.maximum(familiarity, rows @ centre)
    return assignments, len(centres) - n_old


def _first_of_its_kind(rows: Tensor) -> Tensor:
    """(N,) false for a repeat: an item that comes again is no second sighting."""
    return ~(rows @ rows.T > 1 - 1e-5).tril_(-1).any(1)


def _best_candidate(
    mixture: Mixture, waited: Tensor, looseness: float, criteria: Criteria, generator: Generator
) -> Tensor | None:
    """(N,) the rows of the best cluster that spans stages and is tight or foreign, if one is."""
    rows, n_fixed = mixture.rows, len(mixture.fixed)
    copies = count_copies(rows, looseness, generator)
    k = min(len(rows) // criteria.least_rows, _MOST_CANDIDATES)
    fit = mixture.fit(mixture.dense_spots(k, generator))
    least_cohesion = max(_LEAST_TIGHTNESS * (1 - looseness), 1 - _MOST_LOOSENESS * looseness)
    while True:
        members = mixture.members(fit)
        found = weigh(mixture, members, rows.new_ones(n_fixed), copies)
        tight = found.cohesion > least_cohesion
        foreign = 2 * (mixture.familiarity < criteria.foreign).float() @ members > found.sizes
        clear = (tight | foreign) & (found.gain > criteria.penalty)
        spanning = members[waited].any(0) & members[~waited].any(0)
        plain = clear & (found.sizes >= criteria.least_rows * copies) & spanning
        if plain.any():
            return members[:, (found.gain * plain).argmax()] > 0
        # Two clear but small clusters may be the halves of one class.
        centres = fit.centres[clear]
        alike = (centres @ centres.T).triu(1) > least_cohesion
        if not alike.any():
            return None
        fit = mixture.fit(centres[~alike.any(0)])


def cross_validate_penalty(
    rows: Tensor, classes: Tensor, k: int, least_rows: int, generator: Generator
) -> float | None:
    """The penalty that best recovers the number of hidden classes, over several trials.

    rows: (N, d) unit rows of `k` classes. None unless three classes have enough rows to hide.
    """
    sizes, enough = group_sizes(classes, k), max(_LEAST_ROWS, least_rows)
    eligible = (sizes >= enough).nonzero()[:, 0]
    if len(eligible) < _LEAST_CLASSES:
        return None

    offsets = torch.linspace(-3, 3, 121, dtype=torch.float64, device=rows.device)
    penalties = DEFAULT_PENALTY * offsets.exp()
    errors, waiting = torch.zeros_like(penalties), eligible[:0]
    for trial in range(_TRIALS):
        n_hidden = min(max(len(eligible) // 4, 1 + trial % 2), _MOST_HIDDEN, len(eligible) - 2)
        if len(waiting) < n_hidden:
            order = torch.randperm(len(eligible), generator=generator, device=rows.device)
            waiting = eligible[order]
        hidden = torch.zeros_like(sizes, dtype=torch.bool).index_fill_(0, waiting[:n_hidden], True)
        waiting = waiting[n_hidden:]

        # Hidden classes come whole or, in every third trial, small; the others bring a few rows.
        usual = sizes.clamp(max=_MOST_TRIAL_ROWS)
        brought = (usual // (1 if trial % 3 else 3)).clamp(min=enough).where(hidden, usual // 12)
        mixture = _mock_stage(rows, classes, hidden, brought, generator)
        gained = gains(pruning_path(mixture, FIRST_TRY, least_rows, generator), least_rows)
        errors += (best_count(gained, penalties[:, None]) - n_hidden).abs()

    # Smoothing keeps the choice off the edge of a flat optimum; the default settles what is left.
    nearness = (-(offsets[:, None] - offsets).square() / (2 * 0.15**2)).softmax(1)
    return float(penalties[(nearness @ errors + 0.1 * offsets.abs()).argmin()])


def _mock_stage(
    rows: Tensor, classes: Tensor, hidden: Tensor, brought: Tensor, generator: Generator
) -> Mixture:
    """`brought` (K,) rows of each class, in a space that has seen neither them nor `hidden`."""
    rank = rank_in_group(classes, len(hidden), generator)
    staged = rank < brought[classes]
    known = ~staged & ~hidden[classes] & (rank < _MOST_TRIAL_ROWS)
    positions = (~hidden).cumsum(0) - 1
    space, centres = fit_space(
        rows[known], positions[classes[known]], int((~hidden).sum()), TRIAL_ROWS
    )
    return Mixture(space(rows[staged]), centres, space.concentration)
