"""What every strategy must do. Each check's docstring is the advice that its failure gives."""

import inspect
import traceback
import warnings
from collections.abc import Collection, Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from neotaxa.base.errors import unknown
from neotaxa.ops.device import resolve_device
from neotaxa.stream import registry
from neotaxa.stream.engine import Engine
from neotaxa.stream.strategy import Strategy
from neotaxa.stream.text_encoder import TextSource
from neotaxa.testing.bench import Bench, bench_for
from neotaxa.testing.imitation import AsOnGpu
from neotaxa.testing.watching import no_writes, watched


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
) -> None:
    """Raise `ConformanceError` unless a strategy keeps the contract, on small synthetic stages.

    It may be a name, a class or an untrained instance, which is left as it is. Pass a real
    `text_encoder` if the strategy needs more of one than the embeddings of names. `skip`
    names checks to leave out.
    """

    def make() -> Strategy:
        if isinstance(strategy, type):
            return registry.build(strategy(**settings or {}))
        return registry.build(deepcopy(strategy), settings)

    names = [check.__name__ for check in _CHECKS]
    if stray := [each for each in skip if each not in names]:
        raise unknown("check", stray[0], names)
    name, failures = registry.display_name(make()), dict[str, str]()
    bench = bench_for(make, resolve_device(device), text_encoder)
    for check in (check for check in _CHECKS if check.__name__ not in skip):
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                check(bench)
        except Exception as error:
            if not failures:
                first = error
            advice = " ".join((inspect.getdoc(check) or "").split())
            failures[check.__name__] = f"{_described(error, make)}. {advice}"
            if check in (stages, determinism):  # The later checks take these for granted.
                break
    if failures:
        raise ConformanceError(name, failures) from first


def stages(bench: Bench) -> None:
    """A strategy must get through labelled and unlabelled stages in any order, told the number
    of new classes or not. If it needs that number, put "n_new" in `requires`."""
    engine = bench.grown()
    bench.answers(engine)
    later = bench.rows([0, 6], seed=2)
    engine.learn(
        **later, same_as={c.name: c.id for c in engine.classes if c.name in later["labels"]}
    )
    bench.stage(engine, bench.rows(range(8), seed=3))
    bench.answers(engine)


def determinism(bench: Bench) -> None:
    """Draw from `stage.generator`, or from a global generator inside `learn` and `discover`.
    Make no unseeded generator, build modules in `learn`, keep no state on the class, and let
    `scores` draw nothing."""
    first, *others = engines = [bench.started() for _ in range(3)]
    for engine in engines:  # With four clusters, chance rarely gives them the same order.
        bench.stage(engine, bench.rows(range(8), seed=1), n_new=4)
    for other in others:
        _same(bench, first, other, "two engines with one seed")


def round_trip(bench: Bench) -> None:
    """Return all that is learned from `state_dict`, and restore it in `load_state_dict`, where a
    module may have to be built or resized first."""
    engine = bench.grown()
    with TemporaryDirectory() as folder:
        engine.save(folder)
        loaded = bench.loaded(folder)
    _same(bench, engine, loaded, "an engine and its loaded copy")
    for each in (engine, loaded):
        bench.stage(each, bench.rows(range(7), seed=2), n_new=1)
    _same(bench, engine, loaded, "one stage later, an engine and its loaded copy")


def inputs_untouched(bench: Bench) -> None:
    """Work on a `.clone()`, or use the operation's form without a trailing underscore."""
    bench.answers(bench.grown(watched(bench.make(), no_writes)))


def no_novelty(bench: Bench) -> None:
    """When `stage.n_new` is 0, propose old classes alone. Skip any clustering of new ones."""
    engine = bench.started()
    born = bench.stage(engine, bench.rows(range(4), seed=1), n_new=0).new_classes
    if born:
        raise AssertionError(f"told that nothing is new, it founded {len(born)} classes")
    bench.stage(engine, bench.rows(range(4), seed=2))
    bench.answers(engine)


def tiny_stages(bench: Bench) -> None:
    """A stage may have a single row. Clamp batch sizes, neighbours and clusters to its rows."""
    for classes, n_new in ([0], None), ([4], 1), ([0, 4, 5], 2):
        bench.stage(engine := bench.started(), bench.rows(classes, 1, seed=1), n_new)
        bench.answers(engine)


def device(bench: Bench) -> None:
    """Pass `device=stage.features.device` to whatever makes a tensor, or use `x.new_zeros`. Call
    `.cpu()` before NumPy."""
    # Without a GPU, this imitates one. With one, every other check has run on it.
    if bench.device.type == "cpu":
        with AsOnGpu():
            strategy = bench.make()
            if isinstance(strategy, torch.nn.Module):  # As the engine does.
                strategy.to(bench.device)
        bench.answers(engine := bench.grown(watched(strategy, AsOnGpu)))
        strategy.load_state_dict({key: v.clone() for key, v in strategy.state_dict().items()})
        bench.answers(engine)


_CHECKS = (stages, determinism, round_trip, inputs_untouched, no_novelty, tiny_stages, device)


def _same(bench: Bench, one: Engine, other: Engine, who: str) -> None:
    if one.classes != other.classes:
        raise AssertionError(f"{who} have different classes")
    if not np.allclose(bench.answers(one), bench.answers(other), rtol=1e-4, atol=1e-7):
        raise AssertionError(f"{who} predict differently")


def _described(error: Exception, make: Any) -> str:
    """With the last line of the strategy's own that it passed through."""
    kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
    own = {each.__module__ for each in type(make()).__mro__} - {Strategy.__module__}
    places = [
        f" (at {Path(frame.f_code.co_filename).name}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") in own
    ]
    return f"{kind}{str(error).rstrip('.')}{''.join(places[-1:])}"
