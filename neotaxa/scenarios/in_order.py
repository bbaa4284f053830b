"""A stream in its own order, cut by row count or by date."""

from collections.abc import Sequence

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.data.dates import period_starts, read_days
from neotaxa.scenarios.sampling import count
from neotaxa.scenarios.spec import StreamSpec
from neotaxa.scenarios.stage_rows import Rows, StageRows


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
