"""Runs the conformance checks on a component, and reports what failed."""

import inspect
import re
import traceback
from collections.abc import Collection, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import unknown
from neotaxa.base.warnings import ignoring
from neotaxa.classifiers.classifier import Classifier
from neotaxa.discovery.discoverer import Discoverer
from neotaxa.encoders.text_encoder import TextSource
from neotaxa.ops.device import resolve_device
from neotaxa.stream.components import REGISTRIES
from neotaxa.stream.strategy import Strategy
from neotaxa.testing.bench import LEAST_WIDTH, bench_for
from neotaxa.testing.checks import CHECKS, determinism, stages


class ConformanceError(AssertionError):
    """`failures` maps the name of each check that failed to what went wrong, and the remedy."""

    def __init__(self, strategy: str, failures: Mapping[str, str]) -> None:
        super().__init__(strategy, dict(failures))
        self.failures = dict(failures)

    def __str__(self) -> str:
        lines = (f"- {check}: {message}" for check, message in self.failures.items())
        return "\n".join([f"{self.args[0]} fails {', '.join(self.failures)}", *lines])


def check_strategy(
    strategy: str | Strategy | type[Strategy],
    *,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
    text_encoder: TextSource | None = None,
    skip: Collection[str] = (),
    width: int | None = None,
) -> None:
    """Raise `ConformanceError` unless a strategy keeps the contract, on small synthetic stages.

    It may be a name, a class or an untrained instance, which is left as it is. Pass a real
    `text_encoder` if the strategy needs more of one than the embeddings of names. `skip`
    names checks to leave out. `width` is that of the rows: 24, or the text encoder's.
    """
    _check("strategy", strategy, settings, device, text_encoder, skip, width)


def check_discoverer(
    discoverer: str | Discoverer | type[Discoverer],
    *,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
    skip: Collection[str] = (),
    width: int | None = None,
) -> None:
    """As `check_strategy`, for a discoverer, which runs inside `scout`."""
    _check("discoverer", discoverer, settings, device, None, skip, width)


def check_classifier(
    classifier: str | Classifier | type[Classifier],
    *,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
    skip: Collection[str] = (),
    width: int | None = None,
) -> None:
    """As `check_strategy`, for a classifier, which runs beside `kmeans`."""
    _check("classifier", classifier, settings, device, None, skip, width)


def _check(
    role: str,
    given: Any,
    settings: Mapping[str, Any] | None,
    device: str | torch.device,
    text_encoder: TextSource | None,
    skip: Collection[str],
    width: int | None,
) -> None:
    registry = REGISTRIES[role]

    def make() -> Any:
        if isinstance(given, type):
            return registry.build(given(**settings or {}))
        return registry.build(deepcopy(given), settings)

    names = [check.__name__ for check in CHECKS[role]]
    if stray := [each for each in skip if each not in names]:
        raise unknown("check", stray[0], names)
    if width is not None:
        limits.WIDTH.check(whole_number(width, "width", least=LEAST_WIDTH), "width")
    name, failures = registry.display_name(make()), dict[str, str]()
    bench = bench_for(role, make, resolve_device(device), text_encoder, width)
    for check in (check for check in CHECKS[role] if check.__name__ not in skip):
        try:
            with ignoring(UserWarning):
                check(bench)
        except Exception as error:
            if not failures:
                first = error
            advice = " ".join((inspect.getdoc(check) or "").split())
            if check is stages and re.search(rf"(?<!\d){bench.width}(?!\d)", str(error)):
                advice = f"These rows are {bench.width} wide; pass width= if it needs another."
            failures[check.__name__] = f"{_described(error, make(), registry.base)}. {advice}"
            if check in (stages, determinism):  # The later checks take these for granted.
                break
    if failures:
        raise ConformanceError(name, failures) from first


def _described(error: Exception, component: Any, base: type) -> str:
    """With the last line of the component's own that it passed through."""
    kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
    own = {each.__module__ for each in type(component).__mro__ if each not in base.__mro__}
    places = [
        f" (at {Path(frame.f_code.co_filename).name}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") in own
    ]
    return f"{kind}{str(error).rstrip('.')}{''.join(places[-1:])}"
