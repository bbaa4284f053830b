"""From each stage's predictions to its scores, and from those to a run's summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neotaxa.metrics.accuracy import (
    Ints,
    Mask,
    agreement,
    bias,
    class_accuracy,
    correct_under,
    correct_when_matched,
    extend_frozen,
    mean_of,
    open_set,
    percent,
    split_accuracy,
)
from neotaxa.metrics.calibration import calibration_error, reliability
from neotaxa.metrics.findings import Timeline, dominant, findings
from neotaxa.metrics.forgetting import forgetting, max_drop
from neotaxa.storage.summary import (
    Accuracy,
    ClassMatrix,
    Cost,
    Discovery,
    Forgetting,
    Overall,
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
    """The scored rows, as row numbers of the dataset."""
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
    emerging: Ints | None = None
    """The classes that make up half of one of the first emerging groups."""


_BY_ROW = ("rows", "truth", "predicted", "rejected", "confidence", "floor", "ceiling", "domain")


def _pooled(stages: Sequence[Predictions], first: int) -> tuple[Predictions, Ints]:
    """The last stage with the scored rows of all from `first` on, and each row's stage."""
    joined: dict[str, Any] = {
        key: np.concatenate([getattr(stage, key) for stage in stages[first:]])
        for key in _BY_ROW
        if getattr(stages[-1], key) is not None
    }
    sizes = [len(stage.truth) for stage in stages[first:]]
    return replace(stages[-1], **joined), np.repeat(np.arange(first, len(stages)), sizes)


