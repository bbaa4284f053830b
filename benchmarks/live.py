"""A live model's costs: over 200 stages, at 1,000,000 rows, for one text, and when served."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from benchmarks import costs
from benchmarks.bench import BANKING77_TEXTS, FIXED_DISCOVERER, MINILM, Bench, note
from benchmarks.costs import check_target, timed
from benchmarks.tables import ROOT, LeftOut, Row, Rows, table
from neotaxa import Model

WIDTH, CLIENTS = 384, 8
TIMED_STAGES = {"51 to 75": 3, "76 to 100": 4, "126 to 150": 6, "176 to 200": 8}
"""The stages are timed in eight windows. Each row's label, and its window."""
Ask = Callable[..., tuple[int, bytes]]


class Stream:
    """Synthetic classes, of which the first 20 are labelled in `labelled.npz`."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.random, self.labelled = np.random.default_rng(0), min(20, bench.most.classes)
        self.centres = self.random.standard_normal((200, WIDTH), np.float32)
        self.labels = np.arange(self.labelled).repeat(min(100, bench.most.class_rows))
        self.file = folder / "labelled.npz"

    def rows(self, classes: np.ndarray) -> np.ndarray:
        noise = self.random.standard_normal((len(classes), WIDTH), np.float32)
        return self.centres[classes] + noise

    def write_labelled(self) -> Path:
        ids = [f"0-{row}" for row in range(len(self.labels))]
        np.savez(self.file, features=self.rows(self.labels), labels=self.labels, id=ids)
        return self.file


@contextmanager
def _temporary() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder)


def _size(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def _median_time(work: Callable[[], object], repeats: int) -> float:
    return float(np.median([timed(work)[0] for _ in range(repeats)]))


@table("many-stages", ["Stages", "classes", "seconds", "engine MB", "record bytes a row"])
def many_stages(bench: Bench) -> Rows:
    """Time and size on disk over 200 ingests. Each of the last 100 brings a class."""
    window, rows = min(25, bench.most.repeats), min(500, bench.most.rows)
    labels = {n * window: label for label, n in TIMED_STAGES.items()}
    with _temporary() as folder:
        stream, week = Stream(bench, folder), folder / "week.npz"
        keys = {"discoverer": FIXED_DISCOVERER, "device": bench.device, "id_column": "id"}
        model = Model.create(folder / "model", stream.write_labelled(), **keys)
        seconds, classes = [], stream.labelled
        for stage in range(1, 8 * window + 1):
            truth = stream.random.integers(classes, size=rows)
            if stage > 4 * window:
                truth[:50], classes = classes, classes + 1
            np.savez(week, features=stream.rows(truth), id=[f"{stage}-{n}" for n in range(rows)])
            seconds.append(timed(lambda: model.ingest(week))[0])
            if stage not in labels:
                continue
            now, first = np.median(seconds[-window:]), np.median(seconds[2 * window : 3 * window])
            snapshot = max(model.folder.glob("snapshot-*"))
            journal = [snapshot / "journal.json"]
            engine = _size([*snapshot.iterdir()]) - _size(journal)
            record = _size(
                [*journal, model.folder / "record.sqlite", *model.folder.glob("blobs/*")]
            )
            yield [
                labels[stage],
                f"{len(model.classes())} of {classes}",
                f"{now:.2f} ({now / first:.2f})",
                f"{engine / 1e6:.2f}",
                f"{record / (stage * rows + len(stream.labels)):.0f}",
            ]


@table("million-rows", ["Command", "Seconds at 10,000", "at 1,000,000", "Ratio", "Peak MB"])
def million_rows(bench: Bench) -> Rows:
    """Each command on a model of 10,000 rows and on one of 1,000,000."""
    with _temporary() as folder:
        _write_million(bench, folder)
        load = "import torch, numpy; numpy.load('large.npz')['features'].astype('f')"
        note(f"numpy.load of the input: {costs.python_cost('-c', load, folder=folder)}")
        small, large = (_commands(bench, folder / name) for name in ("small", "large"))
    for name in small:
        ratio = large[name].seconds / small[name].seconds
        note(f"{name}: {small[name]} to {large[name]}")
        if name in ("show", "label"):
            check_target(name, ratio, 3)
        yield [
            f"`{name}`",
            *(f"{each[name].seconds:.3g}" for each in (small, large)),
            f"{ratio:.{int(ratio < 10)}f}",
            f"{small[name].peak_mb:,.0f} to {large[name].peak_mb:,.0f}" if name == "ingest" else "",
        ]


def _write_million(bench: Bench, folder: Path) -> None:
    """Two classes are new in every 50,000 rows."""
    stream, rows = Stream(bench, folder), min(50_000, bench.most.rows)
    stages = range(1, min(20, bench.most.stages) + 1)
    parts = [stream.random.integers(stream.labelled + 2 * stage, size=rows) for stage in stages]
    stream.write_labelled()
    features = np.concatenate([stream.rows(part).astype(np.float16) for part in parts])
    np.savez(folder / "large.npz", features=features)
    np.savez(folder / "small.npz", features=features[: min(10_000, bench.most.rows)])


def _commands(bench: Bench, folder: Path) -> dict[str, costs.Cost]:
    path, command = folder / "model", partial(costs.python_cost, "-m", "neotaxa")
    command("init", path, folder.parent / "labelled.npz", "--discoverer", FIXED_DISCOVERER)
    found = {
        "ingest": command("ingest", path, f"{folder}.npz", "--device", bench.device),
        "export": command("export", path, "--out", folder / "out.csv"),
    }
    # The others are timed without the start of a process, which would hide them.
    model, labels = Model.open(path, device=bench.device), min(11, bench.most.repeats)
    doubtful = (model.rows(n, order="doubtful", limit=30) for n in range(1, labels + 2))
    edits = iter([rows.assign(class_name="0") for rows in doubtful])
    times = {
        "show": _median_time(lambda: Model.open(path).show(0), min(21, bench.most.repeats)),
        "label": _median_time(lambda: model.label(next(edits)), labels),
        "suggest": _median_time(model.suggest, 1),
        "forget": _median_time(lambda: model.forget(next(edits).head(1)), 1),
    }
    return found | {name: costs.Cost(seconds, 0) for name, seconds in times.items()}


@table("export", ["1,000,000 rows with ids, dates and texts", "Seconds", "Ratio"])
def export(bench: Bench) -> Rows:
    """`export` as a whole process, beside that of an earlier release, which made the model."""
    if not bench.before:
        yield LeftOut("The earlier release", "it needs --before CHECKOUT")
        return
    n, random = min(1_000_000, bench.most.rows), np.random.default_rng(0)
    centres, labels = random.standard_normal((20, 32), np.float32), np.arange(20).repeat(25)

    def rows(truth: np.ndarray) -> np.ndarray:
        return centres[truth] + 0.5 * random.standard_normal((len(truth), 32), np.float32)

    with _temporary() as folder:
        old, new = folder / "old", folder / "new"
        ours, theirs = (
            partial(costs.python_cost, "-m", "neotaxa", folder=each)
            for each in (ROOT, bench.before)
        )
        np.savez(folder / "first.npz", features=rows(labels), labels=labels, id=-1 - np.arange(500))
        items = [f"my card {row} has not come, and it is a week since I asked" for row in range(n)]
        days = np.datetime64("2024-01-01") + np.arange(n) * 365 // n
        features = rows(random.integers(20, size=n))
        np.savez(folder / "year.npz", features=features, items=items, id=np.arange(n), date=days)
        keep = "--keep-columns", "id,date,items"
        theirs(
            "init", old, folder / "first.npz", "--strategy", "frozen", "--id-column", "id", *keep
        )
        theirs("ingest", old, folder / "year.npz")
        shutil.copytree(old, new)
        note(f"its first change, which adds the checksums: {ours('rename', new, 0, 'first')}")
        times = [
            [
                run("export", model, "--out", folder / f"{model.name}-{repeat}.csv").seconds
                for run, model in ((theirs, old), (ours, new))
            ]
            for repeat in range(min(3, bench.most.repeats))
        ]
    before, now = np.min(times, 0)
    check_target("export", now / before, 1.3)
    yield ["The earlier release", f"{before:.1f}", "1.00"]
    yield ["This one, which checks each row", f"{now:.1f}", f"{now / before:.2f}"]


def _text_model(bench: Bench, folder: Path, texts: pd.DataFrame) -> Model:
    labelled = texts.groupby("category").head(10)
    return Model.create(folder, labelled, encoder=bench.encoder(MINILM), device=bench.device)


@table("one-text", ["`predict`, ms", "Bare encoder, ms", "Ratio"], [BANKING77_TEXTS], labels=0)
def one_text(bench: Bench) -> Rows:
    """`Model.predict` of one text, beside the encoder alone."""
    from sentence_transformers import SentenceTransformer

    texts = pd.read_csv(bench.data / BANKING77_TEXTS / "train.csv").groupby("category").head(10)
    peer = SentenceTransformer(bench.encoder(MINILM), device=str(bench.torch_device))
    with _temporary() as folder:
        model = _text_model(bench, folder, texts)
        times = [
            [timed(partial(work, [f"{text} {n}"]))[0] for work in (model.predict, peer.encode)]
            for n, text in enumerate(texts.text[::2])
        ]
    ours, theirs = 1000 * np.median(times, 0)
    check_target("one text", ours / theirs, 2)
    yield [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]


@contextmanager
def _served(bench: Bench, folder: Path) -> Iterator[Callable[[], Ask]]:
    """Starts `neotaxa serve` on a free port. Yields a function that connects a client."""
    flags = "--port", "0", "--token", "t", "--device", bench.device, "--no-cache"
    command = [sys.executable, "-m", "neotaxa", "serve", folder, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ExitStack() as end:
        end.callback(server.terminate)
        if not (address := urlsplit(server.stdout.readline()).netloc):
            raise RuntimeError("neotaxa serve did not start")

        def connect() -> Ask:
            connection = end.enter_context(closing(HTTPConnection(address)))

            def ask(path: str, body: bytes | None = None) -> tuple[int, bytes]:
                headers = {"authorization": "Bearer t", "content-type": "application/json"}
                connection.request("GET" if body is None else "POST", path, body, headers)
                return (answer := connection.getresponse()).status, answer.read()

            return ask

        yield connect


@table(
    "serve-rate", ["One text at a time", "Per second", "Of the loop's", "Failed"], [BANKING77_TEXTS]
)
def serve_rate(bench: Bench) -> Rows:
    """`neotaxa serve` under eight clients, idle and during an ingest."""
    rows = pd.read_csv(bench.data / BANKING77_TEXTS / "train.csv").sample(frac=1, random_state=0)
    texts = [*rows.text[: min(800, bench.most.rows)]]
    week = json.dumps({"texts": [*rows.text[-min(3000, bench.most.rows) :]]}).encode()

    def under_load(connect: Callable[[], Ask], goes_on: Callable[[int], bool]) -> Row:
        numbers = count()

        def client(_: int) -> list[int]:
            ask, statuses = connect(), []
            while goes_on(n := next(numbers)):
                body = json.dumps({"texts": [texts[n % len(texts)]]}).encode()
                statuses.append(ask("/api/predict", body)[0])
            return statuses

        started = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            statuses = np.concatenate([*pool.map(client, range(CLIENTS))])
        own = len(statuses) / (time.perf_counter() - started)
        return [
            f"{own:.0f}",
            f"{own / bare:.0%}",
            f"{(statuses != 200).sum()} of {len(statuses):,}",
        ]

    with _temporary() as folder:
        model = _text_model(bench, folder, rows)
        bare = len(texts) / timed(lambda: [model.predict([text]) for text in texts])[0]
        with _served(bench, folder) as connect, ThreadPoolExecutor(1) as aside:
            under_load(connect, lambda n: n < CLIENTS)
            idle = under_load(connect, lambda n: n < len(texts))
            ingest = aside.submit(connect(), "/api/ingest", week)
            busy = under_load(connect, lambda n: not ingest.done())
            assert ingest.result()[0] == 200
    note("The targets are 70% of the loop's rate, and no failure during an ingest.")
    yield ["A loop over `Model.predict`", f"{bare:.0f}", "", ""]
    yield [f"{CLIENTS} clients", *idle]
    yield ["The same, during an ingest of 3,000 texts", *busy]


def page_seconds(bench: Bench, n: int, paths: Sequence[str]) -> dict[str, list[float]]:
    """The first request and a second, on a model with 2,000 classes and so many rows."""
    classes, n = min(2000, bench.most.classes), min(n, bench.most.rows)
    random = np.random.default_rng(0)
    centres = random.standard_normal((classes, 64), np.float32)

    def rows(truth: np.ndarray) -> np.ndarray:
        return centres[truth] + 0.5 * random.standard_normal((len(truth), 64), np.float32)

    labels, stream = np.arange(classes).repeat(10), random.zipf(1.3, n) % classes
    items = [f"ticket number {row} is about topic {each}" for row, each in enumerate(stream)]
    days = np.datetime64("2024-01-01") + np.arange(n) * min(365, 7 * bench.most.stages) // n
    seconds: dict[str, list[float]] = {path: [] for path in paths}
    with _temporary() as folder:
        model = Model.create(folder / "m", rows(labels), labels=labels, strategy="frozen", keep=2)
        np.savez(folder / "year.npz", features=rows(stream), items=items, date=days)
        model.ingest(folder / "year.npz", stage_by="week")
        with _served(bench, model.folder) as connect:
            for path in paths:
                for _ in range(2):
                    took, (status, page) = timed(partial(connect(), path))
                    assert status == 200, page
                    seconds[path].append(took)
                note(f"{path}: {np.round(seconds[path], 2)} seconds, {len(page) / 1000:.0f} KB")
    return seconds


def large_pages(bench: Bench) -> dict[str, list[float]]:
    paths = ["/suggestions", "/", "/classes", "/classes/1", "/classes/1?order=doubtful"]
    paths += ["/rows", "/rows?search=topic+17", "/rows?search=nowhere"]
    return bench.once("large pages", partial(page_seconds, bench, 1_000_000, paths))


@table("serve-pages", ["Page", "First request, seconds", "Again"])
def serve_pages(bench: Bench) -> Rows:
    """The review pages of a model with 2,000 classes and 1,000,000 rows."""
    for path in ("/suggestions", "/", "/classes"):
        yield [f"`{path}`", *(f"{each:.2f}" for each in large_pages(bench)[path])]
