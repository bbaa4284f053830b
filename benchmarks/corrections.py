"""What suggestions and corrections achieve on a live model. For docs/correcting.md.

The table of encoders also needs banking77/, and downloads all-mpnet-base-v2.
"""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from harness import Harness, mean, spread

from neotaxa import Model, Scenario
from neotaxa.ops.matching import best_match

WEEKLY_LABELS = 30
OTHER_ENCODER = "all-mpnet-base-v2"


class Weeks:
    """The `weeks` preset as a model's inputs: embeddings, or BANKING77's texts."""

    def __init__(self, data: str, seed: int, preset: str = "weeks", as_texts: bool = False) -> None:
        plan = planned(data, preset)
        self.seed, self.stages = seed, plan.stages(seed, eval=harness.options.eval)
        self.x, self.truth = texts() if as_texts else plan.dataset.features, plan.dataset.classes
        self.names = np.array(plan.dataset.names)[self.truth]
        self.random = np.random.default_rng(seed)

    @contextmanager
    def model(self, labels: Any = None) -> Iterator[Model]:
        rows = self.stages[0].rows
        with tempfile.TemporaryDirectory() as folder:
            labels = self.names[rows] if labels is None else labels
            keys = {"seed": self.seed, "keep": 1, "device": harness.options.device}
            yield Model.create(folder, self.x[rows], labels=labels, **keys)

    def accuracy(self, model: Model) -> tuple[float, float]:
        """On held-out rows: under the best match of classes, and by the classes' names."""
        rows = self.stages[-1].test_rows
        said = model.predict(self.x[rows])
        match = best_match(said.class_id.to_numpy(), self.truth[rows])
        matched = said.class_id.map(match) == self.truth[rows]
        return 100 * matched.mean(), 100 * (said.class_name == self.names[rows]).mean()


@cache
def planned(data: str, preset: str) -> Any:
    return Scenario.load(preset, harness.file(data))._plan


@cache
def texts() -> Any:
    tables = (harness.options.data / f"banking77/{part}.csv" for part in ("train", "test"))
    return pd.concat(map(pd.read_csv, tables)).text.to_numpy(object)


def places(table: pd.DataFrame) -> list[int]:
    """Where each row stood in its stage."""
    return [int(row_id.split("-")[1]) for row_id in table.row_id]


def with_weekly_labels(weeks: Weeks, choice: str) -> tuple[float, float]:
    with weeks.model() as model:
        inputs, unlabelled = {0: weeks.stages[0].rows}, np.zeros(0, int)
        for stage in weeks.stages[1:]:
            inputs[model.ingest(weeks.x[stage.rows]).stages[0].stage] = stage.rows
            unlabelled = np.concatenate([unlabelled, stage.rows])
            if choice == "None":
                continue
            if choice == "`suggest`":
                table = model.suggest(WEEKLY_LABELS).query("kind in ['label', 'check']")
                rows = [inputs[s][n] for s, n in zip(table.stage, places(table), strict=True)]
            elif choice == "All rows":
                rows = stage.rows
            else:
                among = stage.rows if choice == "Random, of the week" else unlabelled
                rows = weeks.random.choice(among, WEEKLY_LABELS, replace=False)
            unlabelled = np.setdiff1d(unlabelled, rows)
            model.label(weeks.x[rows], weeks.names[rows])
        return weeks.accuracy(model)


def labelling() -> Iterator[list[str]]:
    for choice in ("None", "Random, of all so far", "Random, of the week", "`suggest`", "All rows"):
        cells = [choice]
        for data in DATA:
            found = np.array([with_weekly_labels(Weeks(data, seed), choice) for seed in SEEDS])
            cells += map(spread, found.T)
        yield cells


