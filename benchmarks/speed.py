"""Time beside a peer with the same threads: whole runs and single operations."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks import costs
from benchmarks.accuracy import sklearn_kmeans
from benchmarks.bench import (
    BANKING77,
    BANKING77_TEXTS,
    CIFAR100,
    TWEETS,
    Bench,
)
from benchmarks.costs import check_target, timed
from benchmarks.tables import LeftOut, Row, Rows, table
from neotaxa import Scenario, kmeans
from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest_among
from neotaxa.ops.transport import column_error, sinkhorn
from neotaxa.storage.summary import Summary

BESIDE_PEER = ["Work", "Peer", "Seconds", "Peer's", "Ratio", "Quality"]


def beside_peer(
    work: str, peer: str, ours: float, theirs: float, target: float | None, quality: str
) -> Row:
    """Our seconds beside a peer's. The target is the most that their ratio may be."""
    if target is not None:
        check_target(f"{work}, over {peer}", ours / theirs, target)
    return [work, peer, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", quality]


def _best(bench: Bench, work: Any, repeats: int = 3) -> tuple[float, Any]:
    return timed(work, min(repeats, bench.most.repeats))


@table("discovery-speed", BESIDE_PEER, [CIFAR100, TWEETS, BANKING77, BANKING77_TEXTS], labels=2)
def discovery_speed(bench: Bench) -> Rows:
    """Scout's whole runs beside k-means, linkage and BERTopic, if that is installed."""
    twice = range(min(2, bench.most.repeats))

    def best_run(scenario: Scenario, **options: Any) -> Summary:
        return min((bench.run(scenario, **options).summary for _ in twice), key=lambda s: s.seconds)

    ours = best_run(scenario := bench.scenario("cifar100"))
    for restarts, target in ((1, 3), (10, 0.5)):
        runs = [sklearn_kmeans(bench, scenario, 0, restarts) for _ in twice]
        peer = f"k-means, told, {restarts} restart{'s' * (restarts > 1)}"
        quality = f"All {ours.final.all:.1f} against {runs[0][0]:.1f}"
        yield beside_peer(
            "All of CIFAR-100", peer, ours.seconds, min(s for _, s in runs), target, quality
        )

    tweets = bench.scenario("tweets", TWEETS)
    ours, theirs = (best_run(tweets, discoverer=each) for each in ("sieve", "linkage"))
    quality = f"accuracy {ours.overall.accuracy:.1f} against {theirs.overall.accuracy:.1f}"
    yield beside_peer("Tweets", "`linkage`", ours.seconds, theirs.seconds, 0.5, quality)

    if find_spec("bertopic"):
        yield _beside_bertopic(bench, best_run(bench.scenario("unlabelled", BANKING77)))
    else:
        yield LeftOut("BANKING77, no labels", "its peer needs `pip install bertopic`")

    (few, found_few), (many, found) = (_with_new_classes(bench, new) for new in (30, 300))
    yield beside_peer(
        "300 new classes", "30 new classes", many, few, 15, f"{found} and {found_few} found"
    )


def _beside_bertopic(bench: Bench, ours: Summary) -> Row:
    from bertopic import BERTopic

    texts = pd.read_csv(bench.data / BANKING77_TEXTS / "train.csv").text.tolist()
    with np.load(bench.data / BANKING77) as file:
        x = file["features"][: len(texts)].astype("f")
    with threadpool_limits(bench.threads):
        BERTopic().fit_transform(texts, x)  # The first compiles.
        seconds, (topics, _) = timed(lambda: BERTopic().fit_transform(texts, x))
    last = ours.stages[-1]
    quality = f"{last.classes_found} classes against {max(topics) + 1}, for {last.classes_true}"
    return beside_peer("BANKING77, no labels", "BERTopic", ours.seconds, seconds, 0.3, quality)


def _with_new_classes(bench: Bench, new: int) -> tuple[float, int]:
    random, old = np.random.default_rng(0), min(20, bench.most.classes)
    centres = random.standard_normal((old + min(new, bench.most.classes), 384))
    each = min(100, bench.most.class_rows)
    labels, truth = np.arange(old).repeat(each), np.arange(old, len(centres)).repeat(each)
    first, x = (centres[e] + random.standard_normal((len(e), 384)) for e in (labels, truth))
    times = []
    for _ in range(min(2, bench.most.repeats)):
        (engine := bench.engine()).learn(first, labels)
        seconds, result = timed(partial(engine.discover, x))
        times.append(seconds)
    return min(times), len(result.new_classes)


@table("operations", BESIDE_PEER, [CIFAR100])
def operations(bench: Bench) -> Rows:
    """K-means, Sinkhorn, neighbours and `predict` beside faiss, POT and bare torch."""
    import faiss  # noqa: F401

    bench = replace(bench, device="cpu")
    with threadpool_limits(bench.threads):  # Again, for the BLAS that faiss brings.
        yield _k_means(bench)
        yield _transport(bench)
        yield neighbours(bench, "5-NN in a stage, 50,000 x 384", partial(nearest_among, k=5), None)
        yield from _predict(bench)
        yield _happy(bench)


def _real_rows(bench: Bench, n: int) -> Tensor:
    """CIFAR-100's 60,000 rows; past those, with noise of a fifth of their length."""
    with np.load(bench.data / CIFAR100) as file:
        rows = unit(torch.tensor(file["features"]).float())
    noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))
    return torch.cat([rows, unit(rows + 0.2 * unit(noise))])[:n].to(bench.torch_device)


