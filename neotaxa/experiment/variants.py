"""Strategies crossed with discoverers, classifiers and a grid of settings."""

import hashlib
import inspect
import json
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import as_json, descriptions
from neotaxa.classifiers.classifier import CLASSIFIERS
from neotaxa.discovery.discoverer import DEFAULT_DISCOVERER
from neotaxa.plugins.component import Component, declares
from neotaxa.stream.components import REGISTRIES, Components
from neotaxa.stream.strategy import STRATEGIES, classifier_of

_LIBRARY = re.compile(r"(neotaxa|torch|abc|builtins|typing)(\.|$)")
"""Base classes whose files say nothing about a plug-in's version."""

Choice = Mapping[str, str | Component]
"""By role, the name or instance of each component that was asked for."""


class Recipe(NamedTuple):
    """All that decides a variant's results."""

    strategy: str
    settings: dict[str, Any]
    identity: str
    parts: list[str]


@dataclass(frozen=True)
class Variant:
    name: str
    choice: Choice
    settings: Mapping[str, Any]
    recipe: Recipe | None
    """None if its name says all."""
    sources: Mapping[str, bytes]
    """By role, the content of `file.py` in `file.py:Class`."""
    resumable: bool

    @property
    def stem(self) -> str:
        """Of its runs' folders. It changes with the settings, and with a plug-in's file."""
        stem = _readable(self.name)
        if self.recipe is None:
            return stem
        hashed = json.dumps([self.recipe.settings, self.recipe.identity, *self.recipe.parts])
        return f"{stem}-{hashlib.sha256(hashed.encode()).hexdigest()[:6]}"

    def arguments(self, scratch: Path | None = None) -> dict[str, Any]:
        """Those of `Engine`, untrained. With `scratch`, they need no file of the caller's."""
        choice = deepcopy(dict(self.choice))
        for role, source in self.sources.items() if scratch else ():
            path, _, kind = str(choice[role]).rpartition(":")
            (file := Path(scratch or "", role, Path(path).name)).parent.mkdir()
            file.write_bytes(source)
            choice[role] = f"{file}:{kind}"
        return {**choice, "settings": self.settings}


def variants(
    strategies: Any, grid: Mapping[str, Any], discoverers: Any = (), classifiers: Any = ()
) -> list[Variant]:
    """A key is `strategy.setting`, a setting of every strategy that has it, or starts with a role.

    A list is values to try. Anything wrong is refused here, before any run.
    """
    grid = {key: v if isinstance(v, list) else [v] for key, v in grid.items()}
    if empty := [key for key, values in grid.items() if not values]:
        raise InputError(f"the setting {empty[0]!r} has no value")
    if not (strategies := _listed(strategies)):
        raise InputError("name at least one strategy")
    named = product(strategies, _listed(discoverers) or [None], _listed(classifiers) or [None])
    choices = [
        {role: each for role, each in zip(REGISTRIES, parts, strict=True) if each is not None}
        for parts in named
    ]
    keys = [_keys(choice, grid) for choice in choices]
    known = [key for own in keys for key in own]
    if stray := [key for key in grid if key not in known]:
        raise unknown(
            "setting", stray[0], [key for key in known if ("." in key) == ("." in stray[0])]
        )

    found: list[Variant] = []
    for choice, own in zip(choices, keys, strict=True):
        own_grid = {own[key]: grid[key] for key in own if key in grid}
        found += _crossed(choice, own_grid, choices[0].get("discoverer"))
    if twice := [name for name, n in Counter(each.name for each in found).items() if n > 1]:
        raise InputError(f"{twice[0]} is listed twice; variants must differ in their settings")
    return found


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Component) else list(given)


