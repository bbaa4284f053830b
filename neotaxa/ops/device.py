"""The one device that a computation runs on, and its precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from neotaxa.base.errors import InputError, unknown


def resolve_device(device: str | torch.device) -> torch.device:
    """`auto` is CUDA if there is one, else the CPU."""
    name = str(device).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise unknown("device", str(device), ["auto", "cpu", "cuda"])
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"device {name!r} needs CUDA, which is not available here; use 'cpu'")
    if index and int(index) >= torch.cuda.device_count():
        raise InputError(f"there is no {name}; CUDA has {torch.cuda.device_count()} device(s)")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


@contextmanager
def without_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """Convolutions on a GPU round to TF32 by default, and a caller may let products do so too."""
    backends: Any = torch.backends
    switches: list[tuple[Any, str, object]]
    if hasattr(backends.cudnn, "conv"):  # From torch 2.9, where the older switches may raise.
        owners = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
        switches = [(each, "fp32_precision", "ieee") for each in (*owners, backends.mkldnn.matmul)]
    else:
        switches = [(each, "allow_tf32", False) for each in (backends.cudnn, backends.cuda.matmul)]
    with ExitStack() as restore:
        for owner, name, exact in switches:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, exact)
        yield
