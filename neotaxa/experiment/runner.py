"""One strategy through one scenario."""

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from neotaxa.base.errors import InputError
from neotaxa.base.settings import as_json
from neotaxa.base.snapshots import has_snapshot
from neotaxa.base.summary import Summary
from neotaxa.data.dataset import Dataset
from neotaxa.experiment.evaluator import Evaluator, StageEvaluated
from neotaxa.experiment.folder import RunFolder
from neotaxa.experiment.meter import Meter
from neotaxa.experiment.references import References
from neotaxa.metrics.scoring import Scorer
from neotaxa.scenarios.scenario import Scenario
from neotaxa.scenarios.stage_rows import StageRows
from neotaxa.stream import registry
from neotaxa.stream.engine import Engine
from neotaxa.stream.events import Dispatcher, Event, StageFinished
from neotaxa.stream.strategy import Strategy


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A finished run: what `summary.json` holds, the engine after the last stage, the folder."""

    summary: Summary
    engine: Engine
    folder: Path | None

    def __repr__(self) -> str:
        s = self.summary
        return f"<Outcome of {s.strategy} on {s.scenario}: final All {s.final.all:.1f}>"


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
    true_count: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
) -> Outcome:
    """Run every stage and score it. The options are those of `neotaxa run`.

    Each listener is called with every event, `StageEvaluated` included. Without `out`, nothing
    is written.
    """
    if not isinstance(scenario, Scenario):
        raise InputError(f"run takes a Scenario, such as Scenario.load('digits'), not {scenario!r}")
    engine = Engine(strategy, seed, device, settings=settings)
    dataset, stages = scenario._dataset, scenario._stages(seed, class_order, eval)
    header = {
        "scenario": scenario.name,
        "strategy": registry.display_name(engine.strategy),
        "seed": int(seed),
        "eval": eval,
        "privileged": _privileges(engine.strategy, dataset, true_count),
    }
    engine._driver.refuse_if_used()
    events, scorer = Dispatcher(), Scorer(dataset.names)
    for listener in listeners:
        events.subscribe(Event, listener)

    folder = None if out is None else RunFolder(Path(out))
    if folder:
        config = _config(header, scenario, stages, engine, class_order)
        folder.check(config["run"], resume)
        if has_snapshot(folder.checkpoint):
            engine = Engine.load(folder.checkpoint, device, strategy=engine.strategy)
        for index in range(engine.stage):
            scorer.add(*folder.read_stage(index))
        folder.begin(config, engine.stage)
        events.subscribe(Event, folder.log)
    elif resume:
        raise InputError("resume needs the run's folder: pass --out")

    meter = Meter(engine.device)
    evaluator = Evaluator(engine, dataset, stages, References(dataset, stages, seed, engine.device))

    def evaluate(event: StageFinished) -> None:
        cost = meter.read()
        predictions = evaluator.predictions(event)
        scores = scorer.add(predictions, cost)
        events.emit(StageEvaluated(stage=event.stage, scores=scores, stages=len(stages)))
        if folder:
            folder.write_stage(event.stage, predictions, cost)
            engine.save(folder.checkpoint, keep=1)

    subscriptions = [
        engine.subscribe(Event, events.emit),
        engine.subscribe(StageFinished, evaluate),
    ]
    for stage in stages[engine.stage :]:
        with meter:
            _present(engine, dataset, stage, true_count)
    for unsubscribe in subscriptions:
        unsubscribe()

    summary = scorer.summary(**header)
    if folder:
        folder.write_summary(summary)
    return Outcome(summary=summary, engine=engine, folder=folder.path if folder else None)


def _present(engine: Engine, dataset: Dataset, stage: StageRows, true_count: bool) -> None:
    """The one place where a scenario's rows reach the engine."""
    if stage.index == 0 or "labels" in engine.strategy.requires:
        engine.learn(**stage.labelled(dataset))
    else:
        x, views = stage.inputs(dataset)
        engine.discover(x, len(stage.introduced) if true_count else None, views=views)


def _privileges(strategy: Strategy, dataset: Dataset, true_count: bool) -> list[str]:
    """What the strategy gets that a real user would not have. Refuses if it needs even more."""
    name = registry.display_name(strategy)
    if "views" in strategy.requires and dataset.views is None:
        raise InputError(f"{name} needs augmented views, and the dataset has none")
    if "labels" in strategy.requires:
        return ["labels"]
    return ["true_count"] if true_count else []


def _config(
    header: Mapping[str, Any],
    scenario: Scenario,
    stages: Sequence[StageRows],
    engine: Engine,
    class_order: str,
) -> dict[str, Any]:
    """`run` holds all that decides the result, and so must agree on resuming; the rest informs."""
    dataset, packages = scenario._dataset, ("neotaxa", "torch", "numpy", "scipy")
    return {
        "run": {
            **header,
            "settings": as_json(engine.strategy.settings),
            "stages": as_json(scenario._spec),
            "order": class_order,
            "device": engine.device.type,
            "data_sha256": dataset.fingerprint(),
        },
        "class_names": dataset.names,
        "class_order": [dataset.names[class_] for stage in stages for class_ in stage.introduced],
        "device": str(engine.device),
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
    }
