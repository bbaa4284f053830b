"""Strategies crossed with a grid of settings."""

import hashlib
import inspect
import json
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from uuid import uuid4

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import as_json, descriptions
from neotaxa.stream import registry
from neotaxa.stream.strategy import Strategy

_LIBRARY = re.compile(r"(neotaxa|torch|abc|builtins|typing)(\.|$)")


@dataclass(frozen=True)
class Variant:
    name: str
    strategy: str | Strategy
    settings: Mapping[str, Any]
    stem: str
    """Of its runs' folders. It changes with the settings, and with a custom strategy's file."""
    source: bytes | None
    """The content of `file.py` in `file.py:Class`."""
    custom: bool

    def build(self, scratch: Path | None = None) -> Strategy:
        """An untrained instance. With `scratch`, it needs no file of the caller's."""
        if not isinstance(self.strategy, str):
            return deepcopy(self.strategy)
        path, _, kind = self.strategy.rpartition(":")
        if scratch is None or self.source is None:
            return registry.build(self.strategy, self.settings)
        (file := scratch / Path(path).name).write_bytes(self.source)
        return registry.build(f"{file}:{kind}", self.settings)


def variants(strategies: Sequence[str | Strategy], grid: Mapping[str, Any]) -> list[Variant]:
    """A key is `strategy.setting`, or a setting of every strategy that has it.

    A list is values to try. Anything wrong is refused here, before any run.
    """
    grid = {key: v if isinstance(v, list) else [v] for key, v in grid.items()}
    if empty := [key for key, values in grid.items() if not values]:
        raise InputError(f"the setting {empty[0]!r} has no value")
    keys = [_keys(strategy) for strategy in strategies]
    known = [key for own in keys for key in own]
    if stray := [key for key in grid if key not in known]:
        raise unknown(
            "setting", stray[0], [key for key in known if ("." in key) == ("." in stray[0])]
        )

    found: list[Variant] = []
    for strategy, own in zip(strategies, keys, strict=True):
        found += _crossed(strategy, {own[key]: grid[key] for key in own if key in grid})
    if not found:
        raise InputError("name at least one strategy")
    if twice := [name for name, n in Counter(each.name for each in found).items() if n > 1]:
        raise InputError(f"{twice[0]} is listed twice; variants must differ in their settings")
    return found


def _keys(strategy: str | Strategy) -> dict[str, str]:
    """Each key that reaches a setting of this strategy. The more specific ones come last."""
    if not isinstance(strategy, str):
        return {}
    names = descriptions(registry.find(strategy).Settings)
    prefixes = ("", f"{strategy.rpartition(':')[2]}.", f"{strategy}.")
    return {prefix + name: name for prefix in prefixes for name in names}


def _crossed(strategy: str | Strategy, grid: Mapping[str, list[Any]]) -> Iterator[Variant]:
    path = strategy.rpartition(":")[0] if isinstance(strategy, str) else ""
    source = Path(path).read_bytes() if path.endswith(".py") else None
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        built = registry.build(strategy, settings)
        final, shown = as_json(built.settings), [*settings]
        identity = _identity(built)
        if built is strategy:
            shown = [key for key, value in as_json(built.Settings()).items() if value != final[key]]
            plain = {
                k: v for k, v in _own_attributes(built).items() if isinstance(v, str | int | float)
            }
            final, shown = final | plain, [*shown, *plain]
        pairs = (f"{key}={_written(final[key])}" for key in shown)
        name = " ".join([registry.display_name(built), *pairs])
        stem = re.sub(r"[^\w.=-]+", "_", name)[:80]
        if identity or shown:
            stem += "-" + hashlib.sha256(json.dumps([final, identity]).encode()).hexdigest()[:6]
        yield Variant(name, strategy, settings, stem, source, custom=bool(identity))


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _own_attributes(strategy: Strategy) -> dict[str, Any]:
    """What a custom constructor has set, beside the settings."""
    hidden = ("settings", "requires", "training")
    return {k: v for k, v in vars(strategy).items() if k not in hidden and k[0] != "_"}


def _identity(strategy: Strategy) -> str:
    """A hash of a custom strategy's files and attributes, and nothing for a built-in.

    Where those cannot be read, as in a notebook, it is random, so that no run is reused.
    """
    if type(strategy).__module__.startswith("neotaxa."):
        return ""
    bases = (kind for kind in type(strategy).__mro__ if not _LIBRARY.match(kind.__module__))
    held = {
        key: value for key, value in vars(strategy).items() if key not in ("settings", "requires")
    }
    try:
        files = [Path(inspect.getfile(kind)).read_bytes() for kind in bases]
        return hashlib.sha256(pickle.dumps([files, held])).hexdigest()
    except (OSError, TypeError, AttributeError, pickle.PicklingError):
        return uuid4().hex
