"""Time and peak memory of a stage."""

import ctypes
import gc
import threading
import time
from contextlib import suppress

import psutil
import torch

from neotaxa.storage.summary import Cost

_MB = 2**20
_INTERVAL = 0.02


def release_memory() -> None:
    """Hand freed memory back to the system, so that what the next run takes can be seen."""
    gc.collect()
    with suppress(OSError, AttributeError):  # Only glibc has it.
        ctypes.CDLL("libc.so.6").malloc_trim(0)


class Meter:
    """Measures from entry to `read`. A process's own peak cannot be reset, so memory is sampled."""

    def __init__(self, device: torch.device) -> None:
        self._gpu = device if device.type == "cuda" else None
        self._process = psutil.Process()

    def __enter__(self) -> None:
        if self._gpu:
            torch.cuda.synchronize(self._gpu)
            torch.cuda.reset_peak_memory_stats(self._gpu)
        self._start = self._peak = self._process.memory_info().rss
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._watch, daemon=True)
        self._sampler.start()
        self._started = time.perf_counter()

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._sampler.join()

    def read(self) -> Cost:
        on_gpu = None
        if self._gpu:
            torch.cuda.synchronize(self._gpu)
            on_gpu = torch.cuda.max_memory_allocated(self._gpu) / _MB
        return Cost(
            seconds=time.perf_counter() - self._started,
            start_memory_mb=self._start / _MB,
            peak_memory_mb=max(self._peak, self._process.memory_info().rss) / _MB,
            peak_gpu_memory_mb=on_gpu,
        )

    def _watch(self) -> None:
        while not self._done.wait(_INTERVAL):
            self._peak = max(self._peak, self._process.memory_info().rss)
