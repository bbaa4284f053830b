"""A live model's costs: over 200 stages, at 1,000,000 rows, for one text. For docs/live.md."""

import os
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import FIXED_DISCOVERER, Harness, costs

import neotaxa

WIDTH, LABELLED, ROWS, WINDOW = 384, 20, 500, 25
RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.standard_normal((200, WIDTH), np.float32)


def rows_of(classes: np.ndarray) -> np.ndarray:
    return CENTRES[classes] + RANDOM.standard_normal((len(classes), WIDTH), np.float32)


def write_labelled(folder: Path) -> Path:
    labels = np.arange(LABELLED).repeat(100)
    ids = [f"0-{row}" for row in range(len(labels))]
    np.savez(folder / "labelled.npz", features=rows_of(labels), labels=labels, id=ids)
    return folder / "labelled.npz"


def size(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def many_stages(folder: Path, device: str) -> list[list[str]]:
    keys = {"discoverer": FIXED_DISCOVERER, "device": device, "id_column": "id"}
    model = neotaxa.Model.create(folder / "model", write_labelled(folder), **keys)
    seconds, table, classes = [], [], LABELLED
    for stage in range(1, 201):
        truth = RANDOM.integers(classes, size=ROWS)
        if stage > 100:
            truth[:50], classes = classes, classes + 1
        ids = [f"{stage}-{row}" for row in range(ROWS)]
        np.savez(folder / "week.npz", features=rows_of(truth), id=ids)
        started = time.perf_counter()
        model.ingest(folder / "week.npz")
        seconds.append(time.perf_counter() - started)
        if stage in (3 * WINDOW, 100, 150, 200):
            now, first = np.median(seconds[-WINDOW:]), np.median(seconds[2 * WINDOW : 3 * WINDOW])
            snapshot = max(model.folder.glob("snapshot-*"))
            journal = [snapshot / "journal.json"]
            engine = size([*snapshot.iterdir()]) - size(journal)
            record = size([*journal, model.folder / "record.sqlite", *model.folder.glob("blobs/*")])
            table.append(
                [
                    f"{stage - WINDOW + 1} to {stage}",
                    f"{len(model.classes())} of {classes}",
                    f"{now:.2f} ({now / first:.2f})",
                    f"{engine / 1e6:.2f}",
                    f"{record / (stage * ROWS + 100 * LABELLED):.0f}",
                ]
            )
    return table


def median_time(work: Callable[[], object], repeats: int) -> float:
    return float(np.median(timeit.repeat(work, number=1, repeat=repeats)))


def in_processes(folder: Path, device: str) -> dict[str, tuple[float, float]]:
    """Seconds and peak MB."""
    model, program = folder / "model", ("-m", "neotaxa")
    costs(*program, "init", model, folder.parent / "labelled.npz", "--discoverer", FIXED_DISCOVERER)
    return {
        "`ingest`": costs(*program, "ingest", model, f"{folder}.npz", "--device", device),
        "`export`": costs(*program, "export", model, "--out", folder / "out.csv"),
    }


def in_python(folder: Path, device: str) -> dict[str, tuple[float, float]]:
    """Without the start of a process, which would hide them."""
    model = neotaxa.Model.open(folder / "model", device=device)
    doubtful = (model.rows(n, order="doubtful", limit=30) for n in range(1, 13))
    edits = iter([rows.assign(class_name="0") for rows in doubtful])
    times = {
        "`show`": median_time(lambda: neotaxa.Model.open(model.folder).show(0), 21),
        "`label`, 30 edited rows": median_time(lambda: model.label(next(edits)), 11),
        "`suggest`": median_time(model.suggest, 1),
        "`forget`, one row": median_time(lambda: model.forget(next(edits).head(1)), 1),
    }
    return {name: (seconds, 0) for name, seconds in times.items()}


def a_million_rows(folder: Path, device: str) -> list[list[str]]:
    write_stream(folder)
    peer = costs(
        "-c", f"import torch, numpy; numpy.load('{folder}/large.npz')['features'].astype('f')"
    )
    small, large = (in_processes(folder / name, device) for name in ("small", "large"))
    small |= in_python(folder / "small", device)
    large |= in_python(folder / "large", device)
    table = [
        [
            name,
            *(f"{each[name][0]:.3g}" for each in (small, large)),
            f"{large[name][0] / small[name][0]:.1f}",
            " to ".join(f"{each[name][1]:,.0f}" for each in (small, large) if each[name][1]),
        ]
        for name in small
    ]
    return [*table, ["`numpy.load` of the input", "", f"{peer[0]:.3g}", "", f"{peer[1]:,.0f}"]]


def one_text(folder: Path, device: str) -> list[list[str]]:
    from sentence_transformers import SentenceTransformer

    table = pd.read_csv(harness.options.data / "banking77/train.csv").groupby("category").head(10)
    model = neotaxa.Model.create(folder, table, device=device)
    peer = SentenceTransformer("all-MiniLM-L6-v2", device=None if device == "auto" else device)
    times = [
        [median_time(lambda: work([f"{text} {n}"]), 1) for work in (model.predict, peer.encode)]  # noqa: B023
        for n, text in enumerate(table.text[::2])
    ]
    ours, theirs = 1000 * np.median(times, 0)
    return [[f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]]


def write_stream(folder: Path) -> None:
    """Two classes are new in every 50,000 rows."""
    parts = [RANDOM.integers(LABELLED + 2 * stage, size=50_000) for stage in range(1, 21)]
    write_labelled(folder)
    features = np.concatenate([rows_of(part).astype(np.float16) for part in parts])
    np.savez(f"{folder}/large.npz", features=features)
    np.savez(f"{folder}/small.npz", features=features[:10_000])


if __name__ == "__main__":
    harness = Harness(__doc__)
    os.environ["OMP_NUM_THREADS"] = str(harness.options.threads)
    for name, measure, header in [
        (
            "stages",
            many_stages,
            ["Stages", "classes", "seconds", "engine MB", "record bytes a row"],
        ),
        (
            "million",
            a_million_rows,
            ["Command", "Seconds at 10,000", "at 1,000,000", "Ratio", "Peak MB"],
        ),
        ("one-text", one_text, ["`predict`, ms", "Bare encoder, ms", "Ratio"]),
    ]:
        if harness.options.only in name:
            with TemporaryDirectory() as folder:
                rows = measure(Path(folder), harness.options.device)
            harness.publish("python.md" if measure is one_text else "live.md", name, header, rows)
