"""Watches a component's methods, such as for writes to their inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.memory.updates import tensors_of
from neotaxa.plugins.component import Component

Watch = Callable[[str, Sequence[Any]], AbstractContextManager[object]]
"""Takes a method's name and arguments."""
_METHODS = ("learn", "discover", "propose", "update", "scores", "embed", "load_state_dict")


def watched(component: Component, watch: Watch) -> Component:
    """The same instance, as a subclass whose methods run inside `watch`."""
    kind = type(component)

    def inside(name: str) -> Callable[..., Any]:
        @wraps(method := getattr(kind, name))
        def call(self: Component, *arguments: Any, **keys: Any) -> Any:
            with watch(name, [*arguments, *keys.values()]):
                return method(self, *arguments, **keys)

        return call

    methods = {name: inside(name) for name in _METHODS if hasattr(kind, name)}
    component.__class__ = type(kind.__name__, (kind,), methods)
    return component


@contextmanager
def no_writes(method: str, arguments: Sequence[Any]) -> Iterator[None]:
    inputs: dict[str, Tensor | None] = {}
    for each in arguments:
        if isinstance(each, Stage):
            inputs |= {"stage.features": each.features, "stage.views": each.views}
        elif isinstance(each, PrototypeMemory):
            inputs |= {f"the memory's {key}": value for key, value in tensors_of(each).items()}
        elif isinstance(each, Tensor):
            inputs[f"its argument of shape {tuple(each.shape)}"] = each
    before = {name: value.clone() for name, value in inputs.items() if value is not None}
    yield
    for name, value in inputs.items():
        if value is not None and not torch.equal(value, before[name]):
            raise AssertionError(f"{method} changed {name} in place")