def _k_means(bench: Bench) -> Row:
    import faiss

    rows, k, steps = _real_rows(bench, 100_000), min(100, bench.most.classes), 20
    x = rows.cpu().numpy()

    def by_us() -> Tensor:
        generator = torch.Generator(rows.device).manual_seed(0)
        return kmeans(rows, k, generator, restarts=1, iterations=steps)[0]

    def by_faiss() -> np.ndarray:
        options = {"spherical": True, "max_points_per_centroid": len(x)}
        (model := faiss.Kmeans(x.shape[1], k, niter=steps, **options)).train(x)
        model.assign(x)
        return model.centroids

    def fit(centres: Any) -> str:
        return f"{(rows @ unit(torch.as_tensor(centres).to(rows)).T).amax(1).mean():.4f}"

    ours, centres = _best(bench, by_us)
    model = KMeans(k, n_init=1, max_iter=steps, tol=0, random_state=0)
    peers = {
        "faiss": _best(bench, by_faiss),
        "scikit-learn": timed(lambda: model.fit(x).cluster_centers_),
    }
    name, (theirs, found) = min(peers.items(), key=lambda peer: peer[1][0])
    quality = f"mean cosine {fit(centres)} against {fit(found)}"
    return beside_peer(
        "k-means, 100,000 x 384 into 100", f"{name}, the faster", ours, theirs, 1, quality
    )


def _transport(bench: Bench) -> Row:
    import ot

    n, k = min(50_000, bench.most.rows), min(1000, bench.most.classes)
    rows = _real_rows(bench, n + k)
    similarity, shares = rows[:n] @ rows[n:].T, rows.new_full((k,), 1 / k)
    ours, plan = _best(bench, lambda: sinkhorn(similarity, shares, 0.05, 20))
    arguments = rows.new_full((n,), 1 / n), shares, -similarity, 0.05
    options = {"numItermax": 20, "stopThr": 0, "warn": False}
    theirs, other = timed(lambda: ot.bregman.sinkhorn_log(*arguments, **options))
    errors = [float(column_error(each, shares)) for each in (plan, n * other)]
    quality = "column error {:.1e} against {:.1e}".format(*errors)
    return beside_peer(
        "Sinkhorn, 50,000 x 1,000", "POT's log-domain solver", ours, theirs, 0.5, quality
    )


def neighbours(bench: Bench, work: str, search: Any, target: float | None) -> Row:
    import faiss

    rows = _real_rows(bench, min(50_000, bench.most.rows))
    (index := faiss.IndexFlatIP(rows.shape[1])).add(x := rows.numpy())
    with threadpool_limits(bench.threads):  # Again, for the BLAS that faiss brings.
        theirs, (_, exact) = timed(lambda: index.search(x, 5))
        ours, (_, found) = timed(lambda: search(rows))
    recall = (found.numpy()[:, 1:, None] == exact[:, None]).any(2).mean()
    return beside_peer(work, "faiss's flat index", ours, theirs, target, f"recall {recall:.3f}")


def _predict(bench: Bench) -> Rows:
    """It is timed on all rows, and scored on the test split, which it has not learned."""
    with np.load(bench.data / CIFAR100) as file:
        rows, labels, is_test = _real_rows(bench, 100_000), file["labels"], file["split"] == "test"
    taught, held = np.flatnonzero(~is_test)[::5], np.flatnonzero(is_test)
    for strategy in ("scout", "kmeans"):
        (engine := bench.engine(strategy)).learn(rows[taught], labels[taught])
        centres = engine.memory.prototypes
        theirs, bare = _best(bench, lambda c=centres: (normalize(rows) @ c.T).argmax(1).cpu())
        ours, found = _best(bench, partial(engine.predict, rows))
        right = [100 * np.mean(np.asarray(each)[held] == labels[held]) for each in (found, bare)]
        work, quality = f"`predict` by `{strategy}`, 100,000 rows", "accuracy {:.1f} against {:.1f}"
        yield beside_peer(
            work, "normalise, matmul, argmax", ours, theirs, 2, quality.format(*right)
        )


def _happy(bench: Bench) -> Row | LeftOut:
    work = "Happy on CIFAR-100, told"
    if not bench.before:
        return LeftOut(work, "its peer needs --before CHECKOUT")
    keys, settings = bench.most.presets.get("cifar100", {}), bench.settings("happy", {})
    program = (
        "from neotaxa import Scenario, run;"
        f"scenario = Scenario.load('cifar100', {str(bench.data / CIFAR100)!r}, **{keys!r});"
        f"s = run(scenario, 'happy', settings={settings!r}, true_count=True,"
        f" device='{bench.torch_device}').summary;"
        "print(sum(stage.seconds for stage in s.stages), s.final.all)"
    )
    (ours, now), (theirs, then) = (
        map(float, costs.python_output("-c", program, folder=folder).split())
        for folder in (None, bench.before)
    )
    quality = f"All {now:.1f} against {then:.1f}"
    return beside_peer(work, "Before its tuning for speed", ours, theirs, 0.5, quality)
