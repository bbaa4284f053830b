"""Groups of options as flags. Each group is declared once, by the dataclass that checks it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import Field, dataclass, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Option

from neotaxa.base.settings import option

Values = dict[str, Any]
"""A group's options that differ from their defaults, by name."""


class Flags:
    """Marks a command's parameter that stands for fields of `schema`: those named, or else all."""

    def __init__(self, schema: type, *names: str, but: Collection[str] = ()) -> None:
        described = {each.name: each for each in fields(schema) if each.metadata}
        self._declared = [described[name] for name in names or described if name not in but]

    def parameters(self) -> Iterator[Parameter]:
        for each in self._declared:
            metavar, flag = each.metadata["metavar"], "--" + each.name.replace("_", "-")
            kind: Any = Path if metavar == "FILE" else _plain_type(each.type) or str
            # A switch that is off by default has no form with `--no-`.
            only = [flag] if each.default is False else []
            option = Option(*only, help=each.metadata["description"], metavar=metavar)
            annotation = Annotated[kind | None, option]
            yield Parameter(
                each.name, Parameter.KEYWORD_ONLY, default=_default(each), annotation=annotation
            )

    def taken_from(self, arguments: dict[str, Any]) -> Values:
        found = ((each, arguments.pop(each.name)) for each in self._declared)
        return {each.name: value for each, value in found if value != _default(each)}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer takes it, with a parameter for each flag in place of its group."""
    groups: dict[str, Flags] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        marks = getattr(parameter.annotation, "__metadata__", [None])
        if isinstance(flags := marks[0], Flags):
            groups[name] = flags
            parameters += flags.parameters()
        else:
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @wraps(command)
    def call(**arguments: Any) -> None:
        values = {name: flags.taken_from(arguments) for name, flags in groups.items()}
        command(**arguments, **values)

    call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


@dataclass(frozen=True)
class _Parts:
    strategy: str = option(
        "scout", "A name from `neotaxa list`, module:Class or file.py:Class.", "NAME"
    )
    discoverer: str | None = option(
        None, "What finds the new classes; named as a strategy is.", "NAME"
    )
    classifier: str | None = option(None, "What predicts. Default: the strategy's own way.", "NAME")


Parts = Annotated[Values, Flags(_Parts)]
Pairs = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting of the strategy, or discoverer.KEY or classifier.KEY; may be repeated.",
    ),
]


def _default(declared: Field[Any]) -> Any:
    return None if declared.default == () else declared.default


def _plain_type(hint: Any) -> type | None:
    """The first number or switch within a hint such as `Annotated[int, ...] | None`."""
    if hint in (bool, int, float):
        return cast(type, hint)
    return next(filter(None, map(_plain_type, get_args(hint))), None)


Force = Annotated[
    bool,
    Option("--force", help="Replace a file that neotaxa did not write, or that has changed since."),
]
