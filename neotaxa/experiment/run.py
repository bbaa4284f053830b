"""One strategy through one scenario."""

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neotaxa.base.errors import InputError
from neotaxa.base.events import Dispatcher, Event
from neotaxa.base.settings import among
from neotaxa.classifiers.classifier import Classifier
from neotaxa.data.dataset import Dataset
from neotaxa.discovery.discoverer import DISCOVERERS, Discoverer
from neotaxa.experiment.evaluator import Evaluator, StageEvaluated
from neotaxa.experiment.folder import RunFolder, identity_of
from neotaxa.experiment.meter import Meter
from neotaxa.experiment.options import RunOptions
from neotaxa.experiment.presenter import Presenter, engine_for, lexicon_for, use_encoder_of
from neotaxa.experiment.references import References
from neotaxa.metrics.scorer import Scorer
from neotaxa.ops.device import without_autocast
from neotaxa.scenarios.protocols import second_half
from neotaxa.scenarios.scenario import Plan, Scenario, plan_of
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.storage.runs import SavedRun
from neotaxa.storage.snapshots import has_snapshot, read_current
from neotaxa.storage.summary import Discovered, Summary, last_blocks
from neotaxa.stream.engine import Engine
from neotaxa.stream.events import StageFinished
from neotaxa.stream.options import MethodOptions
from neotaxa.stream.results import Tabular
from neotaxa.stream.strategy import DEFAULT_STRATEGY, Strategy


@dataclass(frozen=True, kw_only=True)
class Outcome(Tabular):
    """A finished run: what `summary.json` holds, the engine after the last stage, the folder."""

    summary: Summary
    engine: Engine
    folder: Path | None

    def __repr__(self) -> str:
        s = self.summary
        flag = "; it learned no new class" * s.learned_nothing
        return f"<Outcome of {s.strategy} on {s.scenario}: final All {s.final.all:.1f}{flag}>"

    def _table(self) -> list[dict[str, Any]]:
        return self.summary.by_stage()


def run(
    scenario: Scenario,
    strategy: str | Strategy = DEFAULT_STRATEGY,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    listeners: Iterable[Callable[[Event], object]] = (),
    *,
    discoverer: str | Discoverer | None = None,
    classifier: str | Classifier | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    device: str | torch.device = "auto",
    **options: Any,
) -> Outcome:
    """Run every stage and score it.

    Each listener is called with every event, `StageEvaluated` included. Without `out`, nothing
    is written.

    options: those of `neotaxa run`, with underscores: `class_order`, `eval`, `vocabulary`,
        `true_count`, `true_names`, `true_unknown_share`, `transductive`, `spectral`,
        `false_class_rate`, `granularity` and `train_blocks`.
    """
    chosen = RunOptions.of(options)
    plan = plan_of(scenario)
    if discoverer is None and out is not None:
        discoverer = RunFolder(Path(out)).default_discoverer()
    engine = engine_for(
        plan,
        chosen,
        options.get("train_blocks"),
        strategy=strategy,
        seed=seed,
        device=device,
        discoverer=discoverer,
        classifier=classifier,
        settings=settings,
    )
    outcome = run_stages(
        plan, engine, chosen, None if out is None else Path(out), resume, listeners
    )
    if outcome.folder:
        write_report(outcome.folder)
    return outcome


def write_report(folder: Path) -> None:
    from neotaxa.report.run_page import run_page  # It imports matplotlib.

    run_page(SavedRun(folder)).write(folder)


