"""Strategies crossed with a grid of settings."""

import hashlib
import inspect
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import as_json, descriptions
from neotaxa.stream import registry
from neotaxa.stream.strategy import Strategy


@dataclass(frozen=True)
class Variant:
    name: str
    strategy: str | Strategy
    settings: Mapping[str, Any]
    stem: str
    """Of its runs' folders. It changes with the settings, and with a custom strategy's file."""
    source: bytes | None
    """The content of `file.py` in `file.py:Class`."""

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
        raise InputError(f"{twice[0]} is listed twice")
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
        if built is strategy:
            shown = [key for key, value in as_json(built.Settings()).items() if value != final[key]]
        pairs = (f"{key}={_written(final[key])}" for key in shown)
        name = " ".join([registry.display_name(built), *pairs])
        stem = re.sub(r"[^\w.=-]+", "_", name)[:80]
        if (code := _code(built)) or shown:
            stem += "-" + hashlib.sha256(json.dumps([final, code]).encode()).hexdigest()[:6]
        yield Variant(name, strategy, settings, stem, source)


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _code(strategy: Strategy) -> str:
    """Nothing for a built-in. A class from a notebook has no file, so its methods stand in."""
    kind = type(strategy)
    if kind.__module__.startswith("neotaxa."):
        return ""
    with suppress(OSError, TypeError):
        return Path(inspect.getfile(kind)).read_bytes().hex()
    methods = [each.__code__ for each in vars(kind).values() if inspect.isfunction(each)]
    plain = [[c for c in each.co_consts if isinstance(c, str | float | int)] for each in methods]
    return repr([[(each.co_code, each.co_names) for each in methods], plain])
