"""A sweep's folder: a run folder for each job, the list of them, and the report."""

import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.discovery.discoverer import DEFAULT_DISCOVERER, FIRST_DISCOVERER
from neotaxa.experiment.folder import refuse_other, refuse_used
from neotaxa.experiment.jobs import Job
from neotaxa.experiment.options import RunOptions, engine_options
from neotaxa.experiment.runner import write_report
from neotaxa.report.saved_run import SavedRun
from neotaxa.scenarios.scenario import Plan
from neotaxa.storage.atomic import write_atomically
from neotaxa.storage.run_layout import SUMMARY
from neotaxa.storage.summary import Summary
from neotaxa.storage.sweep import SWEEP, Entry, Sweep


class SweepFolder:
    """Refuses a folder that holds anything but a sweep over the same stages and options."""

    def __init__(self, path: Path, plan: Plan, options: RunOptions, jobs: Sequence[Job]) -> None:
        self.path, self._jobs = path, jobs
        flags = {key: value for key, value in vars(options).items() if key != "vocabulary"}
        self._shared = {"scenario": plan.spec.name, **flags, **options.inputs(plan)}
        self.default_discoverer = DEFAULT_DISCOVERER
        if (path / SWEEP).is_file():
            # A sweep from before the engine's options were listed ran with their defaults.
            saved = engine_options(RunOptions()) | Sweep.read(path).shared
            self.default_discoverer = saved.pop("default_discoverer", FIRST_DISCOVERER)
            refuse_other(path, "sweep", saved, self._shared)
        else:
            refuse_used(path)
        self._shared["default_discoverer"] = self.default_discoverer
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._list({})
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}") from None

    def finished(self) -> dict[str, Summary]:
        """By folder."""
        done = (job.folder for job in self._jobs if self._is_finished(job))
        return {folder: SavedRun(self.path / folder).summary for folder in done}

    def record(self, job: Job, result: Summary | Exception, errors: Mapping[str, str]) -> None:
        trace = self.path / f"{job.folder}.error.txt"
        if isinstance(result, Exception):
            text = "".join(traceback.format_exception(result))
            write_atomically(trace, text.encode(errors="replace"))
        else:
            trace.unlink(missing_ok=True)
        self._list(errors)

    def write_report(self) -> None:
        from neotaxa.report.page import PAGE
        from neotaxa.report.sweep_page import sweep_page  # It imports matplotlib.

        for job in filter(self._is_finished, self._jobs):
            if not (self.path / job.folder / PAGE).exists():
                write_report(self.path / job.folder)
        sweep_page(self.path, self.path).write(self.path)

    def _is_finished(self, job: Job) -> bool:
        return (self.path / job.folder / SUMMARY).exists()

    def _list(self, errors: Mapping[str, str]) -> None:
        runs = [
            Entry(
                variant=job.variant.name,
                seed=job.seed,
                folder=job.folder,
                error=None if self._is_finished(job) else errors.get(job.folder, "not finished"),
            )
            for job in self._jobs
        ]
        content = Sweep(shared=self._shared, runs=runs).model_dump_json(indent=1)
        write_atomically(self.path / SWEEP, content.encode())