def wrong_labels(weeks: Weeks) -> list[float]:
    """The share of the top suggestions that were flipped, and how many suggestions there are."""
    labels = weeks.names[weeks.stages[0].rows].copy()
    flipped, kinds = weeks.random.permutation(len(labels))[: len(labels) // 10], np.unique(labels)
    others = kinds.searchsorted(labels[flipped]) + weeks.random.integers(
        1, len(kinds), len(flipped)
    )
    labels[flipped] = kinds[others % len(kinds)]
    with weeks.model(labels) as model:
        top = places(model.suggest(len(flipped)).query("kind == 'check'"))
    return [100 * np.isin(top, flipped).sum() / len(flipped)]


def two_as_one(weeks: Weeks) -> list[float]:
    """Five pairs of classes share a label. Whether `suggest` names them, and `split` parts them."""
    rows = weeks.stages[0].rows
    labels, kinds = weeks.names[rows].copy(), weeks.random.permutation(np.unique(weeks.names[rows]))
    for kept, lost in kinds[:10].reshape(5, 2):
        labels[labels == lost] = kept
    with weeks.model(labels) as model:
        named = model.suggest(0).query("kind == 'split'").class_name
        purities = []
        for name in kinds[:10:2]:
            for part in (name, *model.split(name).new_classes):
                own = model.rows(part).item.astype(int)
                truth = pd.Series(weeks.names[rows][own])
                purities.append(100 * truth.value_counts(normalize=True).max())
    worse = np.reshape(purities, (5, 2)).min(1)
    return [100 * np.isin(kinds[:10:2], named).mean(), worse.mean(), 100 * (worse >= 85).mean()]


def one_as_two(weeks: Weeks) -> list[float]:
    """Five classes have two labels each. Whether `suggest` names them; its count without any."""
    labels = weeks.names[weeks.stages[0].rows].astype(object)
    with weeks.model() as model:
        unfounded = model.suggest(0).kind.value_counts()
    doubled = weeks.random.permutation(np.unique(labels))[:5]
    labels[np.isin(labels, doubled) & (weeks.random.random(len(labels)) < 0.5)] += " again"
    with weeks.model(labels) as model:
        named = model.suggest(0).query("kind == 'merge'").class_name.str.removesuffix(" again")
    return [
        100 * np.isin(doubled, named).mean(),
        *(unfounded.get(k, 0) for k in ("merge", "split")),
    ]


def discarded(weeks: Weeks) -> list[float]:
    """The largest discovered class goes. A week then has 30 more of its rows among 200 others."""
    with weeks.model() as model:
        for stage in weeks.stages[1:7]:
            model.ingest(weeks.x[stage.rows])
        table = model.export().query("is_new")
        pairs = zip(table.stage, places(table), strict=True)
        table["truth"] = [weeks.truth[weeks.stages[s].rows[n]] for s, n in pairs]
        class_id, truth = table.value_counts(["class_id", "truth"]).idxmax()
        model.discard(int(class_id))
        seen = [stage.rows for stage in weeks.stages[:7]]
        unseen = np.setdiff1d(np.flatnonzero(weeks.truth == truth), np.concatenate(seen))
        later = np.concatenate([stage.rows for stage in weeks.stages[7:]])
        known = later[np.isin(weeks.truth[later], weeks.stages[0].introduced)]
        rows = np.concatenate([unseen[:30], known[:200]])
        week = model.ingest(weeks.x[rows])
        said, own = week.rows().class_id.to_numpy(), weeks.truth[rows] == truth
    is_born = any(own[said == each].mean() > 0.5 for each in week.new_classes)
    return [100 * is_born, 100 * (said[own] < 0).mean()]


CHECKS = {
    wrong_labels: ["A tenth of the labels flipped: flipped ones among as many suggestions, %"],
    two_as_one: [
        "Two classes under one label: suggested for `split`, %",
        "After `split`: purity of the less pure part, %",
        "Splits with both parts at least 85% pure, %",
    ],
    one_as_two: [
        "One class under two labels: suggested for `merge`, %",
        "With the true labels: merges suggested",
        "With the true labels: splits suggested",
    ],
    discarded: [
        "After `discard`, 30 more of its rows: born again, % of seeds",
        "Those rows that get -1, %",
    ],
}


def checks() -> Iterator[list[str]]:
    for check, titles in CHECKS.items():
        found = [np.array([check(Weeks(data, seed)) for seed in SEEDS]) for data in DATA]
        for n, title in enumerate(titles):
            yield [title, *(mean(each[:, n]) for each in found)]


def encoders() -> Iterator[list[str]]:
    """The change comes after the fifth week, or after the last."""
    changes = {
        "None": lambda model: None,
        f"`reencode --encoder {OTHER_ENCODER}`": lambda model: model.reencode(OTHER_ENCODER),
        "`tune`": lambda model: model.tune(),
    }
    for name, change in changes.items():
        cells = [name]
        for when in (10, 5):
            found = []
            for seed in SEEDS[:3]:
                with (weeks := Weeks("banking77", seed, as_texts=True)).model() as model:
                    for week, stage in enumerate(weeks.stages[1:], 1):
                        model.ingest(weeks.x[stage.rows])
                        if week == when:
                            before = model.classes()[["id", "name", "count"]]
                            change(model)
                            assert before.equals(model.classes()[["id", "name", "count"]])
                    found.append((weeks.accuracy(model)[0], len(model.classes())))
            cells += [spread(each for each, _ in found), mean((each for _, each in found), 0)]
        print(cells, flush=True)
        yield cells


if __name__ == "__main__":
    harness, DATA = Harness(__doc__), ("banking77", "cifar100")
    SEEDS = range(5) if harness.options.eval == "test" else range(10, 15)
    warnings.simplefilter("ignore")
    tables = {
        labelling: ["Rows labelled", "BANKING77", "by name", "CIFAR-100", "by name"],
        checks: ["Check", "BANKING77", "CIFAR-100"],
        encoders: ["Change", "After week 10", "Classes", "After week 5", "Classes"],
    }
    for table, header in tables.items():
        if harness.options.only in table.__name__:
            harness.publish("correcting.md", table.__name__, header, [*table()])
