"""A GPU beside the CPU of the same machine: accuracy, time, memory and waits."""

import json
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from benchmarks.bench import BANKING77_TEXTS, CUDA, Bench, installed, note
from benchmarks.costs import timed
from benchmarks.tables import Rows, table
from neotaxa import Backbone, Engine, Event, Scenario, StageFinished, StageStarted, embed, kmeans
from neotaxa.ops.groups import unit
from neotaxa.ops.neighbours import nearest
from neotaxa.ops.transport import sinkhorn

BESIDE_CPU = ["Run", "Stage", "All (classes)", "on the CPU", "Seconds", "on the CPU"]
BESIDE_CPU += ["GPU MB", "Waits"]


@table("gpu-scout", BESIDE_CPU, [BANKING77_TEXTS, CUDA], labels=2)
def gpu_scout(bench: Bench) -> Rows:
    """Each of scout's stages on a GPU beside the CPU: accuracy, time, memory and waits."""
    yield from _beside_cpu(bench, "`scout`", bench.scenario("banking77", BANKING77_TEXTS))
    for new in (30, 300):
        yield from _beside_cpu(bench, f"`scout`, {new} new classes", _synthetic(bench, new))
    intents = bench.scenario("intents", BANKING77_TEXTS)
    yield from _beside_cpu(bench, "`scout`, 2 blocks, `intents`", intents, train_blocks=2)


@table("gpu", ["Work", *BESIDE_CPU[2:]], [CUDA])
def gpu(bench: Bench) -> Rows:
    """Every strategy and operation on a GPU beside the CPU, on synthetic rows and no download."""
    scenario = _synthetic(bench, 10, noise=3.5)
    runs: dict[str, tuple[Scenario, dict[str, Any]]] = {
        f"`{name}`": (scenario, {"strategy": name}) for name in installed("strategies")
    }
    with TemporaryDirectory() as folder:
        named = {"true_names": True, "settings": {"wraps": "kmeans"}}
        runs["`soc`"] = _with_a_text_tower(bench, Path(folder)), {"strategy": "soc", **named}
        for name in ("happy", "nscl"):
            runs[f"`{name}`, a `Backbone`"] = _with_a_backbone(bench), {"strategy": name}
        for name, (scenario, options) in runs.items():
            (row,) = _beside_cpu(bench, name, scenario, is_whole=True, true_count=True, **options)
            yield [name, *row[2:]]
    for work, operation in _operations(bench).items():
        ours, theirs = (_timed_on(bench, operation, each) for each in (bench.torch_device, "cpu"))
        same = float((ours[1] == theirs[1]).float().mean())
        yield [work, f"{same:.1%} agree", "", f"{ours[0]:.2f}", f"{theirs[0]:.2f}", "", ""]


def _operations(bench: Bench) -> dict[str, Callable[[Tensor], Tensor]]:
    """Each gives an integer for each row, by which two devices can be compared."""
    k = min(100, bench.most.classes)

    def clustered(rows: Tensor) -> Tensor:
        ids = kmeans(rows, k, torch.Generator(rows.device).manual_seed(0), restarts=1)[1]
        return ids == ids.roll(k)  # Devices number the clusters differently.

    def transported(rows: Tensor) -> Tensor:
        similarity = rows @ rows[: 10 * k].T
        shares = torch.ones_like(similarity[0]) / similarity.shape[1]
        return sinkhorn(similarity, shares, 0.05, 20).argmax(1)

    def predicted(rows: Tensor) -> Tensor:
        (engine := Engine(device=rows.device)).learn(rows[: 20 * k], np.arange(20 * k) % k)
        return torch.as_tensor(engine.predict(rows))

    return {
        "k-means, 30,000 x 384 into 100": clustered,
        "Sinkhorn, 30,000 x 1,000": transported,
        "Exact 5-NN, 30,000 x 384": lambda rows: nearest(rows, rows, 5)[1],
        "`learn`, and `predict` of 30,000 rows": predicted,
    }


