"""What the benchmark scripts share: their arguments, their runs, and their table in the docs."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neotaxa import Scenario, run
from neotaxa.storage.summary import Summary

SEEDS = (0, 1, 2)
FILES = {
    "cifar100": "cifar100-dinov2s.npz",
    "banking77": "banking77-minilm.npz",
    "pacs": "pacs-dinov2s.npz",
}
FIXED_DISCOVERER = "mixture"
"""The discoverer of the tables that are about something else."""
# A process starts with its parent's peak memory, so a small one comes between.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
DOCS = Path(__file__).parent.parent / "docs"


class Harness:
    """Reads the command line. `lists` and `paths` are a script's own options, with their help."""

    def __init__(
        self, description: str | None, lists: Mapping[str, str] | None = None, **paths: str
    ) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path, help=f"the folder of {', '.join(FILES.values())}")
        parser.add_argument("--eval", default="test", choices=["test", "validation"])
        parser.add_argument("--device", default="auto")
        parser.add_argument("--threads", type=int, default=1, help="the docs' figures use 1")
        parser.add_argument("--runs", type=Path, help="keep run folders here, and reuse them")
        parser.add_argument(
            "--only", default="", help="make just the tables with this in their name"
        )
        parser.add_argument("--write", action="store_true", help="replace the table in docs/")
        for name, meaning in (lists or {}).items():
            parser.add_argument(f"--{name}", type=lambda text: text.split(","), help=meaning)
        for name, meaning in paths.items():
            parser.add_argument(f"--{name}", type=Path, help=meaning)
        self.options = parser.parse_args()
        torch.set_num_threads(self.options.threads)

    def scenario(self, preset: str, **keys: Any) -> Scenario:
        return Scenario.load(preset, None if preset == "digits" else self.file(preset), **keys)

    def file(self, preset: str) -> Path:
        return self.options.data / FILES[preset.partition("-")[0]]

    def summaries(
        self,
        scenario: Scenario,
        strategy: str,
        told: bool,
        flags: Mapping[str, Any] | None = None,
        seeds: Iterable[int] = SEEDS,
        **settings: Any,
    ) -> list[Summary]:
        """One run per seed. `flags` are further options of `run`."""
        usual = {} if strategy == "scout" else {"discoverer": FIXED_DISCOVERER}
        pairs = (f"{key}={value}" for key, value in settings.items())
        given = (_named(key, value) for key, value in (flags or {}).items())
        name = "-".join([scenario.name, strategy, "told" if told else "untold", *given, *pairs])
        print(name, file=sys.stderr, flush=True)
        runs = self.options.runs
        return [
            run(
                scenario,
                strategy,
                seed,
                out=runs and runs / f"{name}-{self.options.eval}-{seed}",
                resume=bool(runs),
                settings=settings,
                true_count=told,
                eval=self.options.eval,
                device=self.options.device,
                **usual | dict(flags or {}),
            ).summary
            for seed in seeds
        ]

    def publish(
        self, page: str, name: str, header: Sequence[str], rows: Iterable[Sequence[str]]
    ) -> None:
        """Print a Markdown table; with --write, also put it between its two markers in `page`."""
        lines = [header, ["---"] * len(header), *rows]
        table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        print(table, flush=True)
        if self.options.write:
            start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
            text = (DOCS / page).read_text(encoding="utf-8")
            if start not in text:
                raise SystemExit(f"docs/{page} has no {start}")
            text = re.sub(f"{start}.*{end}", lambda _: start + table + end, text, flags=re.DOTALL)
            (DOCS / page).write_text(text, encoding="utf-8")


def _named(key: str, value: object) -> str:
    """A flag, in the name of a run's folder."""
    if isinstance(value, float | int) and not isinstance(value, bool):
        return f"{key}={value}"
    return value if isinstance(value, str) else key


def costs(*arguments: object) -> tuple[float, float]:
    """The seconds and peak MB of a Python process with these arguments."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    seconds, kilobytes = subprocess.check_output(command).split()
    return float(seconds), int(kilobytes) / 1024


def row(
    work: str, peer: str, ours: float, theirs: float, target: float | None, quality: str
) -> list[str]:
    """Our seconds beside a peer's. The target is the most that their ratio may be."""
    verdict = "" if target is None else f"{target:g}" + ", **missed**" * (ours > target * theirs)
    return [work, peer, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", verdict, quality]


def mean(values: Iterable[float | None], decimals: int = 1) -> str:
    return f"{np.mean(np.array(list(values), float)):.{decimals}f}"


def spread(values: Iterable[float | None]) -> str:
    """Mean and standard deviation over seeds."""
    array = np.array(list(values), float)
    return f"{array.mean():.1f} ± {array.std(ddof=1):.1f}"
