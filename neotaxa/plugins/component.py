"""The base of strategies, discoverers and classifiers."""

from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from neotaxa.base.settings import recipe_in, validated


@dataclass(frozen=True)
class NoSettings:
    """The settings of a component that has none."""


class Component(ABC):  # noqa: B024
    """A part of the engine that a user can replace. It has typed settings and a saved state."""

    Settings: ClassVar[type[Any]] = NoSettings
    """A dataclass with a default for every field. `self.settings` is an instance of it.

    If it has a field `recipe`, its `RECIPES` maps values of that to other defaults.
    """

    resumable: ClassVar[bool] = False
    """Declares that its settings and `state_dict` are all that its results depend on.

    A sweep then keeps its finished runs when its file changes, and resumes an unfinished one.
    A subclass does not inherit this.
    """

    only_reads: ClassVar[bool] = False
    """Declares that it changes no rows that it is handed, so that the engine need not copy them.

    A subclass does not inherit this.
    """
    _serves_an_engine = False

    def __init__(self, **settings: Any) -> None:
        recipe = recipe_in(self.Settings, settings)
        self.settings = validated(self.Settings, recipe | settings, "setting")
        super().__init__()

    @cached_property
    def settings(self) -> Any:
        """The settings in force; the defaults if a subclass does not call `__init__`."""
        return self.Settings()

    def state_dict(self) -> dict[str, Tensor]:
        """All that it has learned, for saving and for undoing a failed stage."""
        return nn.Module.state_dict(self) if isinstance(self, nn.Module) else {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Go back to any earlier `state_dict`, the one from before the first stage included."""
        if isinstance(self, nn.Module):
            nn.Module.load_state_dict(self, state)


def declares(component: Component, trait: Literal["resumable", "only_reads"]) -> bool:
    """Whether its own class does. What a base class declares may not hold for it."""
    return vars(type(component)).get(trait) is True


def own_copy(component: Component, rows: Tensor) -> Tensor:
    return rows if declares(component, "only_reads") else rows.clone()


def scores_rows_alone(component: Component) -> bool:
    """Whether that is declared for its `scores`. An override must declare it again."""
    for owner in map(vars, (component, *type(component).__mro__)):
        if "scores_rows_alone" in owner or "scores" in owner:
            return owner.get("scores_rows_alone") is True
    return False


def is_in_use(component: Component) -> bool:
    """Whether an engine has trained it."""
    return component._serves_an_engine


def set_in_use(component: Component, in_use: bool) -> None:
    component._serves_an_engine = in_use
