"""Seven protocols on ten datasets, each scored with a test that was fitted without it.

It scores on its own, without the package's evaluator.
"""

from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.bench import DATED, SURVEY, WEIGHTS, Bench, note, survey_file
from benchmarks.protocols import PROTOCOLS, Plan, load
from benchmarks.sieve_fit import Refitted
from benchmarks.tables import LeftOut, Rows, mean, table

NEEDS = [*map(survey_file, SURVEY), WEIGHTS]
IN_DAYS = ("news_aggregator", "biomedical", "uc_merced", "gtsrb")
PEERS = {
    "labelled": ["logistic"],
    "stages": ["floor", "mixture", "told"],
    "none": ["evoc", "kmeans"],
    "weeks": ["floor", "mixture"],
    "days": ["floor"],
    "order": ["floor", "mixture"],
    "quiet": ["floor"],
}
NAMES = {
    "sieve": "The default",
    "floor": "Floor",
    "mixture": "`mixture`",
    "told": "The default, told the count",
    "evoc": "EVoC",
    "kmeans": "K-means, told the count",
    "logistic": "Logistic regression",
}
Figures = dict[str, float]


def accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Under the best one-to-one match."""
    shared = np.zeros((predicted.max() + 1, truth.max() + 1))
    np.add.at(shared, (predicted, truth), 1)
    return 100 * shared[linear_sum_assignment(-shared)].sum() / len(truth)


def play(bench: Bench, dataset: str, protocol: str, method: str, seed: int) -> Figures | None:
    """None if the protocol does not fit the dataset. A quarter of the rows is held out."""
    (x, y), random = load(bench.data / survey_file(dataset)), np.random.default_rng(seed)
    if (plan := PROTOCOLS[protocol](y, random.random(len(y)) < 0.75, random)) is None:
        return None
    if method in ("evoc", "kmeans", "logistic"):
        return {"accuracy": accuracy(_by_a_peer(method, x, y, plan), y[plan.test])}
    weights = bench.weights and bench.weights / f"without-{dataset}.safetensors"
    discoverer = method if method == "mixture" else Refitted(weights) if weights else None
    engine, known = bench.engine(seed=seed, discoverer=discoverer), {*y[plan.labelled]}
    if known:
        engine.learn(x[plan.labelled], y[plan.labelled])
    answers, listed, seen = [], [], {*known}
    for rows in plan.stages:
        if method != "floor" and len(rows):
            n_new = len({*y[rows]} - seen) if method == "told" else None
            engine.discover(x[rows], n_new, items=rows.tolist())
            seen.update(y[rows])
            listed += [np.bincount(y[[*e.items]]).argmax() not in known for e in engine.emerging]
        answers += [engine.predict(x[rows])] if plan.test is None else []
    scored = np.concatenate(plan.stages) if plan.test is None else plan.test
    born = [each.id for each in engine.classes][len(known) :]
    predicted = np.zeros(len(scored), int)
    if engine.classes:
        predicted = np.concatenate(answers) if answers else engine.predict(x[scored])
    return _scored(predicted, y[scored], known, born) | {
        "stages": len(plan.stages),
        "listed": len(listed),
        "listed_new": sum(listed),
    }


def _scored(predicted: np.ndarray, truth: np.ndarray, known: set, born: Sequence[int]) -> Figures:
    """A new class is found if it and a born one share half of the rows of each."""
    shared, sizes = Counter(zip(predicted, truth, strict=True)), np.bincount(truth)
    found = {
        label
        for (id_, label), rows in shared.items()
        if id_ in born
        and label not in known
        and 2 * rows >= max((predicted == id_).sum(), sizes[label])
    }
    counts = {"new": len({*truth} - known), "born": len(born), "found": len(found)}
    return {"accuracy": accuracy(predicted, truth), **counts}


def _by_a_peer(method: str, x: np.ndarray, y: np.ndarray, plan: Plan) -> np.ndarray:
    if method == "logistic":
        peer: Any = LogisticRegression(C=30, max_iter=200).fit(x[plan.labelled], y[plan.labelled])
        return peer.predict(x[plan.test])
    if method == "evoc":
        from evoc import EVoC

        peer = EVoC(random_state=0)
    else:
        peer = KMeans(len({*y}), n_init=3, random_state=0)
    ids = peer.fit_predict(rows := x[plan.stages[0]])
    means = normalize([rows[ids == each].mean(0) for each in np.unique(ids[ids >= 0])])
    return (x[plan.test] @ means.T).argmax(1)


def runs(bench: Bench, protocol: str, method: str) -> dict[str, list[Figures]]:
    """By dataset, for each seed."""

    def measured() -> dict[str, list[Figures]]:
        note(f"{protocol}: {method}")
        chosen = {"days": IN_DAYS, "order": DATED}.get(protocol, SURVEY)
        found = {
            dataset: [play(bench, dataset, protocol, method, seed) for seed in bench.seeds()]
            for dataset in SURVEY
            if dataset in chosen
        }
        return {dataset: each for dataset, each in found.items() if all(each)}

    return bench.once(f"survey {protocol} {method}", measured)


def _share(part: float, whole: float) -> str:
    return f"{part:.0f} of {whole:.0f}" + (f" ({part / whole:.0%})" if whole else "")


@table(
    "survey",
    ["Protocol", "Method", "Accuracy", "Found", "False", "Emerging, a stage", "Of those, new"],
    NEEDS,
    labels=2,
)
def survey(bench: Bench) -> Rows:
    """Each protocol, as the mean over the ten datasets and three seeds."""
    for protocol, peers in PEERS.items():
        for method in ("sieve", *peers):
            if method == "evoc" and not find_spec("evoc"):
                yield LeftOut(NAMES[method], "evoc is not installed")
                continue
            every = [run for each in runs(bench, protocol, method).values() for run in each]
            total, cells = sum(map(Counter, every), Counter()), [""] * 4
            if total["stages"] and method != "floor":
                cells[0] = _share(total["found"], total["new"])
                cells[1] = _share(total["born"] - total["found"], total["born"])
            if total["stages"] and method == "sieve":
                cells[2] = f"{total['listed'] / total['stages']:.1f}"
                cells[3] = f"{total['listed_new'] / max(total['listed'], 1):.0%}"
            yield [f"`{protocol}`", NAMES[method], mean(run["accuracy"] for run in every), *cells]


BESIDE = {"labelled": "logistic", "stages": "floor", "none": "kmeans", "weeks": "floor"}
BESIDE |= {"days": "floor", "order": "floor", "quiet": "floor"}


@table("survey-datasets", ["Dataset", *(f"`{each}`" for each in BESIDE)], NEEDS)
def datasets(bench: Bench) -> Rows:
    """The default's accuracy on each dataset, and in brackets that of a reference."""
    for dataset in SURVEY:
        cells = []
        for protocol, peer in BESIDE.items():
            ours, theirs = (runs(bench, protocol, e).get(dataset) for e in ("sieve", peer))
            means = [mean(run["accuracy"] for run in each) for each in (ours, theirs) if each]
            cells.append("{} ({})".format(*means) if means else "")
        yield [f"`{dataset}`", *cells]


HEADLINES = {
    "stages": ("Half of the classes have labels; the rest come in three stages", "mixture"),
    "weeks": ("Ten weeks in which new classes start small and grow", "floor"),
    "order": ("Dated texts in their own order", "floor"),
    "quiet": ("Nothing new comes", "floor"),
    "none": ("No labels", "kmeans"),
}


@table("headline", ["On ten datasets that it had not met", "The default", "Beside"], NEEDS)
def headline(bench: Bench) -> Rows:
    """The README's choice from the survey."""
    for protocol, (label, peer) in HEADLINES.items():
        ours, theirs = (
            mean(run["accuracy"] for each in runs(bench, protocol, method).values() for run in each)
            for method in ("sieve", peer)
        )
        yield [label, ours, f"{NAMES[peer]}: {theirs}"]
