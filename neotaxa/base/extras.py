"""Libraries that come with an extra, imported when first needed."""

from importlib import import_module
from typing import Any

from neotaxa.base.errors import InputError


def need(module: str, extra: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        missing = error.name or module
        raise InputError(f"{missing} is not installed: pip install 'neotaxa[{extra}]'") from error
