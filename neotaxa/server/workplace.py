"""The model as a server holds it: one change at a time, and predictions all the while."""

import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Depends, Request

from neotaxa.base.errors import InputError, StrategyError
from neotaxa.base.progress import Watcher
from neotaxa.live.model import Model
from neotaxa.live.outcome import Outcome
from neotaxa.server.bodies import change, rows_of
from neotaxa.server.warnings import hearing
from neotaxa.storage.pointer import Pointer


class BusyError(InputError):
    """Another change is under way."""


@dataclass(frozen=True)
class Job:
    """The latest upload."""

    name: str
    state: Literal["running", "done", "failed"] = "running"
    step: str = "Reading"
    done: int = 0
    total: int = 0
    result: dict[str, Any] | None = None
    error: str | None = None


class Workplace:
    """`model` is for reading and predicting. Changes have their own, with its own encoder."""

    def __init__(self, folder: Path, **options: Any) -> None:
        self.model, self._writer = (Model.open(folder, uploads=True, **options) for _ in range(2))
        self.predictor = ThreadPoolExecutor(1, "predict")
        self.job: Job | None = None
        self._changer, self._turn = ThreadPoolExecutor(1, "change"), threading.Lock()
        self._handover = threading.Lock()
        self._suggested: tuple[tuple[int, int, int], list[dict[str, Any]]] | None = None

    @contextmanager
    def started(self) -> Iterator[None]:
        """A change that is under way is completed at the end."""
        with self.predictor, self._changer:
            self.predictor.submit(self._warm_up)
            yield

    @property
    def is_busy(self) -> bool:
        return self._turn.locked()

    @contextmanager
    def changing(self, snapshot: int | None) -> Iterator[Model]:
        self._take_turn()
        try:
            yield self._writer.expecting(snapshot)
        finally:
            self._turn.release()

    def changed(self, snapshot: int | None, act: Callable[[Model], Outcome]) -> dict[str, Any]:
        with self.changing(snapshot) as model, hearing() as heard:
            return change(act(model), heard)

    def start(self, file: Path, act: Callable[[Model, Watcher], Outcome], files: ExitStack) -> Job:
        """In the background. It takes over `files`, which it closes at the end."""
        self._take_turn()
        self.job = job = Job(file.name)
        self._changer.submit(self._run, job, str(file.parent), act, files.pop_all())
        return job

    def suggestions(self, rows: int) -> list[dict[str, Any]]:
        pointer = Pointer.read(self.model.folder)
        # The newest number tells of a `forget`, which holds even after a rollback.
        key, kept = (pointer.snapshot, max(pointer.kept), rows), self._suggested
        if kept is None or kept[0] != key:
            if self.job and self.job.state == "running":
                raise self._busy()
            with hearing():
                self._suggested = kept = key, rows_of(self._writer.suggest(rows))
        return kept[1]

    def _run(
        self, job: Job, folder: str, act: Callable[[Model, Watcher], Outcome], files: ExitStack
    ) -> None:
        def tell(step: str, done: int, total: int) -> None:
            self.job = replace(job, step=step, done=done, total=total)

        def plain(message: object) -> str:
            return str(message).replace(f"{folder}/", "").replace(f"{folder}\\", "")

        try:
            with files, hearing() as heard:
                outcome = act(self._writer, tell)
            ended = replace(job, state="done", result=change(outcome, [*map(plain, heard)]))
        except Exception as error:
            if not isinstance(error, InputError | StrategyError | OSError):
                traceback.print_exc()
            ended = replace(job, state="failed", error=plain(error))
        with self._handover:  # Whoever sees the job ended must find the turn free.
            self.job = ended
            self._turn.release()

    def _take_turn(self) -> None:
        with self._handover:
            if not self._turn.acquire(blocking=False):
                raise self._busy()

    def _busy(self) -> BusyError:
        is_upload = self.job and self.job.state == "running"
        what = f"{self.job.name} is being read" if self.job and is_upload else "it is being changed"
        return BusyError(f"the model is busy: {what}; try again when that is done")

    def _warm_up(self) -> None:
        """Loading the encoder takes seconds. Whatever fails here fails again for a request."""
        with suppress(InputError), hearing():
            if (kind := self.model.status()["kind"]) == "images":
                from PIL import Image

                self.model.predict([Image.new("RGB", (32, 32))])
            elif kind:
                self.model.predict(["hello"])


async def _workplace(request: Request) -> Workplace:
    work: Workplace = request.app.state.work
    return work


Work = Annotated[Workplace, Depends(_workplace)]
