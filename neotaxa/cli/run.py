"""`neotaxa run`."""

import re
from itertools import count
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from neotaxa.base.settings import parse_pairs, read_yaml
from neotaxa.cli import options


def run_command(
    scenario: Annotated[str, Argument(help="A preset's name or a YAML file.")],
    data: Annotated[
        Path | None, Option(help="The dataset: an .npz file, or any input of `neotaxa embed`.")
    ] = None,
    strategy: options.Strategy = "scout",
    pairs: options.Pairs = None,
    settings: Annotated[
        Path | None, Option(help="A YAML file of the strategy's settings; --set overrides it.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the class order, the draws and the strategy.")] = 0,
    class_order: Annotated[
        str, Option(metavar="seeded|published", help="'published' keeps the order of seed 0.")
    ] = "seeded",
    domains: Annotated[
        str | None, Option(metavar="A,B,...", help="The domain of stage 0 and of each later one.")
    ] = None,
    eval_: Annotated[
        str, Option("--eval", metavar="test|validation", help="The rows that are scored.")
    ] = "test",
    out: Annotated[
        Path | None, Option(help="The run folder. Default: a new one under runs/.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    vocabulary: options.Vocabulary = None,
    true_count: Annotated[
        bool, Option("--true-count", help="Privileged: tell each stage's number of new classes.")
    ] = False,
    true_names: Annotated[
        bool, Option("--true-names", help="Privileged: tell their names, and so their number.")
    ] = False,
    true_unknown_share: Annotated[
        bool, Option("--true-unknown-share", help="Privileged: tell their share of the rows.")
    ] = False,
    transductive: Annotated[
        bool, Option("--transductive", help="Privileged: let the scored rows inform each other.")
    ] = False,
    spectral: Annotated[
        bool, Option("--spectral", help="Measure whether the known classes help to find new ones.")
    ] = False,
    encoder: options.Encoder = None,
    size: options.Size = None,
    views: options.Views = 0,
    class_names: options.ClassNames = None,
    template: options.Template = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
    domain_folders: options.DomainFolders = None,
    batch_size: options.BatchSize = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Run a strategy through a scenario, and show what it found and what it forgot."""
    embedding = options.for_embedding(locals())
    values = (read_yaml(settings) if settings else {}) | parse_pairs(pairs or [])

    from neotaxa.cli.progress import progress_bar
    from neotaxa.data.word_lists import read_vocabulary
    from neotaxa.experiment.runner import run
    from neotaxa.report.tables import run_table
    from neotaxa.scenarios.scenario import Scenario
    from neotaxa.stream import registry

    # Embedding can take long, so whatever can be refused without the data is refused first.
    registry.build(strategy, values)
    words = vocabulary and read_vocabulary(vocabulary)
    keys = embedding | ({"domains": domains.split(",")} if domains else {})
    loaded = Scenario.load(scenario, data, **keys)
    if out is None and not resume:
        out = _unused_folder(f"{loaded.name}-{strategy.rpartition(':')[2]}-seed{seed}")
    with progress_bar(len(loaded._spec.new_classes) + 1) as progress:
        outcome = run(
            loaded,
            strategy,
            seed,
            out,
            [progress],
            settings=values,
            class_order=class_order,
            eval=eval_,
            vocabulary=words,
            true_count=true_count,
            true_names=true_names,
            true_unknown_share=true_unknown_share,
            transductive=transductive,
            spectral=spectral,
            resume=resume,
            device=device,
        )
    Console().print(run_table(outcome.summary))
    print(f"{'Saved in':<12} {out}")


def _unused_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]+", "_", name)
    candidates = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())
