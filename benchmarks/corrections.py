"""What suggestions and corrections achieve on a live model."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.bench import BANKING77, BANKING77_TEXTS, CIFAR100, MINILM, MPNET, Bench, note
from benchmarks.tables import Rows, mean, spread, table
from neotaxa import Model
from neotaxa.ops.matching import best_match

DATA = (BANKING77, CIFAR100)
WEEKLY_LABELS = 30


class Weeks:
    """The `weeks` preset as a model's inputs: embeddings, or BANKING77's texts."""

    def __init__(self, bench: Bench, data: str, seed: int, as_texts: bool = False) -> None:
        plan = bench.once(f"weeks of {data}", lambda: bench.plan(bench.scenario("weeks", data)))
        self.bench, self.seed, self.stages = bench, seed, plan.stages(seed, eval=bench.split)
        self.x, self.truth = plan.dataset.features, plan.dataset.classes
        self.names = np.array(plan.dataset.names)[self.truth]
        self.random = np.random.default_rng(seed)
        self.options = {"seed": seed, "keep": 1, "device": bench.device}
        if as_texts:
            parts = (bench.data / BANKING77_TEXTS / f"{part}.csv" for part in ("train", "test"))
            self.x = pd.concat(map(pd.read_csv, parts)).text.to_numpy(object)
            self.options["encoder"] = bench.encoder(MINILM)

    @contextmanager
    def model(self, labels: Any = None) -> Iterator[Model]:
        rows = self.stages[0].rows
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            labels = self.names[rows] if labels is None else labels
            yield Model.create(folder, self.x[rows], labels=labels, **self.options)

    def accuracy(self, model: Model) -> tuple[float, float]:
        """On held-out rows: under the best match of classes, and by the classes' names."""
        rows = self.stages[-1].test_rows
        said = model.predict(self.x[rows])
        match = best_match(said.class_id.to_numpy(), self.truth[rows])
        matched = said.class_id.map(match) == self.truth[rows]
        return 100 * matched.mean(), 100 * (said.class_name == self.names[rows]).mean()


def seeds(bench: Bench) -> range:
    return bench.seeds(range(5) if bench.split == "test" else range(10, 15))


def places(rows: pd.DataFrame) -> list[int]:
    """Where each row stood in its stage."""
    return [int(row_id.split("-")[1]) for row_id in rows.row_id]


def with_weekly_labels(weeks: Weeks, choice: str) -> tuple[float, float]:
    with weeks.model() as model:
        inputs, unlabelled = {0: weeks.stages[0].rows}, np.zeros(0, int)
        for stage in weeks.stages[1:]:
            inputs[model.ingest(weeks.x[stage.rows]).stages[0].stage] = stage.rows
            unlabelled = np.concatenate([unlabelled, stage.rows])
            if choice == "None":
                continue
            if choice == "`suggest`":
                asked = model.suggest(WEEKLY_LABELS).query("kind in ['label', 'check']")
                rows = [inputs[s][n] for s, n in zip(asked.stage, places(asked), strict=True)]
            elif choice == "All rows":
                rows = stage.rows
            else:
                among = stage.rows if choice == "Random, of the week" else unlabelled
                rows = weeks.random.choice(among, WEEKLY_LABELS, replace=False)
            unlabelled = np.setdiff1d(unlabelled, rows)
            model.label(weeks.x[rows], weeks.names[rows])
        return weeks.accuracy(model)


@table("labelling", ["Rows labelled", "BANKING77", "by name", "CIFAR-100", "by name"], DATA)
def labelling(bench: Bench) -> Rows:
    """Accuracy with 30 labels a week, suggested or at random."""
    for choice in ("None", "Random, of all so far", "Random, of the week", "`suggest`", "All rows"):
        cells = [choice]
        for data in DATA:
            runs = (Weeks(bench, data, seed) for seed in seeds(bench))
            found = np.array([with_weekly_labels(weeks, choice) for weeks in runs])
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
    pairs = kinds[: 2 * min(5, weeks.bench.most.repeats)].reshape(-1, 2)
    for kept, lost in pairs:
        labels[labels == lost] = kept
    with weeks.model(labels) as model:
        named = model.suggest(0).query("kind == 'split'").class_name
        purities = []
        for name in pairs[:, 0]:
            for part in (name, *model.split(name).new_classes):
                own = model.rows(part).item.astype(int)
                truth = pd.Series(weeks.names[rows][own])
                purities.append(100 * truth.value_counts(normalize=True).max())
    worse = np.reshape(purities, (-1, 2)).min(1)
    return [100 * np.isin(pairs[:, 0], named).mean(), worse.mean(), 100 * (worse >= 85).mean()]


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
    end = 1 + min(6, weeks.bench.most.stages)
    with weeks.model() as model:
        for stage in weeks.stages[1:end]:
            model.ingest(weeks.x[stage.rows])
        new = model.export().query("is_new")
        pairs = zip(new.stage, places(new), strict=True)
        new["truth"] = [weeks.truth[weeks.stages[s].rows[n]] for s, n in pairs]
        class_id, truth = new.value_counts(["class_id", "truth"]).idxmax()
        model.discard(int(class_id))
        seen = [stage.rows for stage in weeks.stages[:end]]
        unseen = np.setdiff1d(np.flatnonzero(weeks.truth == truth), np.concatenate(seen))
        later = np.concatenate([stage.rows for stage in weeks.stages[end:]])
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
        "After `discard`, 30 more of its rows: created again, % of seeds",
        "Those rows that get -1, %",
    ],
}


@table("suggestions", ["Check", "BANKING77", "CIFAR-100"], DATA)
def suggestions(bench: Bench) -> Rows:
    """Whether planted mistakes are suggested, and whether `split` and `discard` mend them."""
    for check, titles in CHECKS.items():
        found = [np.array([check(Weeks(bench, data, n)) for n in seeds(bench)]) for data in DATA]
        for n, title in enumerate(titles):
            yield [title, *(mean(each[:, n]) for each in found)]


@table(
    "encoder-change",
    ["Change", "After week 10", "After week 5"],
    [BANKING77, BANKING77_TEXTS],
    split="validation",
)
def encoder_change(bench: Bench) -> Rows:
    """Accuracy after `reencode` or `tune`, in the last week or halfway."""
    changes = {
        "None": lambda model: None,
        f"`reencode --encoder {MPNET}`": lambda model: model.reencode(bench.encoder(MPNET)),
        "`tune`": lambda model: model.tune(),
    }
    for name, change in changes.items():
        cells = [name]
        for share in (1, 0.5):
            found = []
            for seed in seeds(bench)[:3]:
                with (weeks := Weeks(bench, BANKING77, seed, as_texts=True)).model() as model:
                    for week, stage in enumerate(later := weeks.stages[1:], 1):
                        model.ingest(weeks.x[stage.rows])
                        if week == round(share * len(later)):
                            before = model.classes()[["id", "name", "count"]]
                            change(model)
                            assert before.equals(model.classes()[["id", "name", "count"]])
                    found.append((weeks.accuracy(model)[0], len(model.classes())))
            accuracies, classes = zip(*found, strict=True)
            note(f"{name}: {spread(accuracies)}, with {mean(classes, 0)} classes")
            cells.append(mean(accuracies))
        yield cells
