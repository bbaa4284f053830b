"""`neotaxa list`."""

import inspect
import json
from collections.abc import Iterable
from typing import Annotated

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from typer import Argument

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import as_json, descriptions, read_yaml
from neotaxa.scenarios.presets import presets


def list_command(
    name: Annotated[
        str | None, Argument(help="A strategy, to see its settings, or a preset, to see its file.")
    ] = None,
) -> None:
    """List the strategies and the scenario presets."""
    if name in presets():
        print(presets()[name].read_text(encoding="utf-8"), end="")
        return

    from neotaxa.stream import registry

    if name is None:
        _show("Strategies", ((each, _about(each)) for each in registry.installed()))
        _show("Scenarios", ((n, read_yaml(path)["description"]) for n, path in presets().items()))
    elif name in registry.installed() or ":" in name:
        settings = registry.build(name).settings
        helps = descriptions(type(settings))
        rows = ((f"{k}={json.dumps(v)}", helps[k]) for k, v in as_json(settings).items())
        _show(f"{name}: {_about(name)}", rows if helps else [("It has no settings.", "")])
    else:
        raise unknown("strategy or scenario", name, [*registry.installed(), *presets()])


def _about(strategy: str) -> str:
    from neotaxa.stream import registry

    try:
        return inspect.cleandoc(registry.find(strategy).__doc__ or "").partition("\n")[0]
    except (ImportError, AttributeError, InputError) as error:
        return f"Cannot be loaded: {error}"


def _show(title: str, rows: Iterable[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column()
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False).print(title, Padding(table, (0, 0, 1, 2), expand=False))
