"""For `speed.py --device cuda`: agreement with the CPU, GPU memory, and synchronisations."""

import warnings

import torch
from harness import Harness

from neotaxa import StageFinished, StageStarted, run

STRATEGIES = ("scout", "happy", "tpobge", "pgl", "nscl", "kmeans")


def agreement(harness: Harness) -> None:
    scenario, table = harness.scenario("banking77"), []
    for strategy in STRATEGIES:
        on_cpu = run(scenario, strategy, device="cpu").summary

        def count_in_stages(event: object) -> None:
            if isinstance(event, StageStarted | StageFinished) and event.stage:
                torch.cuda.set_sync_debug_mode(
                    "warn" if isinstance(event, StageStarted) else "default"
                )

        on_gpu = run(scenario, strategy, device=harness.options.device).summary
        with warnings.catch_warnings(record=True, action="always") as heard:
            run(scenario, strategy, listeners=[count_in_stages], device=harness.options.device)
        waits = sum("synchroniz" in str(each.message) for each in heard) / len(on_gpu.stages[1:])
        peak = max(stage.peak_gpu_memory_mb or 0 for stage in on_gpu.stages)
        figures = on_gpu.final.all, on_cpu.final.all, on_gpu.seconds, on_cpu.seconds
        table.append(
            [f"`{strategy}`", *(f"{each:.1f}" for each in figures), f"{peak:.0f}", f"{waits:.0f}"]
        )
    header = ["Strategy", "All", "on the CPU", "Seconds", "on the CPU", "GPU MB", "Waits a stage"]
    harness.publish("speed.md", "agreement", header, table)
