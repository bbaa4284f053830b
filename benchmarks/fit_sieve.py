"""Fits the sieve's test, neotaxa/discovery/sieve/chance.json. docs/sieve.md has the method.

Each round runs the simulated streams with the test as it stands, records every candidate that it
meets beside the truth, and refits on all rounds so far.
"""

import argparse
import json
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from importlib.resources import files
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sieve_streams import streams
from torch import Tensor

from neotaxa import Engine, Scenario
from neotaxa.discovery.sieve.evidence import Evidence
from neotaxa.discovery.sieve.method import Sieve
from neotaxa.discovery.sieve.search import SieveSearch
from neotaxa.ops.groups import group_sizes, unit
from neotaxa.scenarios.scenario import plan_of

FILE = Path(str(files("neotaxa.discovery.sieve") / "chance.json"))
SIGNS = dict.fromkeys(["gain", "gain_over_old", "relative_gain", "steadiness"], 1)
SIGNS |= {"shift": 1, "uncancelled": 1, "isolation": 1, "contact": -1}
"""More of such a measure can only raise the chance, or only lower it."""
HIDDEN, DECAY, STEPS = 12, 1e-4, 400
USUAL_ROWS = 20


class Lookup:
    """Finds a row's class again by a random projection, since no component is given labels."""

    def __init__(self, rows: Tensor, classes: Tensor) -> None:
        self.axis = torch.randn(rows.shape[1], dtype=torch.float64)
        keys, order = (rows.double() @ self.axis).sort()
        self.bounds, self.classes = (keys[1:] + keys[:-1]) / 2, classes[order]

    def __call__(self, rows: Tensor) -> Tensor:
        return self.classes[torch.bucketize(rows.double() @ self.axis, self.bounds)]


class Recorder(Sieve):
    def __init__(self, truth: Lookup, n_classes: int) -> None:
        super().__init__()
        self.truth, self.log = truth, []
        self.has_id = torch.zeros(n_classes, dtype=torch.bool)

    def _search(self, stage: Any, order: Tensor, memory: Any) -> SieveSearch:
        search, rows = super()._search(stage, order, memory), stage.features[order]
        self.in_space = Lookup(search.space(rows), self.truth(rows))
        return search

    def _test(self, rows: Tensor, evidence: Evidence) -> Tensor:
        """A candidate is true if most rows lack an id, and no other has a claim to its class."""
        inside, rivals, n = evidence.groups >= 0, evidence.rivals, len(self.has_id)
        cells = evidence.groups[inside] * n + self.in_space(rows)[inside]
        table = group_sizes(cells, len(rivals) * n).view(-1, n).float()
        most, class_ = table.max(1)
        true = ~self.has_id[class_] & (2 * table[:, ~self.has_id].sum(1) >= table.sum(1))
        claims = (most + torch.rand(len(most)) / 2) * true
        true &= claims >= ((class_[:, None] == class_) * claims).amax(1)
        twin = rivals.clamp(min=0)
        true &= (rivals < 0) | (class_[twin] != class_) | (2 * most[twin] < most)
        self.log.append(evidence.measures | {"true": true.float()})
        return super()._test(rows, evidence)


def record(scenario: Scenario, seed: int) -> dict[str, Tensor]:
    plan = plan_of(scenario)
    data, stages = plan.dataset, plan.stages(seed, eval="validation")
    used = np.unique(np.concatenate([stage.rows for stage in stages]))
    features = unit(torch.tensor(data.features[used]).float())
    recorder = Recorder(Lookup(features, torch.tensor(data.classes[used])), len(data.names))
    engine = Engine(seed=seed, discoverer=recorder, settings={"follow_shift": False}, device="cpu")
    for stage in stages:
        if stage.given:
            engine.learn(**stage.labelled(data))
            recorder.has_id[data.classes[stage.rows]] = True
            continue
        result = engine.discover(data.features[stage.rows], items=stage.rows.tolist())
        placed = [*zip(result.items, result.assignments, strict=True), *result.resolved.items()]
        for new in result.new_classes:
            classes = Counter(data.classes[row] for row, id_ in placed if id_ == new)
            recorder.has_id[max(classes, key=classes.get)] = True
    log = recorder.log
    return {name: torch.cat([each[name] for each in log]) for name in log[0]} if log else {}


