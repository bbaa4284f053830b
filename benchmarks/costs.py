"""Time and memory, measured here or in a process of their own."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

import torch

from benchmarks.bench import Bench, note

T = TypeVar("T")

# A process starts with its parent's peak memory, so a small one comes between.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The best time, and the last result."""
    times = []
    for _ in range(repeats):
        started, result = time.perf_counter(), work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times), result


def python_output(*arguments: object, folder: Path | None = None) -> str:
    """What Python prints when it is started with these arguments."""
    return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=folder, text=True)


def python_cost(*arguments: object, folder: Path | None = None) -> Cost:
    """Of a Python process with these arguments, from its start."""
    printed = python_output("-c", _LAUNCHER, sys.executable, *arguments, folder=folder)
    seconds, kilobytes = printed.split()
    return Cost(float(seconds), int(kilobytes) / 1024)


@contextmanager
def empty_cache() -> Iterator[None]:
    with TemporaryDirectory() as folder, patch.dict(os.environ, NEOTAXA_CACHE=folder):
        yield


def in_fresh_process(work: Callable[..., T], bench: Bench, *arguments: Any) -> T:
    """So that earlier work does not count toward its peak memory."""
    context = multiprocessing.get_context("spawn")
    with context.Pool(1, torch.set_num_threads, [bench.threads]) as pool:
        return pool.apply(work, (replace(bench, kept={}), *arguments))


def check_target(work: str, figure: float, most: float) -> None:
    """Targets are for the terminal alone."""
    note(
        f"{work}: {figure:,.2f}; the target of {most:,g} is {'missed' if figure > most else 'met'}"
    )
