"""Typed settings: a dataclass is the one source of their defaults, checks and help."""

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from neotaxa.base.errors import InputError, unknown

T = TypeVar("T")
Recipe = Literal["default", "paper"]
Recipes = dict[str, dict[str, Any]]
"""For a settings class's `RECIPES`: by recipe, the defaults that it replaces."""
RECIPE_HELP = "paper: the authors' settings, and none of our additions. Other settings still win."

_CHECKS = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


def setting(default: T, description: str) -> T:
    """A dataclass field with the line of help that `neotaxa list` shows for it."""
    return dataclasses.field(default=default, metadata={"description": description})


def option(default: T, description: str, metavar: str | None = None) -> T:
    """A field that the command line shows as a flag. One whose `metavar` is FILE takes a path."""
    metadata = {"description": description, "metavar": metavar}
    return dataclasses.field(default=default, metadata=metadata)


def among(schema: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that are fields of the dataclass `schema`."""
    return {key: values[key] for key in descriptions(schema) if key in values}


def refuse_unknown(keys: Iterable[str], known: Collection[str], kind: str = "option") -> None:
    for key in keys:
        if key not in known:
            raise unknown(kind, key, known)


def descriptions(schema: type) -> dict[str, str]:
    """Help per field. A subclass that only changes a default keeps its parent's help."""
    found: dict[str, str] = {}
    for parent in filter(dataclasses.is_dataclass, reversed(schema.__mro__)):
        for field in dataclasses.fields(parent):
            found[field.name] = field.metadata.get("description", found.get(field.name, ""))
    return found


def validated(schema: type[T], values: Mapping[str, Any], kind: str) -> T:
    """Build the dataclass `schema` from `values`. `kind` is what messages call one of its keys."""
    refuse_unknown(values, descriptions(schema), kind)
    try:
        built: T = _adapter(cast(Hashable, schema)).validate_python([dict(values)])[0]
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if len(problem["loc"]) < 2:
            raise InputError(reason) from None
        key = str(problem["loc"][1])
        if key not in values:
            raise InputError(f"{kind} {key!r} is missing") from None
        reason = reason[0].lower() + reason[1:]
        raise InputError(f"{kind} {key!r} cannot be {values[key]!r}: {reason}") from None
    return built


def as_json(settings: Any) -> dict[str, Any]:
    """A settings dataclass as plain values that `validated` accepts again."""
    values: dict[str, Any] = _adapter(settings.__class__).dump_python([settings], mode="json")[0]
    return values


def parse_pairs(
    pairs: Iterable[str], as_lists: bool = False, flag: str = "--set"
) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments; each value is YAML, or else the inside of a YAML list."""
    values: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"{flag} takes KEY=VALUE, not {pair!r}")
        value = _parse_yaml(f"[{text}]" if as_lists else text, f"{flag} {pair}")
        values[key.strip()] = values.get(key.strip(), []) + value if as_lists else value
    return values


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file."""
    try:
        content = _parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold 'key: value' lines")
    return content


@lru_cache(maxsize=64)  # Building one takes as long as a prediction.
def _adapter(schema: Any) -> TypeAdapter[list[Any]]:
    # Pydantic takes no config for a bare dataclass, but hands a list's config down to its items.
    return TypeAdapter(list[schema], config=_CHECKS)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: not valid UTF-8 YAML: {str(error).splitlines()[0]}") from None


def recipe_in(kind: type[Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that the recipe named in these settings replaces."""
    recipes: Recipes = getattr(kind, "RECIPES", {})
    return recipes.get(str(settings.get("recipe")), {})