def _keys(choice: Choice, grid: Mapping[str, list[Any]]) -> dict[str, str]:
    """Each key that reaches a setting, and the engine's key for it. Specific ones come last."""
    keys: dict[str, str] = {}
    for role, given in {"discoverer": DEFAULT_DISCOVERER, **choice}.items():
        if not isinstance(given, str):
            continue
        names = descriptions(REGISTRIES[role].find(given).Settings)
        if role == "strategy":
            prefixes = ("", f"{given.rpartition(':')[2]}.", f"{given}.")
            keys |= {prefix + name: name for prefix in prefixes for name in names}
        else:
            keys |= {f"{role}.{name}": f"{role}.{name}" for name in names}
    if "classifier" not in choice and any(key.startswith("classifier.") for key in grid):
        first = {name: grid[key][0] for key, name in keys.items() if key in grid}
        keys |= {key: key for key in _own_classifier_keys(choice["strategy"], first)}
    return keys


def _own_classifier_keys(strategy: Any, settings: Mapping[str, Any]) -> list[str]:
    own = {key: value for key, value in settings.items() if not key.startswith("discoverer.")}
    classifier = classifier_of(STRATEGIES.build(strategy, own))
    if classifier is None or not CLASSIFIERS.installed_name(classifier):
        return []
    return [f"classifier.{name}" for name in descriptions(classifier.Settings)]


def _crossed(choice: Choice, grid: Mapping[str, list[Any]], first: object) -> Iterator[Variant]:
    """A strategy that asks no discoverer runs once: beside the `first`, and its first values."""
    paths = {role: Path(n.rpartition(":")[0]) for role, n in choice.items() if isinstance(n, str)}
    sources = {role: path.read_bytes() for role, path in paths.items() if path.suffix == ".py"}
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        # Building replaces a strategy's own classifier, which the caller's instance must keep.
        arguments: dict[str, Any] = {**choice, "strategy": copy(choice["strategy"])}
        parts = Components.build(**arguments, settings=settings)
        idle = [] if parts.searches else [key for key in grid if key.startswith("discoverer.")]
        is_repeat = any(settings[key] is not grid[key][0] for key in idle)
        if parts.searches or (choice.get("discoverer") is first and not is_repeat):
            name, recipe, resumable = _named(parts, arguments, [k for k in grid if k not in idle])
            yield Variant(name, choice, settings, recipe, sources, resumable)


def _named(parts: Components, choice: Choice, shown: list[str]) -> tuple[str, Recipe | None, bool]:
    """What tables call a variant, its recipe, and whether its runs can be resumed."""
    names, final, identity = parts.names(), parts.settings(), ""
    chosen = [f"{role}={name}" for role, name in names.items() if role in choice][1:]
    for role in names:
        component, prefix = parts.by_role()[role], "" if role == "strategy" else f"{role}."
        identity += _identity(component)
        if component is choice.get(role):
            usual, own = as_json(component.Settings()), as_json(component.settings)
            plain = _own_attributes(component)
            final |= {prefix + key: value for key, value in plain.items()}
            shown += [prefix + key for key in [*(k for k in own if own[k] != usual[k]), *plain]]
    name = " ".join([names["strategy"], *chosen, *(f"{k}={_written(final[k])}" for k in shown)])
    is_plain = not (identity or shown or len(name) > len(_readable(name)))
    return (
        name,
        None if is_plain else Recipe(names["strategy"], final, identity, chosen),
        not identity,
    )


def _readable(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", name)[:80]


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _own_attributes(component: Component) -> dict[str, Any]:
    """The plain values that a custom constructor has set, beside the settings."""
    public = {k: v for k, v in vars(component).items() if k != "training" and k[0] != "_"}
    return {key: value for key, value in public.items() if isinstance(value, str | int | float)}


def _identity(component: Component) -> str:
    """A hash of a component's files and attributes, and nothing for one that is `resumable`.

    Where those cannot be read, as in a notebook, it is random, so that no run is reused.
    """
    if declares(component, "resumable"):
        return ""
    bases = (kind for kind in type(component).__mro__ if not _LIBRARY.match(kind.__module__))
    held = {k: v for k, v in vars(component).items() if k not in ("settings", "requires")}
    try:
        files = [Path(inspect.getfile(kind)).read_bytes() for kind in bases]
        return hashlib.sha256(pickle.dumps([files, held])).hexdigest()
    except (OSError, TypeError, AttributeError, pickle.PicklingError):
        return uuid4().hex
