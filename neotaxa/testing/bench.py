"""A small world of well-separated classes, and engines that put a component through it."""

import json
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from neotaxa.encoders.encoder import TextTower
from neotaxa.encoders.text_encoder import TextEncoder, TextSource
from neotaxa.plugins.component import Component
from neotaxa.stream.engine import Engine
from neotaxa.stream.results import StageResult
from neotaxa.testing.imitation import AsOnGpu
from neotaxa.testing.stand_in import StandIn

_HOSTS = {"discoverer": "scout", "classifier": "kmeans"}
"""The strategy that each other kind of component is checked with."""
WIDTH = 24
_CLASSES = 8
LEAST_WIDTH = _CLASSES // 2
_NAMES = [f"class {letter}" for letter in ascii_lowercase[:WIDTH]]


@dataclass(frozen=True)
class Bench:
    role: str
    make: Callable[[], Component]
    """Gives an untrained instance."""
    device: torch.device
    width: int = WIDTH
    text_encoder: TextSource | None = None
    centres: NDArray[Any] | None = None
    """Of the classes, in that encoder's space."""
    trains: bool = False
    """Whether the component requires blocks, which make their own views."""

    def rows(self, classes: Iterable[int], each: int = 24, seed: int = 0) -> dict[str, Any]:
        """The arguments of `Engine.learn`."""
        centres = self._by_position(self._names) if self.centres is None else self.centres
        random = np.random.default_rng(seed)
        labels = random.permutation(np.repeat([*classes], each))
        noise = random.normal(0, 0.35 / centres.shape[1] ** 0.5, (len(labels), 3, centres.shape[1]))
        x = centres[labels] + noise[:, 0]
        return {
            "x": [*map(json.dumps, x.tolist())] if self.trains else x,
            "labels": [_NAMES[n] for n in labels],
            "views": None if self.trains else x[:, None] + noise[:, 1:] / 2,
        }

    def engine(self, component: Component | None = None) -> Engine:
        """An untrained one, with `component` or a new instance."""
        keys: dict[str, Any] = {"strategy": _HOSTS.get(self.role), **self._keys(component)}
        keys |= {"vocabulary": self._names, "train_blocks": int(self.trains)}
        return self._with_encoder(Engine(device=self.device, **keys))

    def started(self, component: Component | None = None) -> Engine:
        """An engine that has learned classes 0 to 3."""
        engine = self.engine(component)
        engine.learn(**self.rows(range(4)))
        return engine

    def stage(self, engine: Engine, rows: dict[str, Any], n_new: int | None = None) -> StageResult:
        if "labels" in engine.strategy.requires:
            return engine.learn(**rows)
        return engine.discover(rows["x"], n_new, views=rows["views"])

    def grown(self, component: Component | None = None) -> Engine:
        """After an unlabelled stage with classes 4 and 5."""
        self.stage(engine := self.started(component), self.rows(range(6), seed=1), n_new=2)
        return engine

    def answers(self, engine: Engine) -> NDArray[np.float32]:
        rows = self.rows(range(7), 2, seed=9)
        return engine.predict_proba(rows["x"], views=rows["views"])

    def loaded(self, folder: str) -> Engine:
        return self._with_encoder(Engine.load(folder, self.device, **self._keys(None)))

    def _with_encoder(self, engine: Engine) -> Engine:
        if self.trains:
            engine.embedder = StandIn(self.width, self.device)
        return engine

    def _keys(self, component: Component | None) -> dict[str, Any]:
        component = self.make() if component is None else component
        return {self.role: component, "text_encoder": self.text_encoder or self._by_position}

    @property
    def _names(self) -> list[str]:
        return _NAMES[: 2 * self.width]

    def _by_position(self, names: list[str]) -> NDArray[np.float64]:
        """Each has an axis; where those run out, the other end of one."""
        axes = np.eye(min(self.width, len(_NAMES)), self.width)
        return np.concatenate([axes, -axes])[[_NAMES.index(name) for name in names]]


def bench_for(
    role: str,
    make: Callable[[], Component],
    device: torch.device,
    text_encoder: TextSource | None,
    width: int | None,
) -> Bench:
    trains = "blocks" in getattr(make(), "requires", ())
    if text_encoder is None:
        return Bench(role, make, device, width or WIDTH, trains=trains)
    encoder = TextEncoder.given(text_encoder, None, device)
    encoder.width = width
    # All engines share one tower. Its weights must reach the imitated GPU as they would a real one.
    source = encoder.loaded()
    with AsOnGpu() if device.type == "cpu" and isinstance(source, TextTower) else nullcontext():
        names = encoder(_NAMES[:_CLASSES]).cpu().numpy()
        getattr(source, "model", None)  # Only tuning needs that, so it is not loaded yet.
    # Similar names lie close together, so each class also gets an axis of its own.
    return Bench(role, make, device, names.shape[1], source, names + np.eye(*names.shape), trains)
