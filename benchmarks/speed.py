"""Each piece of work beside a peer, with the same threads. For Operations in docs/speed.md.

With --device cuda, faiss-gpu runs there too if it is installed; scikit-learn stays on the CPU.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import faiss
import numpy as np
import ot
import torch
from harness import Harness, row
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import Tensor

from neotaxa import Engine, embed, kmeans
from neotaxa.encoders import contents
from neotaxa.encoders.lookup import encoder_for
from neotaxa.ops.device import resolve_device
from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest, nearest_among
from neotaxa.ops.transport import column_error, sinkhorn

Rows = Iterator[list[str]]
harness = Harness(__doc__, before="a checkout of an earlier version, for Happy to race against")
DEVICE = resolve_device(harness.options.device)
FAISS_GPU = DEVICE.type == "cuda" and faiss.get_num_gpus() > 0
CIFAR = np.load(harness.file("cifar100"))


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The best time, and the result."""
    times = []
    for _ in range(repeats):
        started, result = time.perf_counter(), work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize(DEVICE)
        times.append(time.perf_counter() - started)
    return min(times), result


def real_rows(n: int) -> Tensor:
    """CIFAR-100's 60,000 rows; past those, with noise of a fifth of their length."""
    rows = unit(torch.tensor(CIFAR["features"]).float())
    noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))
    return torch.cat([rows, unit(rows + 0.2 * unit(noise))])[:n].to(DEVICE)


def k_means() -> Rows:
    rows, steps = real_rows(100_000), 20
    x, seeded = rows.cpu().numpy(), lambda: torch.Generator(DEVICE).manual_seed(0)

    def by_faiss() -> Any:
        options = {"spherical": True, "max_points_per_centroid": len(x), "gpu": FAISS_GPU}
        (model := faiss.Kmeans(384, 100, niter=steps, **options)).train(x)
        model.assign(x)
        return model.centroids

    def fit(centres: Any) -> str:
        return f"{(rows @ unit(torch.as_tensor(centres).to(rows)).T).amax(1).mean():.4f}"

    ours, (centres, _) = timed(lambda: kmeans(rows, 100, seeded(), restarts=1, iterations=steps))
    model = KMeans(100, n_init=1, max_iter=steps, tol=0, random_state=0)
    peers = {
        "faiss": timed(by_faiss),
        "scikit-learn": timed(lambda: model.fit(x).cluster_centers_, 1),
    }
    name, (theirs, found) = min(peers.items(), key=lambda peer: peer[1][0])
    quality = f"mean cosine {fit(centres)} against {fit(found)}"
    yield row("k-means, 100,000 x 384 into 100", f"{name}, the faster", ours, theirs, 1, quality)


def transport() -> Rows:
    rows = real_rows(51_000)
    similarity, shares = rows[:50_000] @ rows[50_000:].T, rows.new_full((1000,), 1e-3)
    ours, plan = timed(lambda: sinkhorn(similarity, shares, 0.05, 20))
    arguments = rows.new_full((50_000,), 2e-5), shares, -similarity, 0.05
    options = {"numItermax": 20, "stopThr": 0, "warn": False}
    theirs, other = timed(lambda: ot.bregman.sinkhorn_log(*arguments, **options), 1)
    errors = [float(column_error(each, shares)) for each in (plan, 50_000 * other)]
    quality = "column error {:.1e} against {:.1e}".format(*errors)
    yield row("Sinkhorn, 50,000 x 1,000", "POT's log-domain solver", ours, theirs, 0.5, quality)


def neighbours() -> Rows:
    rows, index = real_rows(50_000), faiss.IndexFlatIP(384)
    index, x = faiss.index_cpu_to_all_gpus(index) if FAISS_GPU else index, rows.cpu().numpy()
    index.add(x)
    theirs, (_, exact) = timed(lambda: index.search(x, 5), 2)
    for work, search, target in [
        ("Exact 5-NN, 50,000 x 384", lambda: nearest(rows, rows, 5), 1.1),
        ("The same as strategies do it", lambda: nearest_among(rows, 5), None),
    ]:
        ours, (_, found) = timed(search, 2)
        recall = (found.cpu().numpy()[:, 1:, None] == exact[:, None]).any(2).mean()
        yield row(work, "faiss's flat index", ours, theirs, target, f"recall {recall:.3f}")


def predict() -> Rows:
    """It is timed on all rows, and scored on the test split, which it has not learned."""
    rows, labels, is_test = real_rows(100_000), CIFAR["labels"], CIFAR["split"] == "test"
    taught, held = np.flatnonzero(~is_test)[::5], np.flatnonzero(is_test)
    for strategy in ("scout", "kmeans"):
        (engine := Engine(strategy, device=DEVICE)).learn(rows[taught], labels[taught])
        centres = engine.memory.prototypes
        theirs, bare = timed(
            lambda c=centres: (torch.nn.functional.normalize(rows) @ c.T).argmax(1).cpu()
        )
        ours, found = timed(lambda engine=engine: engine.predict(rows))
        right = [100 * np.mean(np.asarray(each)[held] == labels[held]) for each in (found, bare)]
        work, quality = f"`predict` by `{strategy}`, 100,000 rows", "accuracy {:.1f} against {:.1f}"
        yield row(work, "normalise, matmul, argmax", ours, theirs, 2, quality.format(*right))


def happy() -> Rows:
    if not harness.options.before:
        return
    data = str(harness.file("cifar100").resolve())
    program = (
        f"from neotaxa import *; scenario = Scenario.load('cifar100', {data!r});"
        f"s = run(scenario, 'happy', true_count=True, device='{DEVICE}').summary;"
        "print(sum(stage.seconds for stage in s.stages), s.final.all)"
    )
    (ours, now), (theirs, then) = (
        map(float, subprocess.check_output([sys.executable, "-c", program], cwd=where).split())
        for where in (None, harness.options.before)
    )
    quality = f"All {now:.1f} against {then:.1f}"
    yield row("Happy on CIFAR-100, told", "Before its tuning for speed", ours, theirs, 0.5, quality)


def embedding() -> Rows:
    paths = sorted((harness.options.data / "cifar100-sample").glob("*/*.png"))[::2]
    encoder = encoder_for("images", None, DEVICE, None)
    prepared = (encoder.prepare(contents.opened(path))["pixel_values"] for path in paths)
    pixels = torch.stack([*prepared]).to(DEVICE)
    with torch.no_grad():
        forward = lambda: [encoder.model(part).last_hidden_state[:, 0] for part in pixels.split(32)]  # noqa: E731
        theirs, parts = timed(forward, 1)
    for name, switch, target in [("float32", "1", 1.15), ("bfloat16", "", 0.5)][
        : 1 + encoder.is_mixed
    ]:
        os.environ["NEOTAXA_FLOAT32"] = switch
        ours, found = timed(lambda: embed(paths, cache=False, device=DEVICE), 1)
        cosine = (unit(torch.cat(parts)).cpu().numpy() * found.features).sum(1).min()
        work, quality = f"`embed`, {len(paths)} images, {name}", f"least cosine {cosine:.4f}"
        yield row(work, "the bare float32 forward pass", ours, theirs, target, quality)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = str(harness.options.threads)
    every, table = (k_means, transport, neighbours, predict, happy, embedding), []
    with threadpool_limits(harness.options.threads):
        for measure in (each for each in every if harness.options.only in each.__name__):
            table += [*measure()]
            print(table[-1], file=sys.stderr, flush=True)
    header = ["Work", "Peer", "Seconds", "Peer's", "Ratio", "Target", "Quality"]
    harness.publish("speed.md", f"speed-{DEVICE.type}", header, table)