@without_autocast()
def run_stages(
    plan: Plan,
    engine: Engine,
    options: RunOptions,
    out: Path | None,
    resume: bool,
    listeners: Iterable[Callable[[Event], object]] = (),
) -> Outcome:
    """`run` without its report, for an engine that has had no stage."""
    parts, seed, presenter = engine.components, engine.seed, Presenter(options)
    dataset, stages = plan.dataset, plan.stages(seed, options.class_order, options.eval)
    parts.refuse_if_used()
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.keep_defaults(parts.strategy)
    start, scoring = stages[0].given, plan.spec.scoring
    is_whole = scoring == "whole_stream"
    if options.spectral and start != "labels":
        raise InputError(f"--spectral needs labelled rows, and {plan.spec.name!r} has none")
    lexicon = lexicon_for(
        engine.strategy,
        dataset,
        options.vocabulary,
        options.true_names,
        engine.device,
        start == "names",
    )
    engine.lexicon = lexicon
    header = {
        "scenario": plan.spec.name,
        **parts.names(),
        "seed": int(seed),
        "eval": options.eval,
        "privileged": presenter.privileges(parts),
        "anchors": presenter.anchors(engine.strategy, lexicon),
        "scored_on": scoring,
        "train_blocks": engine.options.train_blocks,
        "recent_rows": parts.recent_rows(engine.options),
    }
    events = Dispatcher()
    scorer = Scorer(dataset.names, dataset.domain_names, scoring, labelled_start=bool(start))
    for listener in listeners:
        events.subscribe(Event, listener)

    if folder:
        config = _config(header | {"spectral": options.spectral}, plan, stages, engine, options)
        folder.check(config["run"], resume)
        if has_snapshot(folder.checkpoint):
            kept, given = engine.options, dict[str, Any](parts.by_role())
            given["encoder"] = dataset.network if engine.trains else None
            engine = Engine.restored(read_current(folder.checkpoint), engine.device, given)
            engine.lexicon, engine.options = lexicon, kept
            use_encoder_of(plan, engine)
        for index in range(engine.stage):
            scorer.add(*folder.read_stage(index))
        folder.begin(config, engine.stage)
        events.subscribe(Event, folder.log)
    elif resume:
        raise InputError("resume needs the run's folder: pass --out")

    meter = Meter(engine.device)
    references = References(dataset, stages, seed, engine.device, lexicon.encoder, is_whole)
    evaluator = Evaluator(
        engine,
        dataset,
        stages,
        references,
        options.transductive,
        options.spectral,
        scoring == "stream",
    )

    def evaluate(event: StageFinished) -> None:
        cost = meter.read()
        predictions = evaluator.predictions(event)
        scores = scorer.add(predictions, cost)
        events.emit(StageEvaluated(stage=event.stage, scores=scores, stages=len(stages)))
        if folder:
            folder.write_stage(event.stage, predictions, cost, engine.memory)
            engine.save(folder.checkpoint, keep=1)

    subscriptions = [
        engine.subscribe(Event, events.emit),
        engine.subscribe(StageFinished, evaluate),
    ]
    for stage in stages:
        presenter.reveal_names(engine, dataset, stage)
        if stage.index == engine.stage:
            with meter:
                presenter.present(engine, dataset, stage)
    for unsubscribe in subscriptions:
        unsubscribe()

    half = second_half(stages) if is_whole and options.eval == "test" else None
    header |= {"encoder": dataset.encoder_name, "trained": _trained(engine)}
    summary = scorer.summary(half, **header, discovered=_discovered(engine, dataset, stages))
    if folder:
        folder.write_summary(summary)
    return Outcome(summary=summary, engine=engine, folder=folder.path if folder else None)


def _trained(engine: Engine) -> str:
    """A strategy that was given blocks may have left them as they were."""
    if not engine.state.block_weights:
        return "nothing"
    if (backbone := engine.backbone) is None:
        return last_blocks(engine.n_blocks)
    return "all" if backbone.frozen is None else type(backbone.trained).__name__


def _discovered(engine: Engine, dataset: Dataset, stages: Sequence[StageRows]) -> list[Discovered]:
    labelled = set(engine.state.labels.values())
    records = [vars(record) for record in engine.classes if record.id not in labelled]
    if dataset.items is None:
        # The engine numbered the rows as they came.
        rows = np.concatenate([stage.rows for stage in stages])
        records = [each | {"typical": rows[list(each["typical"])].tolist()} for each in records]
    return [Discovered(**record) for record in records]


def _config(
    header: Mapping[str, Any],
    plan: Plan,
    stages: Sequence[StageRows],
    engine: Engine,
    options: RunOptions,
) -> dict[str, Any]:
    """`run` holds all that decides the result, and so must agree on resuming; the rest informs."""
    dataset, packages = plan.dataset, ("neotaxa", "torch", "numpy", "scipy")
    return {
        "run": {
            **header,
            "discoverer": DISCOVERERS.display_name(engine.discoverer),
            "classifier": header.get("classifier"),
            "settings": engine.components.settings(),
            "device": engine.device.type,
            **identity_of(plan, options),
            **among(MethodOptions, vars(engine.options)),
        },
        "encoder": dataset.encoder,
        "image_folder": dataset.image_folder,
        "class_names": dataset.names,
        "class_order": [dataset.names[class_] for stage in stages for class_ in stage.introduced],
        "device": str(engine.device),
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }
