"""Watches a strategy's methods for writes to their inputs and for tensors on the wrong device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from neotaxa.stream.memory import PrototypeMemory
from neotaxa.stream.strategy import Stage, Strategy

Watch = Callable[[str, Sequence[Any]], AbstractContextManager[object]]
"""Takes a method's name and arguments."""

_FACTORIES = {
    "arange", "as_tensor", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn",
    "randperm", "tensor", "zeros",
}  # fmt: skip
_MAY_MIX = {"__getitem__", "__setitem__", "copy_", "_has_compatible_shallow_copy_type", "__set__"}


def watched(strategy: Strategy, watch: Watch) -> Strategy:
    """The same instance, as a subclass whose methods run inside `watch`."""
    kind = type(strategy)

    def inside(name: str) -> Callable[..., Any]:
        @wraps(method := getattr(kind, name))
        def call(self: Strategy, *arguments: Any, **keys: Any) -> Any:
            with watch(name, [*arguments, *keys.values()]):
                return method(self, *arguments, **keys)

        return call

    methods = {name: inside(name) for name in ("learn", "discover", "scores", "embed")}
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


class AsOnGpu(TorchFunctionMode):
    """Fails on a CPU where CUDA would. It marks the tensors that would then stay on the host."""

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        given = [*args, *kwargs.values()]
        tensors = _tensors(given)
        host = [each for each in tensors if _on_host(each)]
        if name in ("numpy", "__array__") and not host and not kwargs.get("force"):
            raise AssertionError("a tensor on the device goes to NumPy without .cpu()")
        # A tensor without dimensions mixes with any device.
        if (
            len(host) < len(tensors)
            and any(each.ndim for each in host)
            and name not in _MAY_MIX
            and name != "to"
        ):
            raise AssertionError(
                f"`{name}` mixes the device's tensors with one made without device="
            )

        if name in _FACTORIES and not tensors:
            stays = kwargs.get("device") in (None, "cpu")
            if stays and kwargs.get("generator") in self.on_device:
                raise AssertionError(f"`{name}` draws from stage.generator without device=")
        elif name in ("cpu", "to") or "device" in kwargs:
            moves = any(isinstance(each, torch.device | Tensor) for each in given[1:])
            to_host = name == "cpu" or any(
                isinstance(each, str) and each == "cpu" for each in given
            )
            stays = to_host or (bool(host) and not moves)
        else:
            stays = (
                bool(tensors)
                and _on_host(tensors[0])
                and (len(host) == len(tensors) or name in _MAY_MIX)
            )

        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and args and result is args[0] and _on_host(result) != stays:
            result = result.view_as(result)  # A move that is none on a CPU returns its input.
        for each in _tensors([result]):
            each._neotaxa_on_host = stays  # type: ignore[attr-defined]
        return result

    def __init__(self, method: str, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.on_device = [each.generator for each in arguments if isinstance(each, Stage)]


def _on_host(tensor: Tensor) -> bool:
    return bool(getattr(tensor, "_neotaxa_on_host", False))


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    nested = (each if isinstance(each, list | tuple) else [each] for each in values)
    return [each for group in nested for each in group if isinstance(each, Tensor)]
