"""A continual discovery engine: find new classes in unlabelled data and keep the old ones.

The names exported here are the public interface. They load on first use, so that importing the
package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neotaxa.base.errors import InputError as InputError
    from neotaxa.base.errors import StrategyError as StrategyError
    from neotaxa.base.settings import setting as setting
    from neotaxa.data.embed import embed as embed
    from neotaxa.data.embeddings import Embeddings as Embeddings
    from neotaxa.experiment.comparison import Comparison as Comparison
    from neotaxa.experiment.evaluator import StageEvaluated as StageEvaluated
    from neotaxa.experiment.runner import Outcome as Outcome
    from neotaxa.experiment.runner import run as run
    from neotaxa.experiment.sweep import compare as compare
    from neotaxa.metrics.spectral import spectral_residual as spectral_residual
    from neotaxa.ops.clustering import kmeans as kmeans
    from neotaxa.scenarios.scenario import Scenario as Scenario
    from neotaxa.stream.engine import Engine as Engine
    from neotaxa.stream.events import BatchReceived as BatchReceived
    from neotaxa.stream.events import Calibrated as Calibrated
    from neotaxa.stream.events import ClassDiscovered as ClassDiscovered
    from neotaxa.stream.events import ClassMoved as ClassMoved
    from neotaxa.stream.events import DriftAlarm as DriftAlarm
    from neotaxa.stream.events import DriftMeasured as DriftMeasured
    from neotaxa.stream.events import Event as Event
    from neotaxa.stream.events import NoveltyArrived as NoveltyArrived
    from neotaxa.stream.events import SharesChanged as SharesChanged
    from neotaxa.stream.events import StageFinished as StageFinished
    from neotaxa.stream.events import StageStarted as StageStarted
    from neotaxa.stream.events import ValuesLogged as ValuesLogged
    from neotaxa.stream.memory import PrototypeMemory as PrototypeMemory
    from neotaxa.stream.proposal import Proposal as Proposal
    from neotaxa.stream.results import ClassRecord as ClassRecord
    from neotaxa.stream.results import StageResult as StageResult
    from neotaxa.stream.strategy import Stage as Stage
    from neotaxa.stream.strategy import Strategy as Strategy
    from neotaxa.stream.training import train as train

_EXPORTS = {
    "base.errors": ["InputError", "StrategyError"],
    "base.settings": ["setting"],
    "data.embed": ["embed"],
    "data.embeddings": ["Embeddings"],
    "experiment.comparison": ["Comparison"],
    "experiment.evaluator": ["StageEvaluated"],
    "experiment.runner": ["Outcome", "run"],
    "experiment.sweep": ["compare"],
    "metrics.spectral": ["spectral_residual"],
    "ops.clustering": ["kmeans"],
    "scenarios.scenario": ["Scenario"],
    "stream.engine": ["Engine"],
    "stream.events": [
        "BatchReceived",
        "Calibrated",
        "ClassDiscovered",
        "ClassMoved",
        "DriftAlarm",
        "DriftMeasured",
        "Event",
        "NoveltyArrived",
        "SharesChanged",
        "StageFinished",
        "StageStarted",
        "ValuesLogged",
    ],
    "stream.memory": ["PrototypeMemory"],
    "stream.proposal": ["Proposal"],
    "stream.results": ["ClassRecord", "StageResult"],
    "stream.strategy": ["Stage", "Strategy"],
    "stream.training": ["train"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # Type checkers read the imports above, and so still catch a misspelt name.
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'neotaxa' has no attribute {name!r}")
        return getattr(import_module(f"neotaxa.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
