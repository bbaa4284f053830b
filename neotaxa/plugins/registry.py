"""Finds a component by entry-point name, `package.module:Class` or `file.py:Class`."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import validated
from neotaxa.plugins.component import Component
from neotaxa.plugins.files import import_file

C = TypeVar("C", bound=Component)


@dataclass(frozen=True)
class Registry(Generic[C]):
    """The components of one role."""

    role: str
    """The name of its argument and of its flag, such as "strategy"."""
    group: str
    """Of its entry points."""
    base: type[Any]
    required: str
    """The method that a subclass must define."""

    def installed(self) -> dict[str, EntryPoint]:
        """Those that installed packages offer, by name."""
        folders = tuple((each, _last_change(each)) for each in map(str, sys.path))
        return {entry.name: entry for entry in _entry_points(self.group, folders)}

    def installed_name(self, component: C) -> str | None:
        """The entry-point name of this component's class, if it has one."""
        for name, entry in self.installed().items():
            # A class in use has been imported, so no other plug-in needs loading to find it.
            if getattr(sys.modules.get(entry.module), entry.attr or "", None) is type(component):
                return name
        return None

    def display_name(self, component: C) -> str:
        """What tables and messages call it."""
        return self.installed_name(component) or type(component).__name__

    def build(self, given: str | C, settings: Mapping[str, Any] | None = None) -> C:
        """The component that a name stands for, or the instance itself."""
        if isinstance(given, str):
            component = self._configured(given, settings or {})
        elif not isinstance(component := given, self.base):
            raise InputError(
                f"a {self.role} is a name or an instance of {self.base.__name__}, not {given!r}"
            )
        elif settings:
            raise InputError(
                f"settings go with a {self.role}'s name; an instance has its own already"
            )
        kind = type(component)
        if (
            kind.state_dict is not Component.state_dict
            and kind.load_state_dict is Component.load_state_dict
        ):
            raise InputError(f"{kind.__name__} defines state_dict, so it needs load_state_dict too")
        return component

    def find(self, reference: str) -> type[C]:
        """The class that a name stands for."""
        if ":" in reference:
            found = load_class(reference, self.role)
        elif reference.endswith(".py"):
            raise InputError(f"name the class as well as the file: {reference}:ClassName")
        elif reference in (entries := self.installed()):
            found = entries[reference].load()
        else:
            raise unknown(self.role, reference, entries)

        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise InputError(f"{reference} is not a subclass of neotaxa.{self.base.__name__}")
        if inspect.isabstract(found):
            raise InputError(f"{reference} must define {self.required}")
        kind: type[C] = found
        if not is_dataclass(kind.Settings):
            raise InputError(f"{reference}.Settings must be a dataclass")
        return kind

    def _configured(self, name: str, settings: Mapping[str, Any]) -> C:
        # `happy.lr` and `lr` are the same key.
        keys = {str(key).removeprefix(f"{name}."): value for key, value in settings.items()}
        kind = self.find(name)
        # Only what Settings declares is recorded, so no other argument may be set from outside.
        validated(kind.Settings, keys, "setting")
        try:
            inspect.signature(kind).bind(**keys)
        except TypeError as error:
            raise InputError(f"{name} cannot be built from these settings: {error}") from None
        return kind(**keys)


def load_class(reference: str, role: str) -> Any:
    """Whatever `package.module:Class` or `file.py:Class` names."""
    source, _, attribute = reference.rpartition(":")
    is_file = source.endswith(".py")
    if not (is_file or all(part.isidentifier() for part in source.split("."))):
        raise InputError(f"{source!r} is neither a module's name nor a .py file")
    if is_file and not Path(source).is_file():
        raise InputError(f"there is no {role} file {source}")
    try:
        module = import_file(Path(source)) if is_file else resolve_name(f"{source}:")
    except (ImportError, SyntaxError) as error:
        raise InputError(f"cannot import {source}: {error}") from error
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        raise unknown(f"class in {source}:", attribute, classes)
    return getattr(module, attribute)


@lru_cache(maxsize=16)
def _entry_points(group: str, folders: object) -> list[EntryPoint]:
    """Reading every package's metadata is slow, so it is repeated only when `folders` change."""
    return sorted(entry_points(group=group))


def _last_change(folder: str) -> int | None:
    try:
        return Path(folder).stat().st_mtime_ns
    except OSError:
        return None
