"""Watches a strategy's methods, such as for writes to their inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.strategy import Stage, Strategy

Watch = Callable[[str, Sequence[Any]], AbstractContextManager[object]]
"""Takes a method's name and arguments."""
_METHODS = ("learn", "discover", "scores", "embed", "load_state_dict")


def watched(strategy: Strategy, watch: Watch) -> Strategy:
    """The same instance, as a subclass whose methods run inside `watch`."""
    kind = type(strategy)

    def inside(name: str) -> Callable[..., Any]:
        @wraps(method := getattr(kind, name))
        def call(self: Strategy, *arguments: Any, **keys: Any) -> Any:
            with watch(name, [*arguments, *keys.values()]):
                return method(self, *arguments, **keys)

        return call

    methods = {name: inside(name) for name in _METHODS}
    strategy.__class__ = type(kind.__name__, (kind,), methods)
    return strategy


@contextmanager
def no_writes(method: str, arguments: Sequence[Any]) -> Iterator[None]:
    inputs: dict[str, Tensor | None] = {}
    for each in arguments:
        if isinstance(each, Stage):
            inputs |= {"stage.features": each.features, "stage.views": each.views}
        elif isinstance(each, PrototypeMemory):
            inputs |= {f"the memory's {key}": value for key, value in each._tensors.items()}
        elif isinstance(each, Tensor):
            inputs[f"its argument of shape {tuple(each.shape)}"] = each
    before = {name: value.clone() for name, value in inputs.items() if value is not None}
    yield
    for name, value in inputs.items():
        if value is not None and not torch.equal(value, before[name]):
            raise AssertionError(f"{method} changed {name} in place")
