"""Where to stop pruning: how many classes a mixture's rows hold."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from neotaxa.discovery.em import Fit, Mixture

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
