"""SoC: semantic orthogonal calibration for test-time prompt tuning."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.settings import Recipe, setting
from neotaxa.classifiers.classifier import Classifier
from neotaxa.encoders.encoder import Prompts
from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.memory.stage import Stage
from neotaxa.stream.strategy import STRATEGIES, Proposal, Strategy, classifier_of

_WEIGHTS = {"soc": 30.0, "o-tpt": 18.0, "c-tpt": 50.0, "tpt": 0.0}
_CONTEXT_FOR_TEXTS = "this text is about"
_PAPERS_VIEWS = 63
_Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class SoCSettings:
    recipe: Recipe = setting("default", "paper: refuse fewer than its 63 views beside each row.")
    wraps: str = setting("tpobge", "The installed strategy that discovers the classes.")
    wrapped_settings: dict[str, Any] | None = setting(None, "Its settings, as {key: value}.")
    method: Literal["soc", "o-tpt", "c-tpt", "tpt"] = setting("soc", "soc, o-tpt, c-tpt or tpt.")
    weight: NonNegativeFloat | None = setting(None, "Of the regulariser. Default: 30, 18, 50, 0.")
    steps: NonNegativeInt = setting(1, "AdamW steps for each row. 0 is zero-shot.")
    lr: PositiveFloat = setting(0.005, "Their rate.")
    kept_views: _Share = setting(0.1, "The share of a row's views, the surest, that are used.")
    context: str | None = setting(None, "The words to tune. Default: the template's first ones.")
    logit_scale: PositiveFloat | None = setting(None, "Default: CLIP's own, or else 20.")
    rescale: bool = setting(True, "Rescale the similarities and the weight. Off: the raw formula.")
    delta: _Share | None = setting(None, "Huber's bend. Default: the pairs' 20th percentile.")


class SoC(Strategy):
    """Predicts from class names, tuning their prompt for each row. Another strategy discovers."""

    Settings = SoCSettings
    settings: SoCSettings
    resumable = scores_rows_alone = True
    uses_names = True
    temperature = 1.0  # Calibration is the method's own job.
    _text_encoder: TextEncoder | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # A saved engine holds this name, and must not get to choose a file to import.
        if self.settings.wraps not in (choices := set(STRATEGIES.installed()) - {"soc"}):
            raise unknown("strategy to wrap:", self.settings.wraps, choices)
        self.wrapped = STRATEGIES.build(self.settings.wraps, self.settings.wrapped_settings)
        self.requires = self.wrapped.requires | {"text_encoder", "names"}
        if self.settings.steps:
            self.requires |= {"views"}

    @property
    def own_classifier(self) -> Classifier | None:
        return classifier_of(self.wrapped)

    @own_classifier.setter
    def own_classifier(self, classifier: Classifier | None) -> None:
        self.wrapped.own_classifier = classifier

    def on_text_encoder(self, encoder: TextEncoder | None) -> None:
        self._text_encoder = encoder

    def learn(self, stage: Stage, labels: Tensor, memory: PrototypeMemory) -> None:
        self.wrapped.learn(stage, labels, memory)

    def discover(self, stage: Stage, memory: PrototypeMemory) -> Proposal:
        return self.wrapped.discover(stage, memory)

    def scores(self, x: Tensor, memory: PrototypeMemory, views: Tensor | None = None) -> Tensor:
        assert self._text_encoder is not None
        settings = self.settings
        if settings.steps and views is None:
            raise InputError("soc needs views= with the rows that it predicts")
        if settings.recipe == "paper" and views is not None and views.shape[1] < _PAPERS_VIEWS:
            raise InputError(
                f"soc's paper has {_PAPERS_VIEWS} views of each row, and these have "
                f"{views.shape[1]}; embed with --views {_PAPERS_VIEWS} --augmentation augmix"
            )
        with torch.inference_mode(False), torch.enable_grad():
            prompts = self._text_encoder.prompts(memory.names, settings.context, _CONTEXT_FOR_TEXTS)
            tuner = _Tuner(prompts, settings)
            if views is None or not settings.steps:
                return tuner.logits(x, tuner.initial.detach())
            rows = torch.cat([x[:, None], views], dim=1)
            return torch.stack([tuner.logits(each[0], tuner.tuned(each)) for each in rows])

    def embed(self, x: Tensor) -> Tensor:
        return self.wrapped.embed(x)

    def state_dict(self) -> dict[str, Tensor]:
        return self.wrapped.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.wrapped.load_state_dict(state)


class _Tuner:
    """Every row starts from the same context, so they share the first pass through the tower."""

    def __init__(self, prompts: Prompts, settings: SoCSettings) -> None:
        self._prompts, self._settings = prompts, settings
        self._start = prompts.context.detach().clone().requires_grad_()
        self.initial = prompts.encode(self._start)
        self._delta: Tensor | float = settings.delta or 0.0
        if settings.delta is None and len(self.initial) > 1:
            pairs = pair_similarities(self.initial.detach(), settings.rescale)
            self._delta = pairs.quantile(0.2).clamp(min=0)

    def logits(self, rows: Tensor, prompts: Tensor) -> Tensor:
        return (self._settings.logit_scale or self._prompts.scale) * rows @ prompts.T

    def tuned(self, views: Tensor) -> Tensor:
        """(K, d) prompts for one row, from its (1 + V, d) views."""
        settings, context = self._settings, self._start.detach().clone()
        optimiser = torch.optim.AdamW([context], lr=settings.lr)
        views = views[surest_views(self.logits(views, self.initial), settings.kept_views)]
        prompts, source = self.initial, self._start
        for step in range(settings.steps):
            entropy = marginal_entropy(self.logits(views, prompts))
            loss = entropy + self._penalty(prompts, entropy)
            (context.grad,) = torch.autograd.grad(loss, source, retain_graph=not step)
            optimiser.step()
            source = context.clone().requires_grad_(step + 1 < settings.steps)
            prompts = self._prompts.encode(source)
        return prompts

    def _penalty(self, prompts: Tensor, entropy: Tensor) -> Tensor | float:
        settings = self._settings
        weight = _WEIGHTS[settings.method] if settings.weight is None else settings.weight
        match settings.method:
            case "soc":
                pairs = pair_similarities(prompts, settings.rescale)
                penalty = huber_penalty(pairs, self._delta)
                ratio = (entropy.abs() / (penalty + 1e-12)).detach() if settings.rescale else 1
                return weight * ratio * penalty
            case "o-tpt":
                return weight * orthogonality_penalty(prompts)
            case "c-tpt":
                return -weight * dispersion(prompts)
        return 0.0


def surest_views(logits: Tensor, share: float) -> Tensor:
    """The positions of that share of the views (V, K) whose entropy is lowest; at least one."""
    entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
    return entropy.argsort(stable=True)[: max(int(share * len(logits) + 1e-9), 1)]


def marginal_entropy(logits: Tensor) -> Tensor:
    """TPT's loss: the entropy of the mean prediction over the views (V, K)."""
    mean = logits.log_softmax(1).logsumexp(0) - math.log(len(logits))
    return -(mean.exp() * mean).sum()


