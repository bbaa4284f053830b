"""The schema of `summary.json`. Accuracies are in percent; None marks a group with no rows."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from neotaxa.base.text import counted

_STAGE_COLUMNS = ("stream", "classes_found", "classes_true", "ece", "seconds", "peak_memory_mb")
_NEARLY_ALL = 99


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Accuracy(_Record):
    all: float | None
    old: float | None
    new: float | None


class Bias(_Record):
    """Happy's diagnostics. The first three compare the heads born in this stage with the rest."""

    probability_gap: float | None
    new_as_old: float | None
    old_as_new: float | None
    initial_variance: float | None
    hardest_initial: float | None


class OpenSet(_Record):
    """The classes from before a stage are known, and all others count as one unknown class."""

    os: float | None
    """Mean recall over the known classes and the unknown one."""
    os_star: float | None
    """Mean recall over the known classes."""
    unk: float | None
    """Recall of the unknown class."""
    hos: float | None
    """Harmonic mean of `os_star` and `unk`."""


class Spectral(_Record):
    """NSCL's diagnostics of one new class, each from 0 to 1."""

    residual: float
    """The part of the class that the graph's leading eigenvectors miss."""
    residual_alone: float
    """The same in a graph without the known classes. If it is higher, they helped."""
    ignorance: float
    coverage: float


class Bin(_Record):
    """The rows whose confidence is at most `upper` and above the bin before. All in percent."""

    upper: float
    rows: int
    confidence: float
    accuracy: float


class Cost(_Record):
    seconds: float
    start_memory_mb: float
    peak_memory_mb: float
    peak_gpu_memory_mb: float | None


class Scores(Accuracy):
    """Accuracy under a fresh match with the soft split, and the other ways to measure it."""

    hard: Accuracy
    frozen_ids: Accuracy
    floor: Accuracy
    ceiling: Accuracy

    def figures(self) -> dict[str, float | None]:
        """The main ones, flat."""
        others = {key: getattr(self, key).all for key in ("frozen_ids", "floor", "ceiling")}
        return {"all": self.all, "old": self.old, "new": self.new, **others}


class StageScores(Scores, Cost):
    stage: int
    rows: int
    stream: float | None
    outliers_rejected: float | None
    known_rejected: float | None
    ece: float
    reliability: list[Bin]
    classes_found: int
    classes_true: int
    new_found: int
    new_true: int
    bias: Bias
    open_set: OpenSet | None
    per_domain: dict[str, float | None]
    spectral: dict[str, Spectral]
    per_class: dict[str, float | None]
    per_class_frozen_ids: dict[str, float | None]
    nmi: float | None = None
    ari: float | None = None


class Overall(_Record):
    """The end result of a run, or of the second half of a stream."""

    accuracy: float | None
    floor: float | None
    ceiling: float | None
    nmi: float
    ari: float
    born: int
    """Classes that the engine created after any labelled start."""
    found: int
    eligible: int
    """The new classes that could have been found."""
    false: int
    """Of those born."""
    delay: float | None
    """Mean stages from a found class's first row to its birth."""
    early_warning: float | None
    """Percent of the eligible classes that were born or emerging by their second stage."""


class ForgettingVariants(_Record):
    initial_max_drop: float | None
    initial_minus_final_old: float | None
    mean_class_drop: float | None
    mean_since_arrival: float | None


class Forgetting(ForgettingVariants):
    frozen_ids: ForgettingVariants
    floor: float | None = None
    """Its `initial_max_drop`. None in a run that was saved before it was measured."""
    ceiling: float | None = None


class Discovery(_Record):
    mean_new: float | None
    final_discovered: float | None


class ClassMatrix(_Record):
    """A row per class in order of arrival, a column per stage; None before the class arrives."""

    classes: list[str]
    matched: list[list[float | None]]
    frozen_ids: list[list[float | None]]


class Discovered(_Record):
    id: int
    name: str
    count: int
    born: int
    typical: list[int | str]
    """Items of the dataset, or its row numbers if it has none."""
    terms: list[str]


def last_blocks(n: int) -> str:
    return {0: "nothing", 1: "last block"}.get(n, f"last {n} blocks")


class Summary(_Record):
    scenario: str
    strategy: str
    discoverer: str | None = None
    """None if the strategy never asks one."""
    classifier: str | None = None
    """None if the strategy predicts in its own way."""
    seed: int
    eval: str
    privileged: list[str]
    anchors: str | None = None
    scored_on: str = "held_out"
    final: Scores
    mean: Scores
    forgetting: Forgetting
    discovery: Discovery
    count_error: float | None
    stages: list[StageScores]
    class_matrix: ClassMatrix
    discovered: list[Discovered] = []
    overall: Overall | None = None
    """None in a run that was saved before it was measured."""
    second_half: Overall | None = None
    """Of a whole stream in its own order: the stages that a validation run leaves out."""
    train_blocks: int = 0
    """Of the encoder's last blocks, how many the strategy trained."""
    recent_rows: int = 0
    """The most rows of earlier stages that it kept beside the waiting ones."""
    encoder: str | None = None
    """None if the data does not name it."""
    trained: str | None = None
    """What of it the run changed, in words. None in a run that was saved before it was noted."""

    @property
    def learned_nothing(self) -> bool:
        """Whether new classes came, and all their rows were wrong or went to old classes."""
        stages = [each for each in self.stages if each.new_true and each.new is not None]
        is_lost = (not e.new or (e.bias.new_as_old or 0) > _NEARLY_ALL for e in stages)
        return bool(stages) and all(is_lost) and self.strategy != "frozen"

    @property
    def network(self) -> dict[str, str]:
        """Its encoder and what was trained, as tables give them."""
        trained = self.trained or last_blocks(self.train_blocks)
        return {"encoder": self.encoder or "not named", "trained": trained}

    def by_stage(self) -> list[dict[str, Any]]:
        """The main figures, flat."""
        return [
            {"stage": stage.stage}
            | stage.figures()
            | {key: getattr(stage, key) for key in _STAGE_COLUMNS}
            | {"privileged": ", ".join(self.privileged), "nmi": stage.nmi, "ari": stage.ari}
            for stage in self.stages
        ]

    @property
    def method(self) -> str:
        """The strategy with its parts, as a title."""
        trained = counted(self.train_blocks, "trained block") if self.train_blocks else None
        parts = ", ".join(filter(None, (self.discoverer, self.classifier, trained)))
        return f"{self.strategy} ({parts})" if parts else self.strategy

    @property
    def rows_scored(self) -> str:
        """A word for them, to stand before "rows" or "accuracy"."""
        if self.scored_on == "whole_stream":
            return "whole-stream" if self.eval == "test" else "first-half"
        return "stream" if self.scored_on == "stream" else self.eval

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)

    @property
    def peak_memory_mb(self) -> float:
        return max(stage.peak_memory_mb for stage in self.stages)

    @property
    def added_memory_mb(self) -> float:
        """Above what the process held already, such as its libraries and the data."""
        return self.peak_memory_mb - min(stage.start_memory_mb for stage in self.stages)
