"""Finds a strategy by entry-point name, `package.module:Class` or `file.py:Class`."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import validated
from neotaxa.stream.strategy import REQUIREMENTS, Strategy

DEFAULT_STRATEGY = "scout"


def installed() -> dict[str, EntryPoint]:
    """The strategies that installed packages offer, by name."""
    return {entry.name: entry for entry in sorted(entry_points(group="neotaxa.strategies"))}


def installed_name(strategy: Strategy) -> str | None:
    """The entry-point name of this strategy's class, if it has one."""
    kind = type(strategy)
    for name, entry in installed().items():
        # A class in use has been imported, so no other plug-in needs loading to find it.
        if getattr(sys.modules.get(entry.module), entry.attr or "", None) is kind:
            return name
    return None


def display_name(strategy: Strategy) -> str:
    """What tables and messages call this strategy."""
    return installed_name(strategy) or type(strategy).__name__


def build(strategy: str | Strategy, settings: Mapping[str, Any] | None = None) -> Strategy:
    """The strategy that a name stands for, or the instance itself."""
    if isinstance(strategy, str):
        # `happy.lr` and `lr` are the same key.
        keys = {str(key).removeprefix(f"{strategy}."): v for key, v in (settings or {}).items()}
        kind = find(strategy)
        # Only what Settings declares is recorded, so no other argument may be set from outside.
        validated(kind.Settings, keys, "setting")
        try:
            inspect.signature(kind).bind(**keys)
        except TypeError as error:
            raise InputError(f"{strategy} cannot be built from these settings: {error}") from None
        strategy = kind(**keys)
    elif not isinstance(strategy, Strategy):
        raise InputError(f"a strategy is a name or an instance of Strategy, not {strategy!r}")
    elif settings:
        raise InputError("settings go with a strategy's name; an instance has its own already")
    for requirement in strategy.requires:
        if requirement not in REQUIREMENTS:
            raise unknown("requirement", requirement, REQUIREMENTS)
    kind = type(strategy)
    if (
        kind.state_dict is not Strategy.state_dict
        and kind.load_state_dict is Strategy.load_state_dict
    ):
        raise InputError(f"{kind.__name__} defines state_dict, so it needs load_state_dict too")
    return strategy


def find(reference: str) -> type[Strategy]:
    """The class that a name stands for."""
    source, colon, attribute = reference.rpartition(":")
    if colon:
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
        if not hasattr(module, attribute):
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            raise unknown(f"class in {source}:", attribute, classes)
        found = getattr(module, attribute)
    elif reference.endswith(".py"):
        raise InputError(f"name the class as well as the file: {reference}:ClassName")
    elif reference in (entries := installed()):
        found = entries[reference].load()
    else:
        raise unknown("strategy", reference, entries)

    if not (isinstance(found, type) and issubclass(found, Strategy)):
        raise InputError(f"{reference} is not a subclass of neotaxa.Strategy")
    if inspect.isabstract(found):
        raise InputError(f"{reference} must define discover(self, stage, memory)")
    if not is_dataclass(found.Settings):
        raise InputError(f"{reference}.Settings must be a dataclass")
    return found


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a module's name nor a .py file")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"cannot import {name}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"there is no strategy file {path}")
    # A name of its own keeps a user's random.py from replacing the standard module.
    name = "_neotaxa_file_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"cannot import {path}: {error}") from error
    return module