def huber(similarity: Tensor, delta: Tensor | float) -> Tensor:
    """Quadratic up to `delta` and linear above it. Unlike the usual one, never linear below 0."""
    return torch.where(similarity <= delta, similarity**2 / 2, delta * (similarity - delta / 2))


def pair_similarities(prompts: Tensor, rescale: bool) -> Tensor:
    """The cosine of each pair. `rescale` maps the whole matrix to [0, 1], by detached bounds."""
    similarity = prompts @ prompts.T
    if rescale:
        lowest, highest = similarity.detach().aminmax()
        similarity = (similarity - lowest) / (highest - lowest).clamp(min=1e-6)
    return similarity[torch.ones_like(similarity, dtype=torch.bool).triu(1)]


def huber_penalty(pairs: Tensor, delta: Tensor | float) -> Tensor:
    """SoC's regulariser: the mean `huber` of the pairs, and 0 if there are none."""
    return huber(pairs, delta).sum() / max(len(pairs), 1)


def dispersion(prompts: Tensor) -> Tensor:
    """What C-TPT rewards: the mean distance of the prompts from their mean."""
    distances: Tensor = (prompts - prompts.mean(0)).norm(dim=1)
    return distances.mean()


def orthogonality_penalty(prompts: Tensor) -> Tensor:
    """O-TPT's regulariser as its code computes it, which needs no Householder step."""
    lengths: Tensor = (prompts @ prompts.T).norm(dim=1)
    return lengths.mean() - 1