def _timed_on(
    bench: Bench, operation: Callable[[Tensor], Tensor], device: torch.device | str
) -> tuple[float, Tensor]:
    n, k = min(30_000, bench.most.rows), min(100, bench.most.classes)
    rows = unit(torch.from_numpy(_rows(np.arange(n) % k, 1.0))).to(device)
    operation(rows[: 20 * k])
    return timed(lambda: operation(rows).cpu())


def _rows(labels: np.ndarray, noise: float, width: int = 384) -> np.ndarray:
    random = np.random.default_rng(0)
    centres = random.standard_normal((labels.max() + 1, width))[labels]
    return (centres + noise * random.standard_normal(centres.shape)).astype(np.float32)


def _with_a_backbone(bench: Bench) -> Scenario:
    labels = np.arange(8).repeat(min(60, bench.most.class_rows))
    images = torch.from_numpy(_rows(labels, 1.0, 3 * 12 * 12)).view(-1, 3, 12, 12)
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(400, 64)
    network = Backbone(trained=nn.Sequential(*layers), augment=lambda x: x + torch.randn_like(x))
    data = TensorDataset(images, torch.from_numpy(labels))
    return Scenario.load("folder", data, encoder=network, new_classes=[0.5])


def _with_a_text_tower(bench: Bench, folder: Path) -> Scenario:
    """A small CLIP with random weights, and rows that lie around its names."""
    import open_clip

    config = {
        "embed_dim": 64,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 16, "width": 128, "heads": 4, "layers": 4},
    }
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    names = np.array([*"abcdefgh"]).repeat(min(40, bench.most.class_rows))
    texts = [f"{name} {name} {n}" for n, name in enumerate(names)]
    table = pd.DataFrame({"text": texts, "label": names})
    data = embed(table, folder, views=min(7, bench.most.repeats), cache=False)
    return Scenario.load("folder", data, new_classes=[0.5])


def _synthetic(bench: Bench, new: int, noise: float = 1.0) -> Scenario:
    """20 labelled classes, then one stage with so many new ones of 100 rows."""
    old, new = min(20, bench.most.classes), min(new, bench.most.classes)
    labels = np.arange(old + new).repeat(125)
    keys = {"initial_classes": old, "new_classes": [new], "new_rows": 1.0, "old_rows": 20}
    return Scenario.from_arrays(_rows(labels, noise), labels, **keys)


def _waits(bench: Bench, scenario: Scenario, **options: Any) -> list[Counter[str]]:
    """For each stage, how often each line made the host wait for the GPU."""
    found: list[Counter[str]] = []
    set_mode = torch.cuda.set_sync_debug_mode if bench.has(CUDA) else lambda mode: None
    with warnings.catch_warnings(record=True, action="always") as heard:

        def count(event: Event) -> None:
            if isinstance(event, StageStarted):
                heard.clear()
                set_mode("warn")
            elif isinstance(event, StageFinished):
                set_mode("default")
                own = (each for each in heard if "synchronizing" in str(each.message))
                found.append(Counter(f"{Path(e.filename).name}:{e.lineno}" for e in own))

        bench.run(scenario, listeners=[count], **options)
    return found


def _beside_cpu(
    bench: Bench, name: str, scenario: Scenario, is_whole: bool = False, **options: Any
) -> Rows:
    """A row for each stage, or for the whole run. Counting the waits also warms the GPU up."""
    waits = _waits(bench, scenario, **options)
    gpu, cpu = (bench.run(scenario, device=d, **options).summary for d in (bench.device, "cpu"))
    device = torch.cuda.get_device_name() if bench.has(CUDA) else "the CPU"
    note(f"{name} on {device}, torch {torch.__version__}: {sum(waits, Counter()).most_common(8)}")
    stages = range(len(gpu.stages))
    for span in [stages] if is_whole else [[n] for n in stages]:
        ours, theirs = ([each.stages[n] for n in span] for each in (gpu, cpu))
        yield [
            name,
            "all" if is_whole else str(span[0]),
            *(f"{each[-1].all:.1f} ({each[-1].classes_found})" for each in (ours, theirs)),
            *(f"{sum(stage.seconds for stage in each):.2f}" for each in (ours, theirs)),
            f"{max(stage.peak_gpu_memory_mb or 0 for stage in ours):,.0f}",
            f"{sum(waits[n].total() for n in span):,}",
        ]
