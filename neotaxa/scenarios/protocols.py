"""How each protocol cuts a dataset's rows into stages."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from neotaxa.base.errors import InputError, unknown
from neotaxa.data.dataset import Dataset
from neotaxa.data.dates import period_starts, read_days
from neotaxa.data.source import domain_key
from neotaxa.scenarios.sampler import (
    ANY_DOMAIN,
    DRAWS,
    ORDER,
    OUTLIERS,
    SPREAD,
    TEST,
    VALIDATION,
    Mix,
    StageSampler,
    count,
    in_domains,
    randomness,
)
from neotaxa.scenarios.spec import Arrivals, BaseSpec, Spec, StreamSpec, UnlabelledSpec, WeeksSpec
from neotaxa.scenarios.stage_rows import Rows, StageRows, with_outliers

VALIDATION_SHARE = 0.1


def arrival_order(spec: Arrivals, dataset: Dataset, seed: int) -> list[int]:
    """The classes in order of arrival. Seed 0 keeps the scenario's order; others shuffle it."""
    if isinstance(spec.class_order, str):
        order, source = list(range(len(dataset.labels))), "the data has"
    else:
        order, source = _listed_classes(spec.class_order, dataset), "class_order lists"
    check_enough_classes(spec, len(order), source)
    seed = 0 if spec.fixed_order else seed
    if seed or spec.class_order == "shuffled":
        order = randomness(ORDER, seed).permutation(order).tolist()
    return order[: spec.n_classes]


def check_enough_classes(spec: BaseSpec, found: int, source: str = "the data has") -> None:
    if found < spec.n_classes:
        raise InputError(
            f"scenario {spec.name!r} needs {spec.n_classes} classes, but {source} {found}"
        )


def cut_stages(
    spec: Spec, dataset: Dataset, order: list[int], seed: int, validation: bool
) -> list[StageRows]:
    """Stage 0 and the unlabelled stages. Draws are independent, so a row may recur later."""
    train, test = held_out(spec.test_share, dataset, validation)
    sampler, mixes = StageSampler(spec, dataset, train, seed), domain_mixes(spec, dataset)
    bounds = accumulate([0, spec.initial_classes, *spec.new_classes])
    stages = []
    for index, (start, stop) in enumerate(pairwise(bounds)):
        introduced = tuple(order[start:stop])
        mix, seen = mixes[index], set().union(*mixes[: index + 1])
        parts = (
            sampler.unlabelled(index, introduced, mix)
            if index
            else sampler.labelled(introduced, mix)
        )
        held = {class_: in_domains(test[class_], dataset, seen) for class_ in order[:stop]}
        if not sum(map(len, parts)):
            raise InputError(f"stage {index} of scenario {spec.name!r} has no rows")
        on_stream = index and spec.scored_on == "stream"
        if introduced and not on_stream and not any(len(held[class_]) for class_ in introduced):
            raise InputError(f"the classes that arrive in stage {index} have no held-out rows")
        rows = sampler.random.permutation(np.concatenate(parts))
        test_rows = sampler.random.permutation(np.concatenate(list(held.values())))
        if on_stream:
            test_rows = rows
        stage = StageRows(
            index=index,
            introduced=introduced,
            rows=rows,
            test_rows=test_rows,
            given=None if index else "labels",
        )
        if index and spec.outlier_share:
            stage = with_outliers(
                stage, dataset, spec.outlier_share, randomness(OUTLIERS, seed, index)
            )
        stages.append(stage)
    return stages


def fixed_stages(dataset: Dataset, stage_of: Rows, seed: int, validation: bool) -> list[StageRows]:
    """Stages whose rows are given, in a dataset with a split. The seed only shuffles them."""
    train, test = held_out(0, dataset, validation)
    every, random = np.concatenate(train), randomness(ORDER, seed)
    seen: list[int] = []
    stages = []
    for index in range(stage_of.max() + 1):
        rows = random.permutation(every[stage_of[every] == index])
        introduced = tuple(sorted({*dataset.classes[rows].tolist()} - {*seen}))
        seen += introduced
        held = random.permutation(np.concatenate([test[class_] for class_ in seen]))
        stages.append(
            StageRows(
                index=index,
                introduced=introduced,
                rows=rows,
                test_rows=held,
                given=None if index else "labels",
            )
        )
    return stages


