import importlib
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from neotaxa import Classifier, Discoverer, Groups, Proposal, Strategy, kmeans
from neotaxa.classifiers.classifier import CLASSIFIERS
from neotaxa.discovery.discoverer import DISCOVERERS
from neotaxa.plugins.component import is_in_use
from neotaxa.testing import ConformanceError, check_classifier, check_discoverer, check_strategy

from worlds import STANDALONE, settings_for

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", STANDALONE)
def test_a_built_in_passes(name):
    assert check_strategy(name, settings=settings_for(name)) is None


def test_soc_passes_with_a_text_tower(sentences):
    assert check_strategy("soc", settings={"wraps": "kmeans"}, text_encoder=sentences) is None


def test_a_function_may_stand_in_for_the_text_tower():
    table = torch.eye(24)

    def encoder(names):
        return table[[ord(name[-1]) - ord("a") for name in names]].numpy()

    assert check_strategy("frozen", text_encoder=encoder) is None


def test_the_plug_in_passes_under_the_name_that_its_package_gives(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "plugin")
    project = tomllib.loads((EXAMPLES / "plugin/pyproject.toml").read_text())["project"]
    module, kind = project["entry-points"]["neotaxa.strategies"]["strangers"].split(":")
    assert check_strategy(getattr(importlib.import_module(module), kind)) is None


class Sound(Strategy):
    """Each of the worst-fitted rows founds a class."""

    def discover(self, stage, memory):
        self.meddle(stage)
        fit, assignments = self.scores(stage.features, memory).max(1)
        worst = fit.argsort()[: self.count(stage)]
        assignments[worst] = len(memory) + torch.arange(len(worst), device=fit.device)
        return Proposal(assignments)

    def meddle(self, stage):
        pass

    def count(self, stage):
        return stage.n_new or 0


class NeedsTheCount(Sound):
    def count(self, stage):
        return stage.n_new + 0


class Unseeded(Sound):
    def scores(self, x, memory, views=None):
        return super().scores(x, memory) + x.new_tensor(np.random.default_rng().random(len(memory)))


class Forgetful(Sound):
    sharpness = 1

    def meddle(self, stage):
        self.sharpness = 0.2

    def scores(self, x, memory, views=None):
        return super().scores(x, memory) * self.sharpness


class Scribbler(Sound):
    def meddle(self, stage):
        stage.features.mul_(2)


class Eager(Sound):
    def count(self, stage):
        return stage.n_new or 1


class NeedsNeighbours(Sound):
    def meddle(self, stage):
        (stage.features @ stage.features.T).topk(5)


class MakesOnTheHost(Sound):
    def meddle(self, stage):
        stage.features + 2 * torch.ones(stage.features.shape)


class DrawsOnTheHost(Sound):
    def meddle(self, stage):
        torch.randperm(3, generator=stage.generator)


class SkipsCpu(Sound):
    def meddle(self, stage):
        stage.features.numpy()


class BuildsOnTheHost(Sound):
    def meddle(self, stage):
        torch.nn.Linear(stage.features.shape[1], 2)(stage.features)


class StartsOnTheHost(Sound):
    def __init__(self):
        self.scale = torch.ones(1)

    def meddle(self, stage):
        stage.features * self.scale


class StaysInNumPy(Sound):
    def meddle(self, stage):
        x = stage.features.clone()
        x[x[:, 0] < 2] = torch.from_numpy(x.cpu().numpy())


class Careful(Sound):
    def meddle(self, stage):
        x = stage.features
        x[torch.arange(1)] * torch.tensor(2.0) + torch.ones(x.shape[1]).to(x.device)
        (x.cpu() + torch.ones(x.shape) * torch.from_numpy(np.ones(1))).numpy()
        x + torch.ones(1).type_as(x) + torch.ones(1, device=str(x.device))
        x.to("cpu").numpy()
        torch.nn.Linear(x.shape[1], 2).to(x.device)(x) + torch.from_numpy(np.ones(2)).to(x)


@pytest.mark.parametrize("kind", [Sound, Careful])
def test_a_sound_strategy_passes_as_an_instance_and_stays_untrained(kind):
    check_strategy(strategy := kind())
    assert not is_in_use(strategy)


@pytest.mark.parametrize(
    ("kind", "check", "advice"),
    [
        (NeedsTheCount, "stages", '"n_new" in `requires`'),
        (Unseeded, "determinism", "stage.generator"),
        (Forgetful, "round_trip", "state_dict"),
        (Scribbler, "inputs_untouched", "discover changed stage.features"),
        (Eager, "no_novelty", "created 1"),
        (NeedsNeighbours, "tiny_stages", "(at test_checks.py:"),
        (MakesOnTheHost, "device", "without device="),
        (DrawsOnTheHost, "device", "`randperm` draws"),
        (BuildsOnTheHost, "device", "`linear` mixes"),
        (StartsOnTheHost, "device", "`mul` mixes"),
        (StaysInNumPy, "device", "`__setitem__` mixes"),
        (SkipsCpu, "device", "without .cpu()"),
    ],
)
def test_a_broken_strategy_fails_the_check_for_its_fault_alone(kind, check, advice):
    with pytest.raises(ConformanceError) as failed:
        check_strategy(kind, device="cpu")
    assert [*failed.value.failures] == [check]
    assert advice in str(failed.value)


def test_a_check_can_be_left_out():
    assert check_strategy(SkipsCpu, device="cpu", skip=["device"]) is None


@pytest.mark.parametrize(
    "name",
    [*DISCOVERERS.installed(), f"{EXAMPLES}/custom_discoverer.py:Dense"],
    ids=lambda name: name[-12:],
)
def test_a_discoverer_passes(name):
    assert check_discoverer(name) is None


@pytest.mark.parametrize(
    "name",
    [*CLASSIFIERS.installed(), f"{EXAMPLES}/custom_classifier.py:Spherical"],
    ids=lambda name: name[-12:],
)
def test_a_classifier_passes(name):
    assert check_classifier(name) is None


class NeedsAClass(Discoverer):
    def propose(self, stage, memory):
        return Groups((stage.features @ memory.prototypes.T).argmax(1))


class Centring(Classifier):
    scores_rows_alone = True

    def scores(self, x, memory):
        return (x - x.mean(0)) @ memory.prototypes.T


class KeepsRowsUnsaved(Classifier):
    rows = 0

    def update(self, x, positions, memory):
        self.rows += len(x)

    def scores(self, x, memory):
        return x @ memory.prototypes.T * self.rows


@pytest.mark.parametrize(
    ("checker", "kind", "check"),
    [
        (check_discoverer, NeedsAClass, "empty_memory"),
        (check_classifier, Centring, "rows_alone"),
        (check_classifier, KeepsRowsUnsaved, "round_trip"),
    ],
)
def test_a_broken_part_fails_the_check_for_its_fault(checker, kind, check):
    with pytest.raises(ConformanceError) as failed:
        checker(kind, device="cpu")
    assert check in failed.value.failures


@pytest.mark.parametrize("width", [5, 384])
def test_a_strategy_built_for_another_width_is_checked_at_that_width(width):
    class Fixed(Strategy):
        requires = frozenset({"n_new"})

        def discover(self, stage, memory):
            x = stage.features @ torch.eye(width, device=stage.features.device)
            return Proposal(kmeans(x, stage.n_new, stage.generator, fixed=memory.prototypes)[1])

    with pytest.raises(ConformanceError, match="These rows are 24 wide; pass width="):
        check_strategy(Fixed)
    check_strategy(Fixed, width=width)
