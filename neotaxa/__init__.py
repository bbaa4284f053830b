"""A continual discovery engine: find new classes in unlabelled data and keep the old ones.

The names exported here are the public interface. They load on first use, so that importing the
package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from neotaxa.base.errors import InputError as InputError
    from neotaxa.base.errors import StrategyError as StrategyError
    from neotaxa.base.events import Event as Event
    from neotaxa.base.settings import setting as setting
    from neotaxa.classifiers.classifier import Classifier as Classifier
    from neotaxa.data.embed import embed as embed
    from neotaxa.data.embeddings import Embeddings as Embeddings
    from neotaxa.discovery.discoverer import Discoverer as Discoverer
    from neotaxa.discovery.discoverer import Groups as Groups
    from neotaxa.drift.events import ClassMoved as ClassMoved
    from neotaxa.drift.events import DriftAlarm as DriftAlarm
    from neotaxa.drift.events import DriftMeasured as DriftMeasured
    from neotaxa.drift.events import EncoderMoved as EncoderMoved
    from neotaxa.drift.events import NoveltyArrived as NoveltyArrived
    from neotaxa.drift.events import SharesChanged as SharesChanged
    from neotaxa.experiment.comparison import Comparison as Comparison
    from neotaxa.experiment.evaluator import StageEvaluated as StageEvaluated
    from neotaxa.experiment.runner import Outcome as Outcome
    from neotaxa.experiment.runner import run as run
    from neotaxa.experiment.sweep import compare as compare
    from neotaxa.live.model import Model as Model
    from neotaxa.memory.prototypes import PrototypeMemory as PrototypeMemory
    from neotaxa.memory.stage import Stage as Stage
    from neotaxa.metrics.spectral import spectral_residual as spectral_residual
    from neotaxa.ops.clustering import kmeans as kmeans
    from neotaxa.scenarios.scenario import Scenario as Scenario
    from neotaxa.stream.engine import Engine as Engine
    from neotaxa.stream.events import BatchReceived as BatchReceived
    from neotaxa.stream.events import Calibrated as Calibrated
    from neotaxa.stream.events import ClassDiscovered as ClassDiscovered
    from neotaxa.stream.events import StageFinished as StageFinished
    from neotaxa.stream.events import StageStarted as StageStarted
    from neotaxa.stream.events import ValuesLogged as ValuesLogged
    from neotaxa.stream.proposal import Proposal as Proposal
    from neotaxa.stream.results import ClassRecord as ClassRecord
    from neotaxa.stream.results import StageResult as StageResult
    from neotaxa.stream.strategy import Strategy as Strategy
    from neotaxa.stream.training import train as train

_EXPORTS = {
    "base.errors": ["InputError", "StrategyError"],
    "base.events": ["Event"],
    "base.settings": ["setting"],
    "classifiers.classifier": ["Classifier"],
    "data.embed": ["embed"],
    "data.embeddings": ["Embeddings"],
    "discovery.discoverer": ["Discoverer", "Groups"],
    "drift.events": [
        "ClassMoved",
        "DriftAlarm",
        "DriftMeasured",
        "EncoderMoved",
        "NoveltyArrived",
        "SharesChanged",
    ],
    "experiment.comparison": ["Comparison"],
    "experiment.evaluator": ["StageEvaluated"],
    "experiment.runner": ["Outcome", "run"],
    "experiment.sweep": ["compare"],
    "live.model": ["Model"],
    "memory.prototypes": ["PrototypeMemory"],
    "memory.stage": ["Stage"],
    "metrics.spectral": ["spectral_residual"],
    "ops.clustering": ["kmeans"],
    "scenarios.scenario": ["Scenario"],
    "stream.engine": ["Engine"],
    "stream.events": [
        "BatchReceived",
        "Calibrated",
        "ClassDiscovered",
        "StageFinished",
        "StageStarted",
        "ValuesLogged",
    ],
    "stream.proposal": ["Proposal"],
    "stream.results": ["ClassRecord", "StageResult"],
    "stream.strategy": ["Strategy"],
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