def domain_mixes(spec: Spec, dataset: Dataset) -> list[Mix]:
    """For each stage, the shares of the domains that it draws from."""
    if spec.domains is None:
        return [{ANY_DOMAIN: 1.0}] * (1 + len(spec.new_classes))
    if not dataset.domain_names:
        raise InputError(f"scenario {spec.name!r} needs domains, and the data has none")
    position = {domain_key(name): index for index, name in enumerate(dataset.domain_names)}
    mixes: list[Mix] = []
    for weights in spec.domain_weights:
        if absent := [name for name in weights if domain_key(name) not in position]:
            raise unknown("domain", absent[0], dataset.domain_names)
        total = sum(weights.values())
        mixes.append({position[domain_key(name)]: w / total for name, w in weights.items()})
    return mixes


def held_out(
    test_share: float, dataset: Dataset, validation: bool
) -> tuple[list[Rows], list[Rows]]:
    """Each class's training and scoring rows. These are the same for every seed."""
    by_class = np.argsort(dataset.classes, kind="stable")
    train, test = [], []
    for class_, rows in enumerate(np.split(by_class, np.bincount(dataset.classes).cumsum()[:-1])):
        if dataset.is_test is None:
            kept, held = _split(rows, test_share, randomness(TEST, class_))
        else:
            kept, held = rows[~dataset.is_test[rows]], rows[dataset.is_test[rows]]
        if validation:
            kept, held = _split(kept, VALIDATION_SHARE, randomness(VALIDATION, class_))
        train.append(kept)
        test.append(held)
    return train, test


def _split(rows: Rows, share: float, random: np.random.Generator) -> tuple[Rows, Rows]:
    """Hold out a share of `rows`, but never the last one."""
    held = random.permutation(len(rows)) < min(count(share, len(rows)), len(rows) - 1)
    return rows[~held], rows[held]


def _listed_classes(listed: tuple[int | str, ...], dataset: Dataset) -> list[int]:
    position = {name: class_ for class_, name in enumerate(dataset.names)}
    if not set(map(str, listed)) <= set(position):  # Names that are numbers come first.
        position |= {str(label): class_ for class_, label in enumerate(dataset.labels)}
    order: dict[int, None] = {}
    for entry in map(str, listed):
        if entry not in position:
            raise unknown("class in class_order:", entry, position)
        if position[entry] in order:
            raise InputError(f"class_order lists {entry!r} twice")
        order[position[entry]] = None
    return list(order)


