"""A live model's costs over 200 stages, and its memory on 1,000,000 rows. For docs/live.md."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import FIXED_DISCOVERER, Harness

from neotaxa.data.options import EmbedOptions
from neotaxa.live.ingesting import ingest
from neotaxa.live.model import CommandOptions
from neotaxa.live.starting import init

WIDTH, LABELLED, ROWS, WINDOW = 384, 20, 500, 25
RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.standard_normal((200, WIDTH), np.float32)


def rows_of(classes: np.ndarray) -> np.ndarray:
    return CENTRES[classes] + RANDOM.standard_normal((len(classes), WIDTH), np.float32)


def start(folder: Path, given: CommandOptions) -> Path:
    labels = np.arange(LABELLED).repeat(100)
    ids = [f"0-{row}" for row in range(len(labels))]
    np.savez(folder / "labelled.npz", features=rows_of(labels), labels=labels, id=ids)
    init(
        folder / "model",
        folder / "labelled.npz",
        given,
        engine_options={"discoverer": FIXED_DISCOVERER},
    )
    return folder / "model"


def size(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def many_stages(folder: Path, device: str) -> list[list[str]]:
    given = CommandOptions(EmbedOptions(device=device), id_column="id")
    model, seconds, table, classes = start(folder, given), [], [], LABELLED
    for stage in range(1, 201):
        truth = RANDOM.integers(classes, size=ROWS)
        if stage > 100:
            truth[:50], classes = classes, classes + 1
        ids = [f"{stage}-{row}" for row in range(ROWS)]
        np.savez(folder / "week.npz", features=rows_of(truth), id=ids)
        started = time.perf_counter()
        outcome = ingest(model, folder / "week.npz", given)
        seconds.append(time.perf_counter() - started)
        if stage in (3 * WINDOW, 100, 150, 200):
            now, first = np.median(seconds[-WINDOW:]), np.median(seconds[2 * WINDOW : 3 * WINDOW])
            snapshot = max(model.glob("snapshot-*"))
            journal = [snapshot / "journal.json"]
            engine = size([*snapshot.iterdir()]) - size(journal)
            record = size([*journal, *(model / "blobs").iterdir()])
            table.append(
                [
                    f"{stage - WINDOW + 1} to {stage}",
                    f"{len(outcome.catalogue.classes)} of {classes}",
                    f"{now:.2f} ({now / first:.2f})",
                    f"{engine / 1e6:.2f}",
                    f"{record / (stage * ROWS + 100 * LABELLED):.0f}",
                ]
            )
    return table


def costs(*arguments: object) -> tuple[float, float]:
    """The seconds and peak MB of a Python process."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def a_million_rows(folder: Path, device: str) -> list[list[str]]:
    model, stream = (
        start(folder, CommandOptions(EmbedOptions(device=device))),
        folder / "stream.npz",
    )
    costs(__file__, "--make", stream)
    ours = costs(
        "-m", "neotaxa", "ingest", model, stream, "--out", folder / "out.csv", "--device", device
    )
    peer = costs("-c", f"import torch, numpy; numpy.load({str(stream)!r})['features'].astype('f')")
    return [
        [name, f"{seconds:.0f}", f"{peak:,.0f} ({peak / peer[1]:.2f})"]
        for name, (seconds, peak) in {"`ingest --out`": ours, "`numpy.load`": peer}.items()
    ]


def write_stream(path: str) -> None:
    """Two classes are new in every 50,000 rows."""
    parts = [RANDOM.integers(LABELLED + 2 * stage, size=50_000) for stage in range(1, 21)]
    np.savez(path, features=np.concatenate([rows_of(part).astype(np.float16) for part in parts]))


if __name__ == "__main__":
    # A process starts with its parent's peak memory, so another one makes the large file.
    if sys.argv[1:2] == ["--make"]:
        sys.exit(write_stream(sys.argv[2]))
    harness = Harness(__doc__)
    os.environ["OMP_NUM_THREADS"] = str(harness.options.threads)
    for name, measure, header in [
        (
            "stages",
            many_stages,
            ["Stages", "classes", "seconds", "engine MB", "record bytes a row"],
        ),
        ("million", a_million_rows, ["Process", "seconds", "peak MB"]),
    ]:
        if harness.options.only in name:
            with TemporaryDirectory() as folder:
                rows = measure(Path(folder), harness.options.device)
            harness.publish("live.md", name, header, rows)
