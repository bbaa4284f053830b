"""Each stage on a GPU beside the CPU: accuracy, time, memory and waits. For docs/speed.md.

The data folder needs only banking77/. It runs offline once the default text encoder is on disk.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Harness

from neotaxa import Event, Scenario, StageFinished, StageStarted, embed, run

OTHERS = ("happy", "tpobge", "pgl", "nscl", "kmeans")


def synthetic(new: int) -> Scenario:
    """20 labelled classes, then one stage with so many new ones of 100 rows."""
    random, labels = np.random.default_rng(0), np.arange(20 + new).repeat(125)
    x = random.standard_normal((20 + new, 384))[labels] + random.standard_normal((len(labels), 384))
    keys = {"initial_classes": 20, "new_classes": [new], "new_rows": 1.0, "old_rows": 20}
    return Scenario.from_arrays(x.astype(np.float32), labels, **keys)


def waits(scenario: Scenario, **keys: Any) -> list[Counter[str]]:
    """For each stage, how often each line made the host wait for the GPU."""
    found: list[Counter[str]] = []
    with warnings.catch_warnings(record=True, action="always") as heard:

        def count(event: Event) -> None:
            if isinstance(event, StageStarted):
                heard.clear()
                torch.cuda.set_sync_debug_mode("warn")
            elif isinstance(event, StageFinished):
                torch.cuda.set_sync_debug_mode("default")
                own = (each for each in heard if "synchronizing" in str(each.message))
                found.append(Counter(f"{Path(e.filename).name}:{e.lineno}" for e in own))

        run(scenario, listeners=[count], **keys)
    return found


def compared(name: str, scenario: Scenario, is_whole: bool, **keys: Any) -> Iterator[list[str]]:
    """A row for each stage, or for the whole run. Counting the waits also warms the GPU up."""
    counted = waits(scenario, device=harness.options.device, **keys)
    gpu, cpu = (run(scenario, device=d, **keys).summary for d in (harness.options.device, "cpu"))
    print(name, sum(counted, Counter()).most_common(8), file=sys.stderr, flush=True)
    stages = range(len(gpu.stages))
    for span in [stages] if is_whole else [[n] for n in stages]:
        ours, theirs = ([each.stages[n] for n in span] for each in (gpu, cpu))
        yield [
            name,
            "all" if is_whole else str(span[0]),
            *(f"{each[-1].all:.1f} ({each[-1].classes_found})" for each in (ours, theirs)),
            *(f"{sum(stage.seconds for stage in each):.2f}" for each in (ours, theirs)),
            f"{max(stage.peak_gpu_memory_mb or 0 for stage in ours):,.0f}",
            f"{sum(counted[n].total() for n in span):,}",
        ]


if __name__ == "__main__":
    harness = Harness(__doc__, encoder="a folder with all-MiniLM-L6-v2, in place of the hub's")
    options = harness.options
    if not torch.cuda.is_available():
        sys.exit("this needs a CUDA device")
    texts = embed(options.data / "banking77", options.encoder, device=options.device)
    stages, table = Scenario.load("banking77", texts), []
    cases: list[tuple[str, Scenario, bool, dict[str, Any]]] = [
        ("`scout`", stages, False, {}),
        *((f"`scout`, {new} new classes", synthetic(new), False, {}) for new in (30, 300)),
        (
            "`scout`, 2 blocks, `intents`",
            Scenario.load("intents", texts),
            False,
            {"train_blocks": 2},
        ),
        *((f"`{each}`", stages, True, {"strategy": each}) for each in OTHERS),
    ]
    for name, scenario, is_whole, keys in cases:
        if options.only in name:
            table += (rows := [*compared(name, scenario, is_whole, **keys)])
            print(*rows, sep="\n", file=sys.stderr, flush=True)
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    header = [
        "Run",
        "Stage",
        "All (classes)",
        "on the CPU",
        "Seconds",
        "on the CPU",
        "GPU MB",
        "Waits",
    ]
    harness.publish("speed.md", "agreement", header, table)
