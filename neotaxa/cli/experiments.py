"""The commands for research: `run`, `compare`, `report`, `embed` and `list`."""

import inspect
import json
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from typer import Argument, Exit, Option

from neotaxa.base.errors import InputError, unknown
from neotaxa.base.events import Event
from neotaxa.base.progress import displayed
from neotaxa.base.settings import as_json, descriptions, parse_pairs, read_yaml
from neotaxa.cli.options import Flags, Force, Pairs, Parts, Values
from neotaxa.cli.terminal import say, say_aside
from neotaxa.data.options import EmbedOptions
from neotaxa.experiment.options import RunOptions
from neotaxa.scenarios.presets import presets

if TYPE_CHECKING:
    from neotaxa.plugins.registry import Registry
    from neotaxa.scenarios.scenario import Scenario

_TITLES = {"strategy": "Strategies", "discoverer": "Discoverers", "classifier": "Classifiers"}
ScenarioName = Annotated[str, Argument(metavar="SCENARIO", help="A preset's name or a YAML file.")]
Data = Annotated[
    Path | None, Option(help="The dataset: an .npz file, or any input of `neotaxa embed`.")
]
ScenarioKeys = Annotated[
    list[str] | None,
    Option(
        "--scenario-key",
        metavar="KEY=VALUE",
        help="Replaces a key of the scenario, as in labelled_rows=5; may be repeated.",
    ),
]
Domains = Annotated[
    str | None, Option(metavar="A,B,...", help="The domain of stage 0 and of each later one.")
]
Logs = Annotated[
    Path | None, Option(metavar="DIR", help="Also log scores and losses there for TensorBoard.")
]
Running = Annotated[Values, Flags(RunOptions)]
Embedding = Annotated[Values, Flags(EmbedOptions)]


