"""What every component must do. Each check's docstring is the advice that its failure gives."""

from tempfile import TemporaryDirectory

import numpy as np
import torch

from neotaxa.stream.engine import Engine
from neotaxa.testing.bench import Bench
from neotaxa.testing.imitation import AsOnGpu
from neotaxa.testing.watchers import no_writes, watched


def stages(bench: Bench) -> None:
    """It must get through labelled and unlabelled stages in any order, told the number of new
    classes or not. A strategy that needs that number puts "n_new" in `requires`."""
    engine = bench.grown()
    bench.answers(engine)
    later = bench.rows([0, 6], seed=2)
    engine.learn(
        **later, same_as={c.name: c.id for c in engine.classes if c.name in later["labels"]}
    )
    bench.stage(engine, bench.rows(range(8), seed=3))
    bench.answers(engine)


def determinism(bench: Bench) -> None:
    """Draw from `stage.generator`, or from a global generator while it works on a stage.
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
        raise AssertionError(f"told that nothing is new, it created {len(born)} classes")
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
            component = bench.make()
            if isinstance(component, torch.nn.Module):  # As the engine does.
                component.to(bench.device)
        bench.answers(engine := bench.grown(watched(component, AsOnGpu)))
        component.load_state_dict({key: v.clone() for key, v in component.state_dict().items()})
        bench.answers(engine)


def rows_alone(bench: Bench) -> None:
    """Declare `scores_rows_alone` only if a row's scores do not depend on the other rows."""
    engine, rows = bench.grown(), bench.rows(range(7), 2, seed=9)
    if engine.components.scores_rows_alone:
        views = None if bench.trains else rows["views"][:1]
        alone = engine.predict_proba(rows["x"][:1], views=views)
        if not np.allclose(alone, bench.answers(engine)[:1], rtol=1e-2, atol=1e-4):
            raise AssertionError("a row is scored differently alone and among others")


def empty_memory(bench: Bench) -> None:
    """A stream may start without labels. `propose` then comes before any `learn`, and
    `len(memory)` is 0, so there is no nearest class to take."""
    bench.engine().discover(bench.rows(range(4))["x"])


_COMMON = (stages, determinism, round_trip, inputs_untouched, no_novelty, tiny_stages, device)
CHECKS = {
    "strategy": (*_COMMON, rows_alone),
    "discoverer": (*_COMMON, empty_memory),
    "classifier": (*_COMMON, rows_alone),
}


def _same(bench: Bench, one: Engine, other: Engine, who: str) -> None:
    if one.classes != other.classes:
        raise AssertionError(f"{who} have different classes")
    if not np.allclose(bench.answers(one), bench.answers(other), rtol=1e-4, atol=1e-7):
        raise AssertionError(f"{who} predict differently")
