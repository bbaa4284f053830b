"""The one device that a computation runs on."""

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