def week_stages(
    spec: WeeksSpec, dataset: Dataset, order: list[int], seed: int, validation: bool
) -> list[StageRows]:
    """Stage 0 and a stage for each week. No row comes twice; a short class brings what it has."""
    train, test = held_out(spec.test_share, dataset, validation)
    random, n_weeks = randomness(DRAWS, seed), len(spec.new_classes)
    pools = {class_: random.permutation(train[class_]) for class_ in order}
    bounds = [*pairwise(accumulate([0, spec.initial_classes, *spec.new_classes]))]
    parts: list[list[Rows]] = [[] for _ in bounds]

    for rank, class_ in enumerate(order[: spec.initial_classes]):
        pool = pools[class_]
        n = min(count(spec.labelled_rows, len(pool)), max(len(pool) // 2, 1))
        parts[0].append(pool[:n])
        share = spec.imbalance ** (-rank / max(spec.initial_classes - 1, 1))
        rest = pool[n:][: round((len(pool) - n) * share)]
        # The weeks that get a class's odd rows differ, so that all weeks are of about one size.
        weeks = 1 + randomness(SPREAD, seed, rank).permutation(n_weeks)
        for week, rows in zip(weeks, np.array_split(rest, n_weeks), strict=True):
            parts[week].append(rows)
    for first, (start, stop) in enumerate(bounds[1:], 1):
        for class_ in order[start:stop]:
            instalments = np.split(pools[class_], np.cumsum(spec.weekly_rows))[:-1]
            for week_parts, rows in zip(parts[first:], instalments, strict=False):
                week_parts.append(rows)

    stages = []
    for index, (start, stop) in enumerate(bounds):
        rows = random.permutation(np.concatenate(parts[index]))
        held = random.permutation(np.concatenate([test[class_] for class_ in order[:stop]]))
        if not len(rows) or not len(held):
            lacking = "held-out rows" if len(rows) else "rows"
            raise InputError(f"stage {index} of scenario {spec.name!r} has no {lacking}")
        stages.append(
            StageRows(
                index=index,
                introduced=tuple(order[start:stop]),
                rows=rows,
                test_rows=held,
                given=None if index else "labels",
            )
        )
    return stages


def stream_stages(spec: StreamSpec, dataset: Dataset, validation: bool) -> list[StageRows]:
    """Each stage is scored on its own rows. For `validation`, the stream ends halfway."""
    opening, *later = _parts(spec, dataset)
    parts = [_labelled(opening, spec, dataset), *later] if len(opening) else later
    seen: set[int] = set()
    stages = []
    for index, rows in enumerate(parts):
        new = tuple(c for c in dict.fromkeys(dataset.classes[rows].tolist()) if c not in seen)
        seen.update(new)
        is_opening = index == 0 and len(opening)
        stages.append(
            StageRows(
                index=index,
                introduced=new,
                rows=rows,
                test_rows=rows,
                given="labels" if is_opening else None,
            )
        )
    if validation and second_half(stages) is None:
        raise InputError(f"scenario {spec.name!r} has one stage, and so no half to validate on")
    return stages[: second_half(stages)] if validation else stages


def second_half(stages: Sequence[StageRows]) -> int | None:
    """The unlabelled stage that begins nearest to the middle of their rows; None if it is alone."""
    unlabelled = [stage for stage in stages if not stage.given]
    ends = np.cumsum([len(stage.test_rows) for stage in unlabelled])
    if len(ends) < 2:
        return None
    return unlabelled[int(np.abs(2 * ends[:-1] - ends[-1]).argmin())].index + 1


def _parts(spec: StreamSpec, dataset: Dataset) -> list[Rows]:
    """The opening rows, and those of each later stage."""
    total = len(dataset.classes)
    if (opening := count(spec.initial_rows, total)) >= total:
        raise InputError(
            f"scenario {spec.name!r} labels {opening} rows, and the data has only {total}: "
            "lower initial_rows"
        )
    if spec.stage_by is None:
        return np.split(np.arange(total), range(opening, total, count(spec.stage_rows, total)))
    if dataset.dates is None:
        raise InputError(
            "stage_by needs dates, and the data has none: embed it with --date-column, "
            "or add a 'date' array"
        )
    days = read_days(dataset.dates)
    order = np.argsort(days, kind="stable")
    _, firsts = np.unique(period_starts(days[order[opening:]], spec.stage_by), return_index=True)
    return np.split(order, opening + firsts)


def _labelled(opening: Rows, spec: StreamSpec, dataset: Dataset) -> Rows:
    """The first `labelled_rows` of each class. The other opening rows are left out."""
    classes, kept = dataset.classes[opening], np.zeros(len(opening), dtype=bool)
    for class_ in np.unique(classes):
        places = np.flatnonzero(classes == class_)
        kept[places[: count(spec.labelled_rows, len(places))]] = True
    return opening[kept]


def unlabelled_stages(
    spec: UnlabelledSpec, dataset: Dataset, seed: int, validation: bool
) -> list[StageRows]:
    """The names, if they are given, make a stage of their own, which has no rows."""
    random = randomness(DRAWS, seed)
    parts = held_out(spec.test_share, dataset, validation)
    rows, held = (random.permutation(np.concatenate(part)) for part in parts)
    if not len(rows) or not len(held):
        lacking = "held-out" if len(rows) else "training"
        raise InputError(f"scenario {spec.name!r} has no {lacking} rows")
    every = tuple(range(len(dataset.names)))
    stage = StageRows(index=0, introduced=every, rows=rows, test_rows=held)
    if not spec.names_given:
        return [stage]
    return [replace(stage, rows=rows[:0], given="names"), replace(stage, index=1, introduced=())]
