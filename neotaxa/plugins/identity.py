"""A hash of all that a plug-in's results depend on, by which a sweep knows its finished runs."""

import hashlib
import inspect
import io
import pickle
import re
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from neotaxa.plugins.component import Component, declares
from neotaxa.plugins.files import is_own, with_imports

_LIBRARY = re.compile(r"(neotaxa|torch|abc|builtins|typing)(\.|$)")
"""Base classes whose files say nothing about a plug-in's version."""


class _Hashable(pickle.Pickler):
    """Writes the same bytes in every process. Nothing ever reads them back."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: list[Path] = []
        """Of the user's own classes and functions that it met."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):  # Its own pickle holds its address.
            content = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
            return f"{value.dtype} {value.shape} {hashlib.sha256(content.data).hexdigest()}"
        if isinstance(value, set | frozenset) and all(isinstance(each, str) for each in value):
            return repr(sorted(value))
        is_code = inspect.isclass(value) or inspect.isfunction(value)
        if not is_code or "<" in value.__qualname__ or _LIBRARY.match(value.__module__):
            return None
        try:
            file = Path(inspect.getfile(value))
        except TypeError:  # It is built in.
            return None
        self.files += [file] * is_own(file)
        return value.__qualname__ if is_own(file) else None


def identity(component: Component) -> str:
    """Of its files, their imports and its attributes; nothing for one that is `resumable`.

    Where those cannot be read, as in a notebook, it is random, so that no run is reused.
    """
    if declares(component, "resumable"):
        return ""
    bases = (kind for kind in type(component).__mro__ if not _LIBRARY.match(kind.__module__))
    held = {k: v for k, v in vars(component).items() if k not in ("settings", "requires")}
    try:
        files = [Path(inspect.getfile(kind)).resolve() for kind in bases]
        (attributes := _Hashable(io.BytesIO())).dump(held)
        files += [each for each in with_imports(files + attributes.files) if each not in files]
        _Hashable(content := io.BytesIO()).dump([[each.read_bytes() for each in files], held])
    except (OSError, TypeError, AttributeError, SyntaxError, RuntimeError, pickle.PicklingError):
        return uuid4().hex
    return hashlib.sha256(content.getvalue()).hexdigest()
