"""`neotaxa list`."""

import inspect
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from typer import Argument

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import as_json, descriptions, read_yaml
from neotaxa.scenarios.presets import presets

if TYPE_CHECKING:
    from neotaxa.plugins.registry import Registry

_TITLES = {"strategy": "Strategies", "discoverer": "Discoverers", "classifier": "Classifiers"}


def list_command(
    name: Annotated[
        str | None, Argument(help="A component, to see its settings, or a preset, to see its file.")
    ] = None,
) -> None:
    """List the strategies, discoverers, classifiers and scenario presets."""
    if name in presets():
        print(presets()[name].read_text(encoding="utf-8"), end="")
        return

    from neotaxa.plugins.registry import load_class
    from neotaxa.stream.components import REGISTRIES

    if name is None:
        for role, registry in REGISTRIES.items():
            _show(_TITLES[role], ((each, _about(registry, each)) for each in registry.installed()))
        _show("Scenarios", ((n, read_yaml(path)["description"]) for n, path in presets().items()))
        return
    if ":" in name:
        kind = load_class(name, "component")
        bases = kind.__mro__ if isinstance(kind, type) else ()
        owners = [each for each in REGISTRIES.values() if each.base in bases]
    else:
        owners = [each for each in REGISTRIES.values() if name in each.installed()]
    if not owners:
        installed = [each for registry in REGISTRIES.values() for each in registry.installed()]
        raise unknown("component or scenario", name, [*installed, *presets()])
    for registry in owners:
        settings = registry.build(name).settings
        helps = descriptions(type(settings))
        rows = ((f"{k}={json.dumps(v)}", helps[k]) for k, v in as_json(settings).items())
        _show(f"{name}: {_about(registry, name)}", rows if helps else [("It has no settings.", "")])


def _about(registry: "Registry[Any]", name: str) -> str:
    try:
        return inspect.cleandoc(registry.find(name).__doc__ or "").partition("\n")[0]
    except (ImportError, AttributeError, InputError) as error:
        return f"Cannot be loaded: {error}"


def _show(title: str, rows: Iterable[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column()
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False).print(title, Padding(table, (0, 0, 1, 2), expand=False))
