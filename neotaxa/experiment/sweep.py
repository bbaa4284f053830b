"""Components x settings x seeds, on the same stages."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.events import Event
from neotaxa.base.settings import validated
from neotaxa.classifiers.classifier import Classifier
from neotaxa.data.executor import check_ray_options, on_ray
from neotaxa.data.word_lists import read_vocabulary
from neotaxa.discovery.discoverer import Discoverer
from neotaxa.experiment.comparison import Comparison
from neotaxa.experiment.jobs import Job, Shared, cause, run_away, run_here, unpack
from neotaxa.experiment.options import RunOptions
from neotaxa.experiment.raw_data import refuse_untrainable
from neotaxa.experiment.sweep_folder import SweepFolder
from neotaxa.experiment.variants import variants
from neotaxa.naming.lexicon import Vocabulary
from neotaxa.ops.device import resolve_device
from neotaxa.scenarios.scenario import Scenario, plan_of
from neotaxa.storage.summary import Summary
from neotaxa.stream.strategy import DEFAULT_STRATEGY, Strategy

Results = Iterator[tuple[Job, Summary | Exception]]


def compare(
    scenario: Scenario,
    strategies: Sequence[str | Strategy] = (DEFAULT_STRATEGY,),
    seeds: Iterable[int] = (0, 1, 2),
    out: str | PathLike[str] | None = None,
    listeners: Iterable[Callable[[Event], object]] = (),
    *,
    discoverers: Sequence[str | Discoverer] = (),
    classifiers: Sequence[str | Classifier] = (),
    settings: Mapping[str, Any] | None = None,
    vocabulary: Vocabulary | None = None,
    device: str | torch.device = "auto",
    ray: str | None = None,
    gpus_per_task: float | None = None,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Comparison:
    """Run each strategy with each seed. The further `options` are those of `run`.

    Each strategy is crossed with the `classifiers`, and with the `discoverers` if it asks one.
    `settings` maps `lr`, `happy.lr` or `discoverer.cut` to a value, or to a list of values to try.
    A run that is finished in `out` is not repeated. One that fails is listed in the result, and the
    rest go on.
    `progress` gets a line of text as each run ends; without it, a failure is a warning.
    """
    plan = plan_of(scenario)
    check_ray_options(ray, gpus_per_task)
    if (listeners := tuple(listeners)) and ray:
        raise InputError("listeners cannot hear runs on Ray; read events.jsonl in `out` instead")
    options.pop("resume", None)  # A sweep always does.
    words = () if vocabulary is None else read_vocabulary(vocabulary)
    chosen = validated(RunOptions, options | {"vocabulary": words}, "option")
    seeds = [*dict.fromkeys(whole_number(seed, "a seed") for seed in seeds)]
    if not seeds:
        raise InputError("name at least one seed")
    plan.stages(seeds[0], chosen.class_order, chosen.eval)
    if chosen.train_blocks:
        refuse_untrainable(plan)
    else:  # They would travel to every worker.
        plan = replace(plan, dataset=replace(plan.dataset, contents=None))
    if not ray:
        resolve_device(device)
    crossed = variants(strategies, settings or {}, discoverers, classifiers)
    jobs = [Job(each, seed) for each in crossed for seed in seeds]

    folder = None if out is None else SweepFolder(Path(out), plan, chosen, jobs)
    done, errors = folder.finished() if folder else {}, dict[str, str]()
    if done and progress:
        progress(f"{len(done)} of {len(jobs)} runs are finished already")
    shared = Shared(plan, chosen, str(device), torch.get_num_threads(), bool(folder), listeners)
    if folder:
        shared = replace(shared, discoverer=folder.default_discoverer)
    due, path = [job for job in jobs if job.folder not in done], folder.path if folder else None
    results = (
        _on_ray(shared, due, path, ray, gpus_per_task) if ray and due else _here(shared, due, path)
    )
    for job, result in results:
        if isinstance(result, Exception):
            errors[job.folder] = cause(result)
            line = f"failed: {errors[job.folder]}"
        else:
            done[job.folder], line = result, f"All {result.final.all:.1f}"
        if folder:
            folder.record(job, result, errors)
        line = f"{job.variant.name}, seed {job.seed}: {line}"
        if progress:
            progress(f"[{len(done) + len(errors)}/{len(jobs)}] {line}")
        elif isinstance(result, Exception):
            warnings.warn(line, stacklevel=2)
    if folder:
        folder.write_report()

    summaries: dict[str, list[Summary]] = {}
    for job in (job for job in jobs if job.folder in done):
        summaries.setdefault(job.variant.name, []).append(done[job.folder])
    failures = {(j.variant.name, j.seed): errors[j.folder] for j in jobs if j.folder in errors}
    return Comparison(summaries=summaries, failures=failures, folder=path)


def _here(shared: Shared, jobs: Sequence[Job], out: Path | None) -> Results:
    for job in jobs:
        try:
            yield job, run_here(shared, job, out and out / job.folder)
        except Exception as error:
            yield job, error


def _on_ray(
    shared: Shared, jobs: Sequence[Job], out: Path | None, address: str, gpus: float | None
) -> Results:
    with on_ray(address, shared.device, gpus) as executor:
        for job, result in executor.map(run_away, shared, jobs):
            if out and not isinstance(result, Exception):
                unpack(result[1], out / job.folder)
            yield job, result if isinstance(result, Exception) else result[0]
