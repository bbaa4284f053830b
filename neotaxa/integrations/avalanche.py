"""Avalanche's benchmarks as scenarios, and scenarios as its benchmarks."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from neotaxa.base.errors import InputError, need
from neotaxa.data.dataset import Dataset
from neotaxa.scenarios.scenario import Plan, Scenario, plan_of
from neotaxa.scenarios.spec import Spec
from neotaxa.scenarios.stage_rows import Rows

__all__ = ["from_avalanche", "to_avalanche"]


def from_avalanche(
    benchmark: Any,
    encode: Callable[[Tensor], Any] | None = None,
    *,
    name: str = "avalanche",
    batch_size: int = 256,
) -> Scenario:
    """The first training experience is the labelled stage, and each later one an unlabelled stage.

    `encode` maps a batch of inputs to their embeddings; without it, the inputs are flattened.
    The test stream gives the held-out rows.
    """
    if not (hasattr(benchmark, "train_stream") and hasattr(benchmark, "test_stream")):
        raise InputError("a benchmark needs a train_stream and a test_stream")
    if getattr(benchmark, "class_ids_from_zero_in_each_exp", False):
        raise InputError(
            "this benchmark reuses class ids; turn off class_ids_from_zero_in_each_exp"
        )
    train, test = (
        [_embedded(each.dataset, encode, batch_size) for each in stream]
        for stream in (benchmark.train_stream, benchmark.test_stream)
    )
    if len(train) < 2:
        raise InputError("a scenario needs two training experiences: one labelled, one not")
    x, labels = (torch.cat(part).numpy() for part in zip(*train, *test, strict=True))
    sizes = [len(own) for _, own in (*train, *test)]
    stage_of = np.repeat([*range(len(train)), *[-1] * len(test)], sizes)
    kept = np.isin(labels, labels[stage_of >= 0])
    x, labels, stage_of = x[kept], labels[kept], stage_of[kept]
    if untested := np.setdiff1d(labels, labels[stage_of < 0]).tolist():
        raise InputError(f"class {untested[0]} of the training stream is not in the test stream")

    dataset = Dataset.from_arrays(x, labels, split=np.where(stage_of < 0, "test", "train"))
    _, first_rows = np.unique(dataset.classes, return_index=True)
    first, *later = np.bincount(stage_of[first_rows], minlength=len(train)).tolist()
    spec = Spec(name=name, initial_classes=first, new_classes=tuple(later), fixed_order=True)
    return Scenario(Plan(spec, dataset, stage_of))


def to_avalanche(
    scenario: Scenario, seed: int = 0, *, class_order: str = "seeded", eval: str = "test"
) -> Any:
    """The stages of `run(scenario, seed=seed)` as experiences, with every label in the open.

    Inputs are unit rows. Classes are numbered in order of arrival, as in `class_names` of the
    result. Test experience N has the classes that arrive in stage N. Outliers are left out.
    """
    benchmarks = need("avalanche.benchmarks", "avalanche")
    datasets = need("avalanche.benchmarks.utils", "avalanche")
    plan = plan_of(scenario)
    dataset, stages = plan.dataset, plan.stages(seed, class_order, eval)
    if on_stream := plan.spec.scoring != "held_out":
        message = f"{scenario.name} is scored on its stream, so the test rows are training rows too"
        warnings.warn(message, stacklevel=2)
    order = [class_ for stage in stages for class_ in stage.introduced]
    position = np.full(len(dataset.names), -1)
    position[order] = np.arange(len(order))

    def experiences(parts: Iterable[Rows]) -> Iterable[Any]:
        for rows in parts:
            x = torch.nn.functional.normalize(torch.as_tensor(dataset.features[rows]).float())
            labels = position[dataset.classes[rows]]
            attributes = [
                datasets.DataAttribute(labels.tolist(), "targets"),
                datasets.DataAttribute([0] * len(rows), "targets_task_labels", use_in_getitem=True),
            ]
            pairs = TensorDataset(x, torch.as_tensor(labels))
            yield datasets.make_avalanche_dataset(pairs, data_attributes=attributes)

    # A later stage may add domains, and so held-out rows of old classes.
    scored = [stage for stage in stages if not (on_stream and stage.given)]
    held = np.unique(np.concatenate([stage.test_rows for stage in scored]))
    benchmark = benchmarks.benchmark_from_datasets(
        train=[*experiences(stage.rows[stage.rows >= 0] for stage in stages)],
        test=[
            *experiences(held[np.isin(dataset.classes[held], stage.introduced)] for stage in stages)
        ],
    )
    benchmark = benchmarks.with_classes_timeline(benchmark)
    benchmark.class_names = [dataset.names[class_] for class_ in order]
    benchmark.n_classes = len(order)
    return benchmark


@torch.no_grad()
def _embedded(
    data: Any, encode: Callable[[Tensor], Any] | None, batch_size: int
) -> tuple[Tensor, Tensor]:
    """Without the augmentations of training, and without drawing from the caller's generator."""
    rows, labels = [], []
    for x, y, *_ in DataLoader(data.eval(), batch_size, generator=torch.Generator()):
        rows.append(torch.as_tensor(encode(x) if encode else x).flatten(1).float().cpu())
        labels.append(y)
    if not rows:
        return torch.empty(0), torch.empty(0, dtype=torch.int64)
    return torch.cat(rows), torch.cat(labels)
