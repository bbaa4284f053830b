"""Float32 arithmetic, whatever the caller has asked of torch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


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
