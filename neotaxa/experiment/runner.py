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
from neotaxa.base.settings import as_json
from neotaxa.base.snapshots import has_snapshot
from neotaxa.base.summary import Discovered, Summary
from neotaxa.base.tabular import Tabular
from neotaxa.data.dataset import Dataset
from neotaxa.data.word_lists import read_vocabulary
from neotaxa.experiment.evaluator import Evaluator, StageEvaluated
from neotaxa.experiment.folder import RunFolder
from neotaxa.experiment.meter import Meter
from neotaxa.experiment.names import lexicon_for
from neotaxa.experiment.options import RunOptions
from neotaxa.experiment.references import References
from neotaxa.metrics.scoring import Scorer
from neotaxa.report.saved_run import SavedRun
from neotaxa.scenarios.scenario import Scenario
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.stream import registry
from neotaxa.stream.engine import Engine
from neotaxa.stream.events import Dispatcher, Event, StageFinished
from neotaxa.stream.lexicon import Vocabulary
from neotaxa.stream.strategy import Strategy

_STAGE_COLUMNS = ("stream", "classes_found", "classes_true", "ece", "seconds", "peak_memory_mb")


@dataclass(frozen=True, kw_only=True)
class Outcome(Tabular):
    """A finished run: what `summary.json` holds, the engine after the last stage, the folder."""

    summary: Summary
    engine: Engine
    folder: Path | None

    def __repr__(self) -> str:
        s = self.summary
        return f"<Outcome of {s.strategy} on {s.scenario}: final All {s.final.all:.1f}>"

    def _table(self) -> list[dict[str, Any]]:
        return [
            {"stage": stage.stage}
            | stage.figures()
            | {key: getattr(stage, key) for key in _STAGE_COLUMNS}
            | {"privileged": ", ".join(self.summary.privileged)}
            for stage in self.summary.stages
        ]


def run(
    scenario: Scenario,
    strategy: str | Strategy = registry.DEFAULT_STRATEGY,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    listeners: Iterable[Callable[[Event], object]] = (),
    *,
    settings: Mapping[str, Any] | None = None,
    class_order: str = "seeded",
    eval: str = "test",
    vocabulary: Vocabulary | None = None,
    true_count: bool = False,
    true_names: bool = False,
    true_unknown_share: bool = False,
    transductive: bool = False,
    spectral: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
) -> Outcome:
    """Run every stage and score it. The options are those of `neotaxa run`.

    Each listener is called with every event, `StageEvaluated` included. Without `out`, nothing
    is written.
    """
    options = RunOptions(
        class_order=class_order,
        eval=eval,
        vocabulary=() if vocabulary is None else read_vocabulary(vocabulary),
        true_count=true_count,
        true_names=true_names,
        true_unknown_share=true_unknown_share,
        transductive=transductive,
        spectral=spectral,
    )
    check_scenario(scenario)
    engine = Engine(strategy, seed, device, settings=settings)
    outcome = run_stages(
        scenario, engine, options, None if out is None else Path(out), resume, listeners
    )
    if outcome.folder:
        write_report(outcome.folder)
    return outcome


def check_scenario(scenario: object) -> None:
    if not isinstance(scenario, Scenario):
        raise InputError(f"a Scenario is needed, such as Scenario.load('digits'), not {scenario!r}")


def write_report(folder: Path) -> None:
    from neotaxa.report.run_page import run_page  # It imports matplotlib.

    run_page(SavedRun(folder)).write(folder)


def run_stages(
    scenario: Scenario,
    engine: Engine,
    options: RunOptions,
    out: Path | None,
    resume: bool,
    listeners: Iterable[Callable[[Event], object]] = (),
) -> Outcome:
    """`run` without its report, for an engine that has had no stage."""
    seed = engine._driver.seed
    dataset, stages = scenario._dataset, scenario._stages(seed, options.class_order, options.eval)
    engine._driver.refuse_if_used()
    lexicon = lexicon_for(
        engine.strategy, dataset, options.vocabulary, options.true_names, engine.device
    )
    engine._driver.use(lexicon)
    header = {
        "scenario": scenario.name,
        "strategy": registry.display_name(engine.strategy),
        "seed": int(seed),
        "eval": options.eval,
        "privileged": options.listed(engine.strategy),
        "anchors": options.anchors(engine.strategy, lexicon),
        "scored_on": scenario._spec.scored_on,
    }
    events, scorer = Dispatcher(), Scorer(dataset.names, dataset.domain_names)
    for listener in listeners:
        events.subscribe(Event, listener)

    folder = None if out is None else RunFolder(out)
    if folder:
        config = _config(header | {"spectral": options.spectral}, scenario, stages, engine, options)
        folder.check(config["run"], resume)
        if has_snapshot(folder.checkpoint):
            engine = Engine.load(folder.checkpoint, engine.device, strategy=engine.strategy)
            engine._driver.use(lexicon)
        for index in range(engine.stage):
            scorer.add(*folder.read_stage(index))
        folder.begin(config, engine.stage)
        events.subscribe(Event, folder.log)
    elif resume:
        raise InputError("resume needs the run's folder: pass --out")

    meter = Meter(engine.device)
    references = References(dataset, stages, seed, engine.device)
    evaluator = Evaluator(
        engine, dataset, stages, references, options.transductive, options.spectral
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
        options.reveal_names(engine, dataset, stage)
        if stage.index == engine.stage:
            with meter:
                options.present(engine, dataset, stage)
    for unsubscribe in subscriptions:
        unsubscribe()

    summary = scorer.summary(**header, discovered=_discovered(engine, dataset, stages))
    if folder:
        folder.write_summary(summary)
    return Outcome(summary=summary, engine=engine, folder=folder.path if folder else None)


def _discovered(engine: Engine, dataset: Dataset, stages: Sequence[StageRows]) -> list[Discovered]:
    records = [
        vars(record) for record in engine.classes if record.id not in engine._state.labels.values()
    ]
    if dataset.items is None:
        # The engine numbered the rows as they came.
        rows = np.concatenate([stage.rows for stage in stages])
        records = [each | {"typical": rows[list(each["typical"])].tolist()} for each in records]
    return [Discovered(**record) for record in records]


def _config(
    header: Mapping[str, Any],
    scenario: Scenario,
    stages: Sequence[StageRows],
    engine: Engine,
    options: RunOptions,
) -> dict[str, Any]:
    """`run` holds all that decides the result, and so must agree on resuming; the rest informs."""
    dataset, packages = scenario._dataset, ("neotaxa", "torch", "numpy", "scipy")
    return {
        "run": {
            **header,
            "settings": as_json(engine.strategy.settings),
            "device": engine.device.type,
            **options.inputs(scenario),
        },
        "encoder": dataset.encoder,
        "image_folder": dataset.image_folder,
        "class_names": dataset.names,
        "class_order": [dataset.names[class_] for stage in stages for class_ in stage.introduced],
        "device": str(engine.device),
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }
