"""`neotaxa serve` under eight clients, and its pages on a large model. For docs/serve.md.

The data folder needs banking77/.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
from harness import Harness

from neotaxa import Model

CLIENTS, TEXTS = 8, 800
CLASSES, ROWS, WIDTH = 2000, 1_000_000, 64
Ask = Callable[..., tuple[int, bytes]]


@contextmanager
def served(folder: Path) -> Iterator[Callable[[], Ask]]:
    """Yields a function that connects a client."""
    flags = "--port", "0", "--token", "t", "--device", harness.options.device, "--no-cache"
    command = [sys.executable, "-m", "neotaxa", "serve", folder, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        address = urlsplit(server.stdout.readline()).netloc

        def connect() -> Ask:
            connection = HTTPConnection(address)

            def ask(path: str, body: bytes | None = None) -> tuple[int, bytes]:
                headers = {"authorization": "Bearer t", "content-type": "application/json"}
                connection.request("GET" if body is None else "POST", path, body, headers)
                return (answer := connection.getresponse()).status, answer.read()

            return ask

        try:
            yield connect
        finally:
            server.terminate()


def rate(folder: Path) -> list[list[str]]:
    table = pd.read_csv(harness.options.data / "banking77/train.csv").sample(frac=1, random_state=0)
    model = Model.create(folder, table.groupby("category").head(10), device=harness.options.device)
    texts, started = [*table.text[:TEXTS]], time.perf_counter()
    for text in texts:
        model.predict([text])
    bare = TEXTS / (time.perf_counter() - started)

    def under_load(connect: Callable[[], Ask], goes_on: Callable[[int], bool]) -> list[str]:
        numbers = count()

        def client(_: int) -> list[int]:
            ask, statuses = connect(), []
            while goes_on(n := next(numbers)):
                body = json.dumps({"texts": [texts[n % TEXTS]]}).encode()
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

    with served(folder) as connect, ThreadPoolExecutor(1) as aside:
        under_load(connect, lambda n: n < CLIENTS)
        idle = under_load(connect, lambda n: n < TEXTS)
        week = json.dumps({"texts": [*table.text[-3000:]]}).encode()
        ingest = aside.submit(connect(), "/api/ingest", week)
        busy = under_load(connect, lambda n: not ingest.done())
        assert ingest.result()[0] == 200
    return [
        ["A loop over `Model.predict`", f"{bare:.0f}", "", ""],
        [f"{CLIENTS} clients", *idle],
        ["The same, during an ingest of 3,000 texts", *busy],
    ]


def large(folder: Path) -> list[list[str]]:
    random = np.random.default_rng(0)
    centres = random.standard_normal((CLASSES, WIDTH), np.float32)

    def rows(classes: np.ndarray) -> np.ndarray:
        return centres[classes] + 0.5 * random.standard_normal((len(classes), WIDTH), np.float32)

    labels, stream = np.arange(CLASSES).repeat(10), random.zipf(1.3, ROWS) % CLASSES
    model = Model.create(folder / "m", rows(labels), labels=labels, strategy="frozen", keep=2)
    items = [f"ticket number {n} is about topic {each}" for n, each in enumerate(stream)]
    days = np.datetime64("2024-01-01") + np.arange(ROWS) * 365 // ROWS
    np.savez(folder / "year.npz", features=rows(stream), items=items, date=days)
    model.ingest(folder / "year.npz", stage_by="week")
    paths = ["/", "/suggestions", "/classes", "/classes/1", "/classes/1?order=doubtful"]
    paths += ["/rows", "/rows?search=topic+17", "/rows?search=nowhere"]
    table = []
    with served(model.folder) as connect:
        for path in paths:
            seconds = []
            for _ in range(2):
                started, (status, page) = time.perf_counter(), connect()(path)
                seconds.append(f"{time.perf_counter() - started:.2f}")
                assert status == 200, page
            table.append([f"`{path}`", *seconds, f"{len(page) / 1000:.0f}"])
    return table


if __name__ == "__main__":
    harness = Harness(__doc__)
    os.environ["OMP_NUM_THREADS"] = str(harness.options.threads)
    for measure, header in {
        rate: ["One text at a time", "Per second", "Of the loop's", "Failed"],
        large: ["Page", "Seconds, first", "again", "KB"],
    }.items():
        if harness.options.only in measure.__name__:
            with TemporaryDirectory() as temporary:
                harness.publish("serve.md", measure.__name__, header, measure(Path(temporary)))
