"""`neotaxa compare`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Exit, Option

from neotaxa.base.errors import InputError
from neotaxa.base.settings import parse_pairs, read_yaml
from neotaxa.cli import options
from neotaxa.cli.printing import say, say_aside
from neotaxa.cli.run import scenario_and_options, unused_folder
from neotaxa.stream.options import Options


def compare_command(
    scenario: options.Scenario,
    strategies: Annotated[
        str,
        Option(
            metavar="A,B,...",
            help="Names, module:Class or file.py:Class. Differences are from the first.",
        ),
    ] = "scout",
    discoverers: Annotated[
        str, Option(metavar="A,B,...", help="Each is tried with every strategy that asks one.")
    ] = "",
    classifiers: Annotated[
        str,
        Option(metavar="A,B,...", help="Each is tried with every strategy, in place of its own."),
    ] = "",
    data: options.Data = None,
    seeds: Annotated[
        str, Option(metavar="0,1,...", help="Each seeds one set of stages.")
    ] = "0,1,2",
    pairs: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=A,B,...",
            help="Values to try for lr, happy.lr or discoverer.cut; may be repeated.",
        ),
    ] = None,
    settings: Annotated[
        Path | None, Option(help="A YAML file of such keys, each with a value or a list.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            help="The sweep's folder; its finished runs are kept. Default: a new one under runs/."
        ),
    ] = None,
    resume: Annotated[bool, Option("--resume", hidden=True)] = False,
    ray: options.Ray = None,
    gpus_per_task: options.GpusPerTask = None,
    threads: Annotated[
        int | None, Option(min=1, help="CPU threads for each run. Ray runs as many at once as fit.")
    ] = None,
    scenario_keys: options.ScenarioKeys = None,
    class_order: options.ClassOrder = "seeded",
    domains: options.Domains = None,
    eval: options.Eval = "test",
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
    """Run several methods, settings and seeds on the same stages, and write a report."""
    arguments, names, numbers = dict(locals()), _listed(strategies), _listed(seeds)
    grid = (read_yaml(settings) if settings else {}) | parse_pairs(pairs or [], as_lists=True)
    if not all(each.isdecimal() for each in numbers):
        raise InputError(f"--seeds takes whole numbers with commas between, not {seeds!r}")

    import torch

    from neotaxa.experiment.comparison import tables_of
    from neotaxa.experiment.sweep import compare
    from neotaxa.experiment.variants import variants
    from neotaxa.integrations import tensorboard as board
    from neotaxa.report.terminal import shown

    torch.set_num_threads(threads or torch.get_num_threads())
    parts = {"discoverers": _listed(discoverers), "classifiers": _listed(classifiers)}
    variants(names, grid, **parts)  # Embedding can take long, so a wrong name is refused first.
    if tensorboard:
        board.TensorBoard(tensorboard)
    loaded, chosen = scenario_and_options(arguments)
    out = out or unused_folder(f"{loaded.name}-sweep")
    chosen |= parts | {"settings": grid, "ray": ray, "gpus_per_task": gpus_per_task}
    result = compare(loaded, names, map(int, numbers), out, progress=say_aside, **chosen)
    if tensorboard:
        board.log_sweep(out, tensorboard)

    console = Console()
    console.width = console.width if console.is_terminal else 140
    console.print(*map(shown, tables_of(result)))
    say()
    say(f"Saved in {out}, with report.html")
    if result.failures:
        raise Exit(1)


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
