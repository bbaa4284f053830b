"""What every table is given: the data, the options, the limits on size, and runs over seeds."""

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch

from neotaxa import Embeddings, Engine, Outcome, Scenario, Strategy, embed, run
from neotaxa.scenarios.scenario import Plan, plan_of
from neotaxa.storage.summary import Summary

T = TypeVar("T")

CIFAR100, BANKING77, PACS = "cifar100-dinov2s.npz", "banking77-minilm.npz", "pacs-dinov2s.npz"
FILES = {"cifar100": CIFAR100, "banking77": BANKING77, "pacs": PACS}
BANKING77_TEXTS, CIFAR100_SAMPLE = "banking77/", "cifar100-sample/"
TWEETS, REUTERS, STACKOVERFLOW = "streams/tweets.csv", "streams/reuters.csv", "stackoverflow.csv"
SURVEY = (
    *("wiki_events", "news_aggregator", "git_commits", "trec50", "atis"),
    *("pricerunner", "biomedical", "grocery", "uc_merced", "gtsrb"),
)
MET = ("tweets", "reuters", "stackoverflow", "clinc150", "news")
"""The other embedded datasets that lie beside those of the survey."""
DATED = (*SURVEY[:3], "tweets", "reuters", "news")
IMAGES, EUROSAT, WEIGHTS, CUDA = "--images", "--eurosat", "--weights", "CUDA"

MINILM, MPNET = "all-MiniLM-L6-v2", "all-mpnet-base-v2"
E5 = "intfloat/e5-small-v2"
DINOV2, CLIP = "facebook/dinov2-small", "ViT-B-32-quickgelu/openai"
CLIP_16 = "ViT-B-16-quickgelu/openai"

SEEDS = range(3)
FIXED_DISCOVERER = "mixture"
"""The discoverer of the tables that are about something else."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Upper limits on the size of a measurement. The docs' figures have none; the tests set all.

    A table writes its full size as `min(100_000, bench.most.rows)`. Its labels state the full size.
    """

    rows: int = sys.maxsize
    """Of a stage or an input."""
    class_rows: int = sys.maxsize
    """Of one synthetic class."""
    classes: int = sys.maxsize
    """Of one group: the labelled ones, or the new ones of a stage."""
    stages: int = sys.maxsize
    repeats: int = sys.maxsize
    """Seeds, timings, draws and views."""
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Keys that replace a preset's own."""
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Settings that a strategy always gets, such as few epochs."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Bench:
    """Apart from `most` and `kept`, the fields are the command's options."""

    data: Path
    split: str = "test"
    device: str = "auto"
    threads: int = 1
    most_seeds: int | None = None
    runs: Path | None = None
    discoverers: Sequence[str] = ()
    images: Path | None = None
    eurosat: Path | None = None
    weights: Path | None = None
    before: Path | None = None
    encoders: Mapping[str, str] = field(default_factory=dict)
    most: Limits = field(default_factory=Limits)
    kept: dict[str, Any] = field(default_factory=dict, repr=False)
    """Embeddings and summaries, which several tables share."""

    def has(self, need: str) -> bool:
        if need == CUDA:
            return self.torch_device.type == "cuda" and torch.cuda.is_available()
        path = getattr(self, need[2:]) if need.startswith("--") else self.data / need
        return path is not None and path.exists()

    @property
    def torch_device(self) -> torch.device:
        best = "cuda" if torch.cuda.is_available() else "cpu"
        return torch.device(best if self.device == "auto" else self.device)

    def seeds(self, seeds: range = SEEDS) -> range:
        return seeds[: self.most.repeats][: self.most_seeds]

    def encoder(self, name: str) -> str:
        return self.encoders.get(name, name)

    def once(self, key: str, make: Callable[[], T]) -> T:
        if key not in self.kept:
            self.kept[key] = make()
        return self.kept[key]

    def embedded(self, source: Any, encoder: str = MINILM, **options: Any) -> Embeddings:
        return embed(source, self.encoder(encoder), device=self.device, **options)

    def cifar_images(self, **each: int) -> pd.DataFrame:
        """So many of each class from each part, as in `train=100`. More include the fewer."""
        assert self.images is not None
        rows = []
        for part, n in each.items():
            for class_ in sorted((self.images / part).iterdir()):
                files, name = sorted(class_.glob("*.png")), class_.name.replace("_", " ")
                drawn = np.random.default_rng(0).permutation(len(files))[:n]
                rows += [(str(files[place]), name, part) for place in drawn]
        return pd.DataFrame(rows, columns=["image", "label", "split"])

    def scenario(self, preset: str, data: Any = None, **keys: Any) -> Scenario:
        """data: a path within `--data`, or an input of `Scenario.load` beside a `name`.

        By default it is the file of the preset's own dataset. The scenario's name tells it from
        all others, since its runs are kept under that.
        """
        if data is None:
            data = FILES.get(preset.partition("-")[0])
        if "name" not in keys:
            keys["name"] = f"{preset}-{_digest(data, keys)}"
        if isinstance(data, str):
            path = self.data / data
            data = path if path.suffix == ".npz" else self.once(data, lambda: self.embedded(path))
        return Scenario.load(preset, data, **{**self.most.presets.get(preset, {}), **keys})

    def plan(self, scenario: Scenario) -> Plan:
        """The dataset and the stages' rows, for which the package has no public name."""
        return plan_of(scenario)

    def settings(self, strategy: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {**settings, **self.most.settings.get(strategy, {})}

    def engine(self, strategy: str = "scout", **options: Any) -> Engine:
        return Engine(strategy, device=self.device, settings=self.settings(strategy, {}), **options)

    def run(
        self, scenario: Scenario, strategy: str | Strategy = "scout", seed: int = 0, **options: Any
    ) -> Outcome:
        """`options` are those of `neotaxa.run`."""
        if isinstance(strategy, str):
            options["settings"] = self.settings(strategy, options.get("settings", {}))
        return run(
            scenario, strategy, seed, **{"eval": self.split, "device": self.device} | options
        )

    def summaries(
        self,
        scenario: Scenario,
        strategy: str = "scout",
        seeds: range = SEEDS,
        kind: type[Strategy] | None = None,
        **options: Any,
    ) -> list[Summary]:
        """One run for each seed. Strategies other than scout get the fixed discoverer.

        kind: a subclass to run in place of that strategy.
        """
        options.setdefault("discoverer", "sieve" if strategy == "scout" else FIXED_DISCOVERER)
        name = f"{scenario.name}-{strategy}-{_digest(self.split, sorted(options.items()))}"
        note(f"{name} {str(options)[:150]}")

        def summary(seed: int) -> Summary:
            out = self.runs and self.runs / f"{name}-{seed}"
            rest = {**options, "out": out, "resume": bool(out)}
            own = kind(**self.settings(strategy, rest.pop("settings"))) if kind else strategy
            return self.run(scenario, own, seed, **rest).summary

        return [self.once(f"{name}-{n}", lambda n=n: summary(n)) for n in self.seeds(seeds)]


def survey_file(dataset: str) -> str:
    return f"survey/{dataset}.npz"


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


def installed(kind: str) -> list[str]:
    """The names of the strategies, discoverers or classifiers."""
    return sorted(entry_points(group=f"neotaxa.{kind}").names)


def note(text: object) -> None:
    """Progress, and figures that stand in no table."""
    print(text, file=sys.stderr, flush=True)
