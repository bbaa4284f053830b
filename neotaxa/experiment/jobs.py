"""One run of a sweep, in this process or on a worker that shares no disk with it."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from neotaxa.base.errors import InputError, StrategyError
from neotaxa.base.events import Event
from neotaxa.discovery.discoverer import DEFAULT_DISCOVERER
from neotaxa.experiment.meter import release_memory
from neotaxa.experiment.options import RunOptions, engine_options
from neotaxa.experiment.runner import run_stages
from neotaxa.experiment.variants import Variant
from neotaxa.scenarios.scenario import Plan
from neotaxa.storage.atomic import write_atomically
from neotaxa.storage.pointer import POINTER
from neotaxa.storage.run_layout import CHECKPOINT, CONFIG, SUMMARY
from neotaxa.storage.summary import Summary
from neotaxa.stream.engine import Engine


@dataclass(frozen=True)
class Job:
    variant: Variant
    seed: int

    @property
    def folder(self) -> str:
        return f"{self.variant.stem}-seed{self.seed}"


@dataclass(frozen=True)
class Shared:
    plan: Plan
    options: RunOptions
    device: str
    threads: int
    """The caller's, since sums depend on it in their last digits."""
    keep_files: bool
    listeners: tuple[Callable[[Event], object], ...] = ()
    discoverer: str = DEFAULT_DISCOVERER
    """For a variant that names none."""


def run_here(shared: Shared, job: Job, out: Path | None, scratch: Path | None = None) -> Summary:
    """A resumable one goes on from its checkpoint in `out`. Another may keep unsaved state."""
    if out and not job.variant.resumable:
        shutil.rmtree(out / CHECKPOINT, ignore_errors=True)
    release_memory()
    arguments = job.variant.arguments(scratch) | engine_options(shared.options)
    arguments.setdefault("discoverer", shared.discoverer)
    engine = Engine(seed=job.seed, device=shared.device, **arguments)
    return run_stages(shared.plan, engine, shared.options, out, bool(out), shared.listeners).summary


def run_away(shared: Shared, job: Job) -> tuple[Summary, dict[str, bytes]]:
    """Also returns the files of the run's folder."""
    torch.set_num_threads(shared.threads)
    with TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        try:
            summary = run_here(shared, job, out if shared.keep_files else None, Path(scratch))
        except Exception as error:  # Its class may exist on this worker alone.
            raise StrategyError(cause(error)) from error
        files = (path for path in out.rglob("[!.]*") if path.is_file())
        return summary, {path.relative_to(out).as_posix(): path.read_bytes() for path in files}


def cause(error: Exception) -> str:
    kind = "" if isinstance(error, InputError | StrategyError) else f"{type(error).__name__}: "
    return kind + str(error).strip().partition("\n")[0]


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    """In an order that leaves, at any point, a run that can be resumed."""
    order = {CONFIG: 0, f"{CHECKPOINT}/{POINTER}": 2, SUMMARY: 3}
    for name in sorted(files, key=lambda name: order.get(name, 1)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, files[name])