def record_share(data: Path, logs: Path, seed: int, worker: int, workers: int) -> None:
    torch.set_num_threads(1)
    for n, (dataset, load, own_seed) in enumerate(streams(data, seed)):
        torch.manual_seed(own_seed)
        if n % workers == worker and (measures := record(load(), own_seed)):
            np.savez(
                logs / f"{dataset}-{seed}-{n}.npz", **{k: v.numpy() for k, v in measures.items()}
            )


def examples(logs: Path, without: list[str]) -> tuple[list[str], Tensor, Tensor, Tensor]:
    """The measures' names, their (N, M) values, the truths, and weights that sum to 1.

    Large candidates weigh more, and no stream or dataset outweighs the rest by its size alone.
    """
    by_dataset: dict[str, list[Tensor]] = {}
    for path in sorted(logs.glob("*.npz")):
        log = {name: torch.tensor(values) for name, values in np.load(path).items()}
        size = log["size"].exp() / USUAL_ROWS
        worth = size.clamp(max=1) * size.sqrt()
        drawn = torch.rand(len(worth)) < 2 * worth  # Most are tiny, and a sample of those will do.
        weights = worth.clamp(min=0.5) / max(float(worth.sum()), 50) ** 0.5
        table = torch.stack([*log.values(), weights], dim=1)[drawn]
        by_dataset.setdefault(path.name.partition("-")[0], []).append(table)
    tables = [torch.cat(parts) for name, parts in by_dataset.items() if name not in without]
    weights = torch.cat([table[:, -1] * table[:, -1].sum() ** -0.4 for table in tables])
    table = torch.cat(tables)
    return list(log)[:-1], table[:, :-2], table[:, -2], weights / weights.sum()


def fit(names: list[str], x: Tensor, true: Tensor, worth: Tensor) -> dict[str, Any]:
    """The content of chance.json. Signs are kept by squaring the parameters."""
    ranges = x.quantile(torch.tensor([0.001, 0.999]), dim=0)
    x = x.clamp(*ranges)
    mean, scale = x.mean(0), x.std(0)
    x, signs = (x - mean) / scale, torch.tensor([[SIGNS.get(name, 0)] for name in names])
    start = 0.3 * torch.randn(len(names), HIDDEN), torch.randn(HIDDEN), torch.full([HIDDEN], 0.7)
    inner, biases, outer, offset = free = [p.requires_grad_() for p in (*start, torch.zeros(()))]
    optimiser = torch.optim.LBFGS(
        free, max_iter=STEPS, history_size=20, line_search_fn="strong_wolfe"
    )

    def layers() -> tuple[Tensor, Tensor]:
        return inner.where(signs == 0, signs * inner.square()), outer.square()

    def loss() -> Tensor:
        optimiser.zero_grad()
        weights, outputs = layers()
        logits = (x @ weights + biases).tanh() @ outputs + offset
        value = torch.binary_cross_entropy_with_logits(logits, true, reduction=0) @ worth
        value += DECAY * (weights.square().sum() + outputs.square().sum() / 10)
        value.backward()
        return value

    optimiser.step(loss)
    print(f"{len(x):,} candidates, loss {loss().item():.3f}")
    weights, outputs = layers()
    weights = weights / scale[:, None]

    def plain(values: Tensor) -> Any:
        return values.detach().double().round(decimals=4).tolist()

    measures = zip(names, plain(ranges.T), plain(weights), strict=True)
    return {
        "measures": {name: {"range": ends, "weights": row} for name, ends, row in measures},
        "biases": plain(biases - mean @ weights),
        "outputs": plain(outputs),
        "offset": plain(offset),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the datasets")
    parser.add_argument("logs", type=Path, help="a folder for the rounds' candidates")
    parser.add_argument("--seeds", type=int, nargs="*", default=[100, 300, 500], help="one a round")
    parser.add_argument("--without", nargs="*", default=[], help="datasets left out of the fit")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.logs.mkdir(exist_ok=True)
    for seed in options.seeds or [None]:
        # Fresh processes, so that each round reads the test that the last one wrote.
        with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
            shares = [] if seed is None else range(options.workers)
            arguments = options.data, options.logs, seed
            for job in [pool.submit(record_share, *arguments, n, options.workers) for n in shares]:
                job.result()
        torch.manual_seed(0)
        text = json.dumps(fit(*examples(options.logs, options.without)), indent=1)
        FILE.write_text(re.sub(r"(?<=[\[,])\s+(?=[-\d])|\s+(?=\])", "", text) + "\n")


if __name__ == "__main__":
    main()
