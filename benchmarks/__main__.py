"""Lists the tables of the docs, or measures those that are named."""

import argparse
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks import all_tables
from benchmarks.bench import Bench, note
from benchmarks.tables import ROOT, Row, Table, page_of, write


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the tables to measure; with none, list all")
    add("--data", type=Path, default=Path(), help="the folder of the files that a table needs")
    add("--write", action="store_true", help="also put each table between its markers")
    add("--eval", choices=["test", "validation"], help="by default, that of the docs' table")
    add("--device", default="auto")
    add("--threads", type=int, default=1, help="the docs' figures use 1")
    add("--seeds", type=int, metavar="N", help="at most so many, for a long table")
    add("--runs", type=Path, help="keep run folders here, and reuse them")
    add("--discoverers", default="", metavar="A,B", help="those to run on streams; by default all")
    add("--images", type=Path, help="CIFAR-100 as PNG files, in train/CLASS/ and test/CLASS/")
    add("--eurosat", type=Path, help="EuroSAT's RGB images, in a folder for each class")
    add("--weights", type=Path, help="for the survey: the LOGS of benchmarks.sieve_fit")
    add("--before", type=Path, help="for operations and export: an earlier checkout, as peer")
    add(
        "--encoder",
        action="append",
        default=[],
        metavar="NAME=FOLDER",
        help="a folder in place of the hub's model, as in all-MiniLM-L6-v2=./minilm",
    )
    return parser


def listing(tables: Iterable[Table]) -> str:
    return "\n".join(
        f"{table.name:20}{table.about}\n{'':20}"
        f"in {page_of(table.name).relative_to(ROOT).as_posix()}; "
        f"needs {', '.join(table.needs) or 'nothing'}"
        for table in tables
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser, tables = _parser(), all_tables()
    options = parser.parse_args(arguments)
    if not options.names:
        print(listing(tables.values()))
        return
    if not all("=" in pair for pair in options.encoder):
        parser.error("--encoder takes NAME=FOLDER")
    bench = Bench(
        data=options.data.resolve(),
        device=options.device,
        threads=options.threads,
        most_seeds=options.seeds,
        runs=options.runs,
        discoverers=tuple(filter(None, options.discoverers.split(","))),
        images=options.images and options.images.resolve(),
        eurosat=options.eurosat and options.eurosat.resolve(),
        weights=options.weights,
        before=options.before,
        encoders=dict(pair.split("=", 1) for pair in options.encoder),
    )
    # A table can take an hour, so all are checked before the first starts.
    for name in options.names:
        if name not in tables:
            parser.error(f"there is no table {name!r}; without names, the command lists them")
        if missing := [need for need in tables[name].needs if not bench.has(need)]:
            parser.error(f"{name} needs {', '.join(missing)} (--data is {bench.data})")
        if options.write and (bench.discoverers or options.eval not in (None, tables[name].split)):
            parser.error(f"the docs' {name} has all discoverers and --eval {tables[name].split}")

    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], str(bench.threads))
    torch.set_num_threads(bench.threads)
    for table in (tables[name] for name in options.names):
        with threadpool_limits(bench.threads):
            rows, left_out = table.measure(
                replace(bench, split=options.eval or table.split),
                partial(_keep, table, options.write),
            )
        print(table.markdown(rows), flush=True)
        for each in left_out:
            note(f"{table.name} lacks the row of {each.label}: {each.reason}")


def _keep(table: Table, writes: bool, rows: list[Row]) -> None:
    """Each row as it comes, so that an interrupted table keeps those that it has."""
    note(" | ".join(rows[-1]))
    if writes:
        write(table.name, table.markdown(rows))


if __name__ == "__main__":
    main()
