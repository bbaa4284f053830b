"""Scenario files: those shipped with the package, and a user's own."""

from os import PathLike
from pathlib import Path
from typing import Any

from neotaxa.base.errors import unknown
from neotaxa.base.settings import read_yaml

_BUILT_IN_DATA = ("cifar10", "cifar100", "digits")


def presets() -> dict[str, Path]:
    """Each preset's file, by name."""
    paths = sorted(Path(__file__).parent.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path for path in paths}


def read_scenario_file(source: str | PathLike[str]) -> dict[str, Any]:
    """The keys of a preset or a file, over those of the preset that it `extends`."""
    path = presets().get(str(source), Path(source))
    if not path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        raise unknown("scenario", str(source), presets())
    values = {"name": path.stem} | read_yaml(path)
    values.pop("description", None)
    for key in ("data", "class_names"):
        if (
            (named := values.get(key))
            and not isinstance(named, dict)
            and named not in _BUILT_IN_DATA
        ):
            values[key] = path.parent / Path(str(named)).expanduser()
    if (folder := path.parent / str(values.get("encoder"))).is_dir():
        values["encoder"] = folder
    if (parent := values.pop("extends", None)) is None:
        return values
    if str(parent) not in presets():
        raise unknown("preset to extend:", parent, presets())
    return read_scenario_file(parent) | values
