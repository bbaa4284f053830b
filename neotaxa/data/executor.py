"""Where the tasks of a sweep or an embedding run: here, or on Ray."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from importlib.metadata import entry_points
from typing import Any, Protocol, TypeVar

from neotaxa.base.errors import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")


class Executor(Protocol):
    def map(
        self, work: Callable[[Any, Task], Result], shared: Any, tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result | Exception]]:
        """Each task with `work(shared, task)` or what that raised, in the order that they end.

        `shared` is sent once. Tasks are taken as there is room for them.
        """


def on_ray(
    address: str, device: str, gpus_per_task: float | None
) -> AbstractContextManager[Executor]:
    """It is found as an entry point, since integrations lie above their callers."""
    start = entry_points(group="neotaxa.executors")["ray"].load()
    executor: AbstractContextManager[Executor] = start(address, device, gpus_per_task)
    return executor


def check_ray_options(address: str | None, gpus_per_task: float | None) -> None:
    if gpus_per_task is None:
        return
    if address is None:
        raise InputError("--gpus-per-task needs --ray")
    if not 0 <= gpus_per_task <= 1:
        raise InputError(f"--gpus-per-task is a share of one GPU, from 0 to 1, not {gpus_per_task}")
