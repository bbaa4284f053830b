"""From each stage's predictions to its scores, and from those to a run's summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.metrics.accuracy import (
    Ints,
    Mask,
    class_accuracy,
    correct_under,
    correct_when_matched,
    extend_frozen,
    mean_of,
    percent,
    split_accuracy,
)
from neotaxa.metrics.bias import bias
from neotaxa.metrics.calibration import calibration_error, reliability
from neotaxa.metrics.forgetting import forgetting
from neotaxa.metrics.open_set import open_set
from neotaxa.storage.summary import (
    Accuracy,
    ClassMatrix,
    Cost,
    Discovery,
    Forgetting,
    Scores,
    Spectral,
    StageScores,
    Summary,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """One stage's answers beside the truth. Classes are positions in the run's class names."""

    introduced: Ints
    """The classes that arrived in this stage."""
    born: Ints
    """The ids born in this stage."""
    pinned: Ints
    """The class that each id in `born` was labelled as; empty in an unlabelled stage."""
    stream_rows: Ints
    stream_truth: Ints
    """-1 for an outlier."""
    stream_assigned: Ints
    rows: Ints
    """The held-out rows, as row numbers of the dataset."""
    truth: Ints
    predicted: Ints
    rejected: Mask
    confidence: NDArray[np.float32]
    floor: Ints
    ceiling: Ints
    old_mass: float
    """Mean probability of the ids born before this stage."""
    domain: Ints | None = None
    """Of each held-out row."""
    spectral: NDArray[np.float64] | None = None
    """A row of `Spectral`'s fields for each of `introduced`."""


class Scorer:
    """Scores stages in order, remembering which classes came when and what each id stands for."""

    def __init__(self, names: Sequence[str], domains: Sequence[str] = ()) -> None:
        self._names, self._domains = names, domains
        self._arrived: list[int] = []
        self._n_initial = 0
        self._frozen: dict[int, int] = {}
        self._initial_held: list[float | None] = []
        self.stages: list[StageScores] = []

    def add(self, stage: Predictions, cost: Cost) -> StageScores:
        index, truth, predicted = len(self.stages), stage.truth, stage.predicted
        is_old = np.isin(truth, self._arrived)
        is_initial = np.isin(truth, self._arrived[: self._n_initial])
        known = list(self._arrived)
        self._arrived += stage.introduced.tolist()
        self._n_initial = self._n_initial or len(self._arrived)
        if len(stage.pinned):
            self._frozen |= dict(zip(stage.born.tolist(), stage.pinned.tolist(), strict=True))
        else:
            self._frozen = extend_frozen(self._frozen, stage.born.tolist(), predicted, truth)

        def matched(ids: Ints) -> Mask:
            return correct_when_matched(ids, truth, is_old, is_initial)

        correct, held = matched(predicted), correct_under(self._frozen, predicted, truth)
        names = [self._names[class_] for class_ in self._arrived]
        per_class = class_accuracy(correct, truth, self._arrived)
        per_class_held = class_accuracy(held, truth, self._arrived)
        # Stage 0 has no new classes to tell apart: it is reported as all old.
        soft, hard = (is_old, is_initial) if index else (~is_old, ~is_old)
        real = stage.stream_truth >= 0
        stream = percent(
            correct_when_matched(stage.stream_assigned[real], stage.stream_truth[real])
        )
        bins = reliability(stage.confidence, correct)
        predicted_old = ~np.isin(predicted, stage.born)
        scores = StageScores(
            **split_accuracy(correct, soft).model_dump(),
            **cost.model_dump(),
            hard=split_accuracy(correct, hard),
            frozen_ids=split_accuracy(held, soft),
            floor=split_accuracy(matched(stage.floor), soft),
            ceiling=split_accuracy(matched(stage.ceiling), soft),
            stage=index,
            rows=len(stage.stream_rows),
            stream=stream if index else None,
            outliers_rejected=percent(stage.stream_assigned[~real] < 0),
            known_rejected=percent(stage.rejected),
            ece=calibration_error(bins),
            reliability=bins,
            classes_found=len(stage.born) + (self.stages[-1].classes_found if index else 0),
            classes_true=len(self._arrived),
            new_found=len(stage.born) if index else 0,
            new_true=len(stage.introduced) if index else 0,
            bias=bias(is_old, predicted_old, stage.old_mass, per_class[: self._n_initial]),
            open_set=open_set(self._as_known(stage), truth, known) if index else None,
            per_domain=self._per_domain(stage, correct),
            spectral=self._spectral(stage),
            per_class=dict(zip(names, per_class, strict=True)),
            per_class_frozen_ids=dict(zip(names, per_class_held, strict=True)),
        )
        self.stages.append(scores)
        self._initial_held.append(percent(held[hard]))
        return scores

    def _as_known(self, stage: Predictions) -> Ints:
        """The class that each row's id stands for, with -1 for the ids born in this stage."""
        older = {id_: class_ for id_, class_ in self._frozen.items() if id_ not in stage.born}
        return np.array([older.get(id_, -1) for id_ in stage.predicted.tolist()])

    def _per_domain(self, stage: Predictions, correct: Mask) -> dict[str, float | None]:
        present = [] if stage.domain is None else np.unique(stage.domain).tolist()
        return {self._domains[each]: percent(correct[stage.domain == each]) for each in present}

    def _spectral(self, stage: Predictions) -> dict[str, Spectral]:
        rows = [] if stage.spectral is None else stage.spectral.tolist()
        return {
            self._names[class_]: Spectral(**dict(zip(Spectral.model_fields, row, strict=True)))
            for class_, row in zip(stage.introduced.tolist(), rows, strict=False)
        }

    def summary(self, **header: Any) -> Summary:
        """The whole run. `header` holds the fields of `Summary` that describe it."""
        stages, last = self.stages, self.stages[-1]
        matrix = ClassMatrix(
            classes=list(last.per_class),
            matched=[[s.per_class.get(name) for s in stages] for name in last.per_class],
            frozen_ids=[[s.per_class_frozen_ids.get(n) for s in stages] for n in last.per_class],
        )
        matched = forgetting([s.hard.old for s in stages], last.old, matrix.matched)
        frozen = forgetting(self._initial_held, last.frozen_ids.old, matrix.frozen_ids)
        mean = _mean_scores(stages[1:])
        return Summary(
            **header,
            final=_mean_scores([last]),
            mean=mean,
            forgetting=Forgetting(**matched.model_dump(), frozen_ids=frozen),
            discovery=Discovery(mean_new=mean.new, final_discovered=last.hard.new),
            count_error=count_error([s.new_found for s in stages], [s.new_true for s in stages]),
            stages=stages,
            class_matrix=matrix,
        )


def count_error(found: Sequence[int], true: Sequence[int]) -> float | None:
    """Sum of |found - true| new classes per stage, over the sum of true; None if that is 0."""
    missed = sum(abs(a - b) for a, b in zip(found, true, strict=True))
    return missed / sum(true) if sum(true) else None


def _mean_scores(stages: Sequence[Scores]) -> Scores:
    def mean(accuracies: Sequence[Accuracy]) -> dict[str, float | None]:
        return {key: mean_of(getattr(a, key) for a in accuracies) for key in Accuracy.model_fields}

    others = [key for key in Scores.model_fields if key not in Accuracy.model_fields]
    nested = {key: mean([getattr(stage, key) for stage in stages]) for key in others}
    return Scores.model_validate(mean(stages) | nested)
