"""An engine's strategy, discoverer and classifier, and what they say of rows together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from neotaxa.base.errors import InputError, StrategyError, unknown
from neotaxa.base.settings import as_json
from neotaxa.classifiers.classifier import CLASSIFIERS, Classifier
from neotaxa.discovery.discoverer import DEFAULT_DISCOVERER, DISCOVERERS, Discoverer
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.plugins.component import Component, is_in_use, scores_rows_alone, set_in_use
from neotaxa.plugins.registry import Registry
from neotaxa.stream.options import Options
from neotaxa.stream.strategy import REQUIREMENTS, STRATEGIES, Strategy, classifier_of

REGISTRIES: dict[str, Registry[Any]] = {
    each.role: each for each in (STRATEGIES, DISCOVERERS, CLASSIFIERS)
}


@dataclass(frozen=True)
class Components:
    strategy: Strategy
    discoverer: Discoverer
    chosen_classifier: Classifier | None = None
    """The one that predicts in place of the strategy's own `scores`."""

    @classmethod
    def build(
        cls,
        strategy: str | Strategy,
        discoverer: str | Discoverer | None = None,
        classifier: str | Classifier | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Self:
        """Keys that start with `discoverer.` or `classifier.` are those components' settings."""
        keys: dict[str, dict[str, Any]] = {role: {} for role in REGISTRIES}
        for key, value in (settings or {}).items():
            role, _, rest = str(key).partition(".")
            is_for_part = role in ("discoverer", "classifier") and rest
            keys[role if is_for_part else "strategy"][rest if is_for_part else key] = value

        strategy = STRATEGIES.build(strategy, keys["strategy"])
        for requirement in strategy.requires:
            if requirement not in REQUIREMENTS:
                raise unknown("requirement", requirement, REQUIREMENTS)
        named = DEFAULT_DISCOVERER if discoverer is None else discoverer
        return cls(
            strategy,
            DISCOVERERS.build(named, keys["discoverer"]),
            _chosen_classifier(strategy, classifier, keys["classifier"]),
        )

    def __post_init__(self) -> None:
        if self.chosen_classifier is not None and classifier_of(self.strategy) is not None:
            self.strategy.own_classifier = self.chosen_classifier

    @property
    def classifier(self) -> Classifier | None:
        """The one that the engine updates."""
        chosen = self.chosen_classifier
        return classifier_of(self.strategy) if chosen is None else chosen

    @property
    def searches(self) -> bool:
        """Whether the strategy asks the discoverer for anything."""
        return bool({"n_new", "clusters", "unknown_share", "shift"} & self.strategy.requires)

    def recent_rows(self, options: Options) -> int:
        """How many the engine keeps for them. Training would leave such rows behind."""
        is_wanted = "recent_rows" in self.strategy.requires and self.discoverer.sees_recent
        return options.recent_rows if is_wanted and not options.train_blocks else 0

    @property
    def can_train_blocks(self) -> bool:
        return "blocks" in self.strategy.requires or self.strategy.can_train_blocks

    def by_role(self) -> dict[str, Component]:
        parts = self.strategy, self.discoverer, self.chosen_classifier
        return {
            role: each for role, each in zip(REGISTRIES, parts, strict=True) if each is not None
        }

    def with_own_state(self) -> dict[str, Component]:
        """By role, without a classifier that the strategy's `state_dict` covers."""
        covered = classifier_of(self.strategy)
        return {role: each for role, each in self.by_role().items() if each is not covered}

    def names(self) -> dict[str, str]:
        """By role, what tables call each one that takes part."""
        parts = self.by_role().items()
        idle = None if self.searches else "discoverer"
        return {role: REGISTRIES[role].display_name(each) for role, each in parts if role != idle}

    def settings(self) -> dict[str, Any]:
        """Those of all that take part, under the keys that `build` takes."""
        parts = self.by_role()
        return {
            key if role == "strategy" else f"{role}.{key}": value
            for role in self.names()
            for key, value in as_json(parts[role].settings).items()
        }

    @property
    def name(self) -> str:
        """The strategy's."""
        return STRATEGIES.display_name(self.strategy)

    @property
    def scores_rows_alone(self) -> bool:
        chosen = self.chosen_classifier
        return scores_rows_alone(self.strategy if chosen is None else chosen)

    @property
    def predicts_jointly(self) -> bool:
        overrides = type(self.strategy).predict_jointly is not Strategy.predict_jointly
        return overrides and self.chosen_classifier is None

    @torch.no_grad()
    def scores(self, features: Tensor, views: Tensor | None, memory: PrototypeMemory) -> Tensor:
        if (chosen := self.chosen_classifier) is None:
            scores = self.strategy.scores(features, memory, views)
        else:
            scores = chosen.scores(features, memory)
        shape = (len(features), len(memory))
        if not isinstance(scores, Tensor) or scores.shape != shape or scores.amax().isnan():
            raise StrategyError(f"scores must return a tensor of shape {shape} without NaN")
        return scores.float()

    @torch.no_grad()
    def jointly(self, features: Tensor, memory: PrototypeMemory) -> Tensor | None:
        found = self.strategy.predict_jointly(features, memory) if self.predicts_jointly else None
        if found is not None and found.shape != (len(features),):
            raise StrategyError("predict_jointly must return one position per row")
        return found

    @torch.no_grad()
    def adapted(self, memory: PrototypeMemory) -> Tensor:
        """The prototypes as the strategy's adapter now sees them."""
        return self.strategy.embed(memory.prototypes) if len(memory) else memory.prototypes

    def refuse_if_used(self) -> None:
        for role, component in self.by_role().items():
            if is_in_use(component) and component.state_dict():
                raise InputError(
                    f"this {role} instance was trained by another engine; make a new one"
                )

    def mark_used(self) -> None:
        for component in self.by_role().values():
            set_in_use(component, True)


def _chosen_classifier(
    strategy: Strategy, given: str | Classifier | None, settings: Mapping[str, Any]
) -> Classifier | None:
    own = classifier_of(strategy)
    own_name = None if own is None else CLASSIFIERS.installed_name(own)
    if given is None and not settings:
        return None
    if (given := own_name if given is None else given) is None:
        raise InputError(
            f"{STRATEGIES.display_name(strategy)} has no classifier to take "
            f"classifier.{next(iter(settings))}; choose one with --classifier or classifier="
        )
    inherited = as_json(own.settings) if own is not None and given == own_name else {}
    return CLASSIFIERS.build(given, inherited | dict(settings))
