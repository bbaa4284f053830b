"""Tasks of a sweep or an embedding on Ray, which is imported only when it is asked for."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from neotaxa.base.errors import InputError, need

Task = TypeVar("Task")
Result = TypeVar("Result")
_RETRIES = 3
"""After a lost worker. A task that raises is not tried again."""


@dataclass(frozen=True)
class Executor:
    ray: Any
    cpus: float
    gpus: float

    def map(
        self, work: Callable[[Any, Task], Result], shared: Any, tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result | Exception]]:
        """Each task with `work(shared, task)` or what that raised, in the order that they end.

        `shared` is sent once. Tasks are taken as there is room for them.
        """
        ray, due, running = self.ray, iter(tasks), dict[Any, Task]()
        resources = {"num_cpus": self.cpus, "num_gpus": self.gpus}
        remote = ray.remote(max_retries=_RETRIES, max_calls=0, **resources)(work).remote
        stored = ray.put(shared)
        while True:
            room = 2 + int(2 * ray.cluster_resources().get("CPU", 0) / self.cpus)
            for task in islice(due, max(room - len(running), 0)):
                running[remote(stored, task)] = task
            if not running:
                return
            (ended,), _ = ray.wait([*running])
            yield running.pop(ended), self._result(ended)

    def _result(self, reference: Any) -> Any:
        try:
            return self.ray.get(reference)
        except self.ray.exceptions.RayTaskError as error:
            error.cause.add_note(f"On the worker: {error}")
            return error.cause
        except self.ray.exceptions.RayError as error:
            return error


@contextmanager
def on_ray(
    address: str, device: str, gpus_per_task: float | None, threads: int
) -> Iterator[Executor]:
    """A Ray that the caller has started is used as it is, and left running."""
    ray = need("ray", "ray")
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address == "local":
                stack.enter_context(_on_this_machine_alone())
            stack.callback(ray.shutdown)
            try:
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"cannot reach Ray at {address}: {error}") from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        has_gpu = any(node.get("GPU") for node in nodes)
        wants_gpu = device.startswith("cuda") or (device == "auto" and has_gpu)
        gpus = float(wants_gpu) if gpus_per_task is None else gpus_per_task
        if gpus and not has_gpu and address == "local":  # A cluster may yet add one.
            raise InputError("Ray finds no GPU on this machine; pass --device cpu")
        yield Executor(
            ray, min(threads, max(node.get("CPU", 0) for node in nodes) or threads), gpus
        )


@contextmanager
def _on_this_machine_alone() -> Iterator[None]:
    """Keeps a local Ray on the loopback address, and from contacting anything.

    Ray has no option against its dashboard process, which asks cloud providers' metadata
    services where it runs even when usage reports are off. Tasks do not need that process.
    """
    from unittest.mock import patch

    switches = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, switches),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False, create=True),
        patch("ray._private.node.Node.start_api_server", create=True),
    ):
        yield


def check_ray_options(address: str | None, gpus_per_task: float | None) -> None:
    if gpus_per_task is None:
        return
    if address is None:
        raise InputError("--gpus-per-task needs --ray")
    if not 0 <= gpus_per_task <= 1:
        raise InputError(f"--gpus-per-task is a share of one GPU, from 0 to 1, not {gpus_per_task}")
