"""Fails on a CPU where CUDA would, by marking the storage that would then be on the host."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from neotaxa.memory.stage import Stage

Place = Literal["host", "device", "either"]
"""The word "cpu" means either, since it is also the name of this machine's device."""

_FACTORIES = {
    "arange", "as_tensor", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn",
    "randperm", "tensor", "zeros",
}  # fmt: skip
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}
_MARK = "_neotaxa_place"


class AsOnGpu(TorchFunctionMode):
    def __init__(self, method: str = "", arguments: Sequence[Any] = ()) -> None:
        super().__init__()
        self._generators = [each.generator for each in arguments if isinstance(each, Stage)]

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "__self__", None) is Tensor.is_cpu and _place(args[0]) == "device":
            return False
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        tensors = _tensors([*args, *kwargs.values()])
        place = _destination(name, args, kwargs)
        if place is None:
            _refuse_mixing(name, args, tensors, kwargs)
            places = {*map(_place, tensors[:1] if name == "__getitem__" else tensors)}
            place = "device" if "device" in places else "host" if places == {"host"} else "either"
        if place == "host" and kwargs.get("generator") in self._generators:
            raise AssertionError(f"`{name}` draws from stage.generator without device=")

        result = func(*args, **kwargs)
        moves = name in ("cpu", "to", "type_as", "as_tensor")
        if moves and _place(result) != place:
            result = result.clone()  # On a CPU, a move returns its input.
        given = {id(each.untyped_storage()) for each in tensors}
        for storage in (each.untyped_storage() for each in _tensors([result])):
            if id(storage) not in given and name != "__get__":
                setattr(storage, _MARK, place)
        return result


def _destination(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Place | None:
    """Where a call says that its result goes, if it does."""
    for target in (kwargs.get("device"), *(args[1:] if name in ("to", "type_as") else ())):
        if isinstance(target, Tensor):
            return _place(target)
        if isinstance(target, torch.device | str):
            return "either" if isinstance(target, str) else "device"
    is_new = name in _FACTORIES and not _tensors(args)
    return "host" if is_new or name == "cpu" else None


def _refuse_mixing(
    name: str, args: Sequence[Any], tensors: Sequence[Tensor], kwargs: Mapping[str, Any]
) -> None:
    if name in ("numpy", "__array__") and _place(args[0]) == "device" and not kwargs.get("force"):
        raise AssertionError("a tensor on the device goes to NumPy without .cpu()")
    if name in ("__getitem__", "__setitem__"):
        # Host indices may address the device, and a plain slice takes values from anywhere.
        indices = _tensors(args[1:2])
        values = _tensors(args[2:]) if indices else []
        tensors = [args[0], *values, *(each for each in indices if _place(each) == "device")]
    # A tensor without dimensions mixes with any device.
    has_host = any(each.ndim and _place(each) == "host" for each in tensors)
    if has_host and "device" in map(_place, tensors) and name not in _MAY_MIX:
        raise AssertionError(f"`{name}` mixes the device's tensors with one made without device=")


def _place(tensor: Tensor) -> Place:
    storage = tensor.untyped_storage()
    # `from_numpy` passes no torch function, but its storage is the only kind that is fixed.
    place: Place = getattr(storage, _MARK, "device" if storage.resizable() else "host")
    return place


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    nested = (each if isinstance(each, list | tuple) else [each] for each in values)
    flat = (each for group in nested for each in group)
    return [each for each in flat if isinstance(each, Tensor) and each.layout == torch.strided]