class Scorer:
    """Scores stages in order, remembering which classes came when and what each id stands for.

    scoring: with `whole_stream`, a stage's scores cover the unlabelled stages so far as one.
    labelled_start: whether stage 0 gives its classes. If not, no class is initial.
    """

    def __init__(
        self,
        names: Sequence[str],
        domains: Sequence[str] = (),
        scoring: str = "held_out",
        labelled_start: bool = True,
    ) -> None:
        self._names, self._domains, self._scoring = names, domains, scoring
        self._first_unlabelled = int(labelled_start)
        self._timeline = Timeline()
        self._history: list[Predictions] = []
        self._arrived: list[int] = []
        self._n_initial = 0
        self._frozen: dict[int, int] = {}
        self._initial_held: list[float | None] = []
        self._initial_of: dict[str, list[float | None]] = {"floor": [], "ceiling": []}
        self.stages: list[StageScores] = []

    def add(self, stage: Predictions, cost: Cost) -> StageScores:
        index, known = len(self.stages), list(self._arrived)
        is_start = index < self._first_unlabelled
        self._history.append(stage)
        self._arrived += stage.introduced.tolist()
        if is_start:
            self._n_initial = len(self._arrived)
        else:
            self._follow(index, stage)
        scored, stage_of = self._scored()
        truth, predicted = scored.truth, scored.predicted
        is_old, is_initial = self._splits(truth, stage_of)
        if len(stage.pinned):
            self._frozen |= dict(zip(stage.born.tolist(), stage.pinned.tolist(), strict=True))
        else:
            self._frozen = extend_frozen(
                self._frozen, stage.born.tolist(), stage.predicted, stage.truth
            )

        def matched(ids: Ints) -> Mask:
            return correct_when_matched(ids, truth, is_old, is_initial)

        correct, held = matched(predicted), correct_under(self._frozen, predicted, truth)
        floor, ceiling = matched(scored.floor), matched(scored.ceiling)
        names = [self._names[class_] for class_ in self._arrived]
        per_class = class_accuracy(correct, truth, self._arrived)
        per_class_held = class_accuracy(held, truth, self._arrived)
        real = stage.stream_truth >= 0
        stream = percent(
            correct_when_matched(stage.stream_assigned[real], stage.stream_truth[real])
        )
        bins = reliability(scored.confidence, correct)
        predicted_old = ~np.isin(stage.predicted, stage.born)
        was_known = np.isin(stage.truth, known)
        scores = StageScores(
            **split_accuracy(correct, is_old).model_dump(),
            **agreement(predicted, truth),
            **cost.model_dump(),
            hard=split_accuracy(correct, is_initial),
            frozen_ids=split_accuracy(held, is_old),
            floor=split_accuracy(floor, is_old),
            ceiling=split_accuracy(ceiling, is_old),
            stage=index,
            rows=len(stage.stream_rows),
            stream=None if is_start else stream,
            outliers_rejected=percent(stage.stream_assigned[~real] < 0),
            known_rejected=percent(scored.rejected),
            ece=calibration_error(bins),
            reliability=bins,
            classes_found=len(stage.born) + (self.stages[-1].classes_found if index else 0),
            classes_true=len(self._arrived),
            new_found=0 if is_start else len(stage.born),
            new_true=0 if is_start else len(stage.introduced),
            bias=bias(was_known, predicted_old, stage.old_mass, per_class[: self._n_initial]),
            open_set=open_set(self._as_known(stage), stage.truth, known) if index else None,
            per_domain=self._per_domain(scored, correct),
            spectral=self._spectral(stage),
            per_class=dict(zip(names, per_class, strict=True)),
            per_class_frozen_ids=dict(zip(names, per_class_held, strict=True)),
        )
        self.stages.append(scores)
        self._initial_held.append(percent(held[is_initial]))
        self._initial_of["floor"].append(percent(floor[is_initial]))
        self._initial_of["ceiling"].append(percent(ceiling[is_initial]))
        return scores

    def _follow(self, index: int, stage: Predictions) -> None:
        """Note what came, was born and was noticed in a stage after the labelled start."""
        newborn = (stage.stream_truth[stage.stream_assigned == id_] for id_ in stage.born)
        emerging = [] if stage.emerging is None else stage.emerging.tolist()
        self._timeline.add(index, stage.introduced, stage.born, [*dominant(newborn), *emerging])

    def _scored(self) -> tuple[Predictions, Ints]:
        """The rows that the latest scores cover, and each one's stage."""
        last = len(self._history) - 1
        is_whole = self._scoring == "whole_stream"
        return _pooled(self._history, min(self._first_unlabelled, last) if is_whole else last)

    def _splits(self, truth: Ints, stage_of: Ints) -> tuple[Mask, Mask]:
        """Which rows' classes are from before their stage, and which from the labelled start.

        The latter count as old even in stage 0, which has no new classes to tell apart.
        """
        arrival = np.full(len(self._names), -1)
        arrival[list(self._timeline.arrived)] = list(self._timeline.arrived.values())
        return arrival[truth] < stage_of, arrival[truth] < 0

    def _overall(self, since: int) -> Overall:
        """Of the stages from `since` on, under the match that the last scores used."""
        scored, stage_of = self._scored()
        truth, kept = scored.truth, stage_of >= since
        splits = self._splits(truth, stage_of)
        answers = {"accuracy": scored.predicted, "floor": scored.floor, "ceiling": scored.ceiling}
        on_stream = self._scoring != "held_out"
        counted = _pooled(self._history, self._first_unlabelled)[0] if on_stream else scored
        fields = findings(self._timeline, counted.predicted, counted.truth, on_stream, since)
        for key, ids in answers.items():
            fields[key] = percent(correct_when_matched(ids, truth, *splits)[kept])
        return Overall.model_validate(fields | agreement(scored.predicted[kept], truth[kept]))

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

    def summary(self, second_half: int | None = None, **header: Any) -> Summary:
        """The whole run. `header` holds the fields of `Summary` that describe it.

        second_half: the stage with which that of a whole stream begins.
        """
        stages, last = self.stages, self.stages[-1]
        matrix = ClassMatrix(
            classes=list(last.per_class),
            matched=[[s.per_class.get(name) for s in stages] for name in last.per_class],
            frozen_ids=[[s.per_class_frozen_ids.get(n) for s in stages] for n in last.per_class],
        )
        matched = forgetting([s.hard.old for s in stages], last.old, matrix.matched)
        frozen = forgetting(self._initial_held, last.frozen_ids.old, matrix.frozen_ids)
        references = {key: max_drop(each) for key, each in self._initial_of.items()}
        mean = _mean_scores(stages[self._first_unlabelled :])
        return Summary(
            **header,
            final=_mean_scores([last]),
            mean=mean,
            forgetting=Forgetting(**matched.model_dump(), frozen_ids=frozen, **references),
            discovery=Discovery(mean_new=mean.new, final_discovered=last.hard.new),
            count_error=count_error([s.new_found for s in stages], [s.new_true for s in stages]),
            stages=stages,
            class_matrix=matrix,
            overall=self._overall(since=0),
            second_half=None if second_half is None else self._overall(second_half),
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
