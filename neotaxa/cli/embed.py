"""`neotaxa embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from neotaxa.cli import options
from neotaxa.cli.printing import say


def embed_command(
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
    ray: options.Ray = None,
    gpus_per_task: options.GpusPerTask = None,
) -> None:
    """Turn images or texts into a dataset file of embeddings."""
    chosen = options.for_embedding(locals())

    from neotaxa.data.embed import embed
    from neotaxa.data.embeddings import check_output, is_embedded
    from neotaxa.storage.outputs import refuse_overwriting

    refuse_overwriting(out, [source, class_names], is_embedded)
    check_output(out)
    found = embed(source, **chosen)
    found.save(out)
    rows, width = found.features.shape
    facts = [f"{rows} rows of width {width} by {found.encoder}"]
    facts += [f"{views} views each"] * bool(views)
    facts += [f"{len(found.class_names)} classes" if found.class_names else "no labels"]
    facts += [f"{len(set(found.domain))} domains"] if found.domain else []
    facts += [f"{found.split.count('test')} test rows"] if found.split else []
    facts += [f"{len(found.skipped)} skipped"] * bool(found.skipped)
    say(f"Saved {out}: {', '.join(facts)}")