def run_command(
    *,
    scenario: ScenarioName,
    data: Data = None,
    parts: Parts,
    pairs: Pairs = None,
    settings: Annotated[
        Path | None, Option(help="A YAML file of such settings; --set overrides it.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the class order, the draws and the strategy.")] = 0,
    out: Annotated[
        Path | None, Option(help="The run folder. Default: a new one under runs/.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    scenario_keys: ScenarioKeys = None,
    domains: Domains = None,
    running: Running,
    tensorboard: Logs = None,
    embedding: Annotated[Values, Flags(EmbedOptions, but=("ray", "gpus_per_task"))],
) -> None:
    """Run a strategy through a scenario, and show what it found and what it forgot."""
    values = (read_yaml(settings) if settings else {}) | parse_pairs(pairs or [])
    with displayed():
        from neotaxa.experiment.evaluator import StageEvaluated
        from neotaxa.experiment.run import run
        from neotaxa.integrations.tensorboard import TensorBoard
        from neotaxa.report.terminal import run_table
        from neotaxa.stream.components import Components
        from neotaxa.stream.strategy import DEFAULT_STRATEGY

        def tell(event: Event) -> None:
            if isinstance(event, StageEvaluated):
                say_aside(f"Stage {event.stage} of {event.stages - 1}: All {event.scores.all:.1f}")

        # Embedding can take long, so whatever can be refused without the data is refused first.
        strategy = parts.pop("strategy", DEFAULT_STRATEGY)
        Components.build(strategy, **parts, settings=values)
        listeners: list[Any] = [tell, TensorBoard(tensorboard)] if tensorboard else [tell]
        RunOptions.of(running)
        loaded = _loaded(scenario, data, scenario_keys, domains, embedding)
        if out is None and not resume:
            out = _unused_folder(f"{loaded.name}-{strategy.rpartition(':')[2]}-seed{seed}")
        chosen: Values = (
            parts | running | {"settings": values, "device": embedding.get("device", "auto")}
        )
        outcome = run(loaded, strategy, seed, out, listeners, resume=resume, **chosen)
    Console().print(run_table(outcome.summary))
    say(f"{'Saved in':<12} {out}, with report.html")


def compare_command(
    *,
    scenario: ScenarioName,
    strategies: Annotated[
        str,
        Option(
            metavar="A,B,...",
            help="Names, module:Class or file.py:Class, each after LABEL= if you like. "
            "Differences are from the first.",
        ),
    ] = "scout",
    discoverers: Annotated[
        str, Option(metavar="A,B,...", help="Each is tried with every strategy that asks one.")
    ] = "",
    classifiers: Annotated[
        str,
        Option(metavar="A,B,...", help="Each is tried with every strategy, in place of its own."),
    ] = "",
    data: Data = None,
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
    threads: Annotated[
        int | None, Option(min=1, help="CPU threads for each run. Ray runs as many at once as fit.")
    ] = None,
    scenario_keys: ScenarioKeys = None,
    domains: Domains = None,
    train_blocks: Annotated[
        str,
        Option(metavar="N,...", help="Train the encoder's last N blocks. 0,1 compares the two."),
    ] = "0",
    running: Annotated[Values, Flags(RunOptions, but=["train_blocks"])],
    tensorboard: Logs = None,
    embedding: Embedding,
) -> None:
    """Run several methods, settings and seeds on the same stages, and write a report."""
    labelled = (re.fullmatch(r"(?:([^=]+)=)?(.*)", each, re.DOTALL) for each in _listed(strategies))
    names: Any = [(e[1].strip(), e[2].strip()) if e[1] else e[2] for e in labelled if e]
    numbers, blocks = _numbers(seeds, "--seeds"), _numbers(train_blocks, "--train-blocks")
    grid = (read_yaml(settings) if settings else {}) | parse_pairs(pairs or [], as_lists=True)
    with displayed():
        import torch

        from neotaxa.experiment.comparison import tables_of
        from neotaxa.experiment.sweep import compare
        from neotaxa.experiment.variants import variants
        from neotaxa.integrations import tensorboard as board
        from neotaxa.report.terminal import shown

        torch.set_num_threads(threads or torch.get_num_threads())
        parts: Values = {"discoverers": _listed(discoverers), "classifiers": _listed(classifiers)}
        variants(names, grid, **parts)  # Embedding can take long, so a wrong name is refused first.
        if tensorboard:
            board.TensorBoard(tensorboard)
        RunOptions.of(running)
        loaded = _loaded(scenario, data, scenario_keys, domains, embedding)
        out = out or _unused_folder(f"{loaded.name}-sweep")
        where = {key: embedding[key] for key in {"device", "ray", "gpus_per_task"} & {*embedding}}
        chosen: Values = parts | running | where | {"settings": grid, "train_blocks": blocks}
        result = compare(loaded, names, numbers, out, progress=say_aside, **chosen)
        if tensorboard:
            board.log_sweep(out, tensorboard)

    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(*map(shown, tables_of(result)))
    say()
    say(f"Saved in {out}, with report.html")
    if result.failures:
        raise Exit(1)


def report_command(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run, a sweep or a live model.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: DIR.")] = None,
    force: Force = False,
) -> None:
    """Write report.html, with its figures as SVG and its tables as CSV, Markdown and LaTeX."""
    with displayed():
        from neotaxa.live.views.report import model_page
        from neotaxa.report.run_page import run_page
        from neotaxa.report.sweep_page import sweep_page
        from neotaxa.storage.runs import CONFIG, SWEEP, SavedRun
        from neotaxa.storage.snapshots import has_snapshot

        if out and out.is_file():
            raise InputError(f"{out} is a file; --out names a folder")
        if (folder / SWEEP).is_file():
            page = sweep_page(folder, out or folder)
        elif (folder / CONFIG).is_file():
            page = run_page(SavedRun(folder))
        elif has_snapshot(folder):
            page = model_page(folder)
        else:
            raise InputError(f"{folder} is not the folder of a run, a sweep or a model")
        written = page.write_whole(out or folder, force)
    say(f"Saved {written}")


def embed_command(
    *,
    source: Annotated[
        Path,
        Argument(
            metavar="INPUT",
            help="A folder of images, a table of texts or image paths (CSV, TSV, Excel, JSONL or "
            "Parquet), a .txt file with a text on each line, or a folder "
            "with train.csv and test.csv.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE.npz", help="The dataset file to write.")],
    force: Force = False,
    embedding: Embedding,
) -> None:
    """Turn images or texts into a dataset file of embeddings."""

    from neotaxa.data.embed import embed
    from neotaxa.data.embeddings import dataset_output

    dataset_output(out, force, [*filter(None, [source, embedding.get("class_names")])])
    with displayed():
        found = embed(source, **embedding)
    found.save(out, force=force)
    rows, width = found.features.shape
    facts = [f"{rows} rows of width {width} by {found.encoder}"]
    facts += [] if found.views is None else [f"{found.views.shape[1]} views each"]
    facts += [f"{len(found.class_names)} classes" if found.class_names else "no labels"]
    facts += [f"{len(set(found.domain))} domains"] if found.domain else []
    facts += [f"{found.split.count('test')} test rows"] if found.split else []
    facts += [f"{len(found.skipped)} skipped"] * bool(found.skipped)
    say(f"Saved {out}: {', '.join(facts)}")


def list_command(
    name: Annotated[
        str | None, Argument(help="A component, to see its settings, or a preset, to see its file.")
    ] = None,
) -> None:
    """List the strategies, discoverers, classifiers and scenario presets."""
    if name in presets():
        print(presets()[name].read_text(encoding="utf-8"), end="")
        return

    from neotaxa.plugins.registry import load_class
    from neotaxa.stream.components import REGISTRIES

    if name is None:
        for role, registry in REGISTRIES.items():
            _show(_TITLES[role], ((each, _about(registry, each)) for each in registry.installed()))
        _show("Scenarios", ((n, read_yaml(path)["description"]) for n, path in presets().items()))
        return
    if ":" in name:
        kind = load_class(name, "component")
        bases = kind.__mro__ if isinstance(kind, type) else ()
        owners = [each for each in REGISTRIES.values() if each.base in bases]
    else:
        owners = [each for each in REGISTRIES.values() if name in each.installed()]
    if not owners:
        installed = [each for registry in REGISTRIES.values() for each in registry.installed()]
        raise unknown("component or scenario", name, [*installed, *presets()])
    for registry in owners:
        settings = registry.build(name).settings
        helps = descriptions(type(settings))
        rows = ((f"{k}={json.dumps(v)}", helps[k]) for k, v in as_json(settings).items())
        _show(f"{name}: {_about(registry, name)}", rows if helps else [("It has no settings.", "")])


def _loaded(
    name: str, data: Path | None, pairs: list[str] | None, domains: str | None, embedding: Values
) -> "Scenario":
    from neotaxa.scenarios.scenario import Scenario

    keys = parse_pairs(pairs or [], flag="--scenario-key")
    if taken := sorted(keys.keys() & {"cls", "data", "extends", "source"}):
        raise InputError(
            f"--scenario-key cannot set {taken[0]!r}; name the scenario and its --data"
        )
    keys |= embedding | ({"domains": domains.split(",")} if domains else {})
    return Scenario.load(name, data, **keys)


def _unused_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]+", "_", name)
    candidates = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def _numbers(text: str, flag: str) -> list[int]:
    if not all(each.isdecimal() for each in _listed(text)):
        raise InputError(f"{flag} takes whole numbers with commas between, not {text!r}")
    return [*map(int, _listed(text))]


def _about(registry: "Registry[Any]", name: str) -> str:
    try:
        return inspect.cleandoc(registry.find(name).__doc__ or "").partition("\n")[0]
    except (ImportError, AttributeError, InputError) as error:
        return f"Cannot be loaded: {error}"


def _show(title: str, rows: Iterable[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column()
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False).print(title, Padding(table, (0, 0, 1, 2), expand=False))
