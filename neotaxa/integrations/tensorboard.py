"""A listener that writes what happens in a run, or in an engine, for TensorBoard."""

from collections import Counter
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from neotaxa.base.errors import need
from neotaxa.base.events import Event
from neotaxa.experiment.evaluator import StageEvaluated
from neotaxa.storage.runs import SavedRun, Sweep
from neotaxa.storage.summary import StageScores

__all__ = ["TensorBoard"]

_BY_STAGE = {
    "StageFinished": {"classes": "classes/found"},
    "DriftMeasured": {
        key: f"drift/{key}" for key in ("new_share", "unknown_share", "total_share_change")
    },
}


class TensorBoard:
    """For `run(..., listeners=[TensorBoard(folder)])` or `engine.subscribe(Event, ...)`.

    Each stage is on disk when it ends, so there is nothing to close.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        need("tensorboard", "tensorboard")
        self._folder, self._steps = Path(folder), Counter[str]()
        self._due: list[tuple[str, Any, int]] = []

    def __call__(self, event: Event) -> None:
        self._note(type(event).__name__, vars(event))
        if isinstance(event, StageEvaluated):
            self._note_scores(event.scores)
        if type(event).__name__ in ("StageFinished", "StageEvaluated"):
            self._write()

    def _note(self, kind: str, fields: Mapping[str, Any]) -> None:
        stage = fields["stage"]
        self._due += [(tag, fields[key], stage) for key, tag in _BY_STAGE.get(kind, {}).items()]
        if kind == "ValuesLogged":
            for key, value in fields["values"].items():
                tag = f"stage_{stage}/{key}"
                self._due.append((tag, value, self._steps[tag]))
                self._steps[tag] += 1
        elif "false_alarm_rate" in fields:
            self._due.append((f"alarms/{kind}", 1, stage))

    def _note_scores(self, scores: StageScores) -> None:
        values = {f"accuracy/{key}": value for key, value in scores.figures().items()}
        values |= {
            "classes/true": scores.classes_true,
            "ece": scores.ece,
            "seconds": scores.seconds,
        }
        self._due += [(tag, value, scores.stage) for tag, value in values.items()]

    def _write(self) -> None:
        with need("torch.utils.tensorboard", "tensorboard").SummaryWriter(self._folder) as writer:
            for tag, value, step in self._due:
                if value is not None:
                    (writer.add_text if isinstance(value, str) else writer.add_scalar)(
                        tag, value, step
                    )
        self._due.clear()


def log_sweep(sweep: Path, folder: Path) -> None:
    """From the saved runs, since they may have run on other machines. Not public."""
    for entry in Sweep.read(sweep).runs:
        if not entry.error and not (folder / entry.folder).exists():
            run, board = SavedRun(sweep / entry.folder), TensorBoard(folder / entry.folder)
            for event in run.events():
                board._note(event["event"], event)
            for scores in run.summary.stages:
                board._note_scores(scores)
            board._write()
