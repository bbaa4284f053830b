"""`neotaxa run`."""

import re
from collections.abc import Mapping
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from typer import Option

from neotaxa.base.errors import InputError
from neotaxa.base.settings import parse_pairs, read_yaml, validated
from neotaxa.cli import options
from neotaxa.cli.printing import say
from neotaxa.stream.options import Options

if TYPE_CHECKING:
    from neotaxa.scenarios.scenario import Scenario


def run_command(
    scenario: options.Scenario,
    data: options.Data = None,
    strategy: options.Strategy = "scout",
    discoverer: options.Discoverer = None,
    classifier: options.Classifier = None,
    pairs: options.Pairs = None,
    settings: Annotated[
        Path | None, Option(help="A YAML file of such settings; --set overrides it.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the class order, the draws and the strategy.")] = 0,
    scenario_keys: options.ScenarioKeys = None,
    class_order: options.ClassOrder = "seeded",
    domains: options.Domains = None,
    eval: options.Eval = "test",
    out: Annotated[
        Path | None, Option(help="The run folder. Default: a new one under runs/.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    vocabulary: options.Vocabulary = None,
    false_class_rate: options.FalseClassRate = Options.false_class_rate,
    granularity: options.Granularity = Options.granularity,
    train_blocks: options.TrainBlocks = 0,
    true_count: options.TrueCount = False,
    true_names: options.TrueNames = False,
    true_unknown_share: options.TrueUnknownShare = False,
    transductive: options.Transductive = False,
    spectral: options.Spectral = False,
    tensorboard: options.TensorBoard = None,
    encoder: options.Encoder = None,
    size: options.Size = None,
    views: options.Views = 0,
    class_names: options.ClassNames = None,
    template: options.Template = None,
    text_column: options.TextColumn = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    date_column: options.DateColumn = None,
    encoding: options.Encoding = None,
    ignore_label_case: options.IgnoreLabelCase = False,
    domain_folders: options.DomainFolders = None,
    batch_size: options.BatchSize = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Run a strategy through a scenario, and show what it found and what it forgot."""
    arguments = dict(locals())
    values = (read_yaml(settings) if settings else {}) | parse_pairs(pairs or [])

    from neotaxa.cli.progress import progress_bar
    from neotaxa.experiment.runner import run
    from neotaxa.integrations.tensorboard import TensorBoard
    from neotaxa.report.terminal import run_table
    from neotaxa.scenarios.scenario import plan_of
    from neotaxa.stream.components import Components

    # Embedding can take long, so whatever can be refused without the data is refused first.
    Components.build(strategy, discoverer, classifier, values)
    listeners = [TensorBoard(tensorboard)] if tensorboard else []
    loaded, chosen = scenario_and_options(arguments)
    if out is None and not resume:
        out = unused_folder(f"{loaded.name}-{strategy.rpartition(':')[2]}-seed{seed}")
    with progress_bar(len(plan_of(loaded).stages(seed, class_order, eval))) as progress:
        chosen |= {"settings": values, "resume": resume}
        chosen |= {"discoverer": discoverer, "classifier": classifier}
        outcome = run(loaded, strategy, seed, out, [progress, *listeners], **chosen)
    Console().print(run_table(outcome.summary))
    say(f"{'Saved in':<12} {out}, with report.html")


def scenario_and_options(arguments: Mapping[str, Any]) -> tuple["Scenario", dict[str, Any]]:
    """From the arguments that `run` and `compare` share."""
    from neotaxa.data.word_lists import read_vocabulary
    from neotaxa.experiment.options import RunOptions
    from neotaxa.scenarios.scenario import Scenario

    chosen = {field.name: arguments[field.name] for field in fields(RunOptions)}
    validated(RunOptions, chosen | {"vocabulary": ()}, "option")  # Before the data is embedded.
    words, domains = arguments["vocabulary"], arguments["domains"]
    chosen |= {"vocabulary": words and read_vocabulary(words), "device": arguments["device"]}
    keys = parse_pairs(arguments["scenario_keys"] or [], flag="--scenario-key")
    if taken := sorted(keys.keys() & {"cls", "data", "extends", "source"}):
        raise InputError(
            f"--scenario-key cannot set {taken[0]!r}; name the scenario and its --data"
        )
    keys |= options.for_embedding(arguments) | ({"domains": domains.split(",")} if domains else {})
    return Scenario.load(arguments["scenario"], arguments["data"], **keys), chosen


def unused_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]+", "_", name)
    candidates = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())
