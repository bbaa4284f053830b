"""What a user waits for, as whole processes beside a peer's; and the choice of text encoder."""

import timeit
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd

from benchmarks import costs
from benchmarks.bench import (
    BANKING77_TEXTS,
    CIFAR100,
    DINOV2,
    E5,
    IMAGES,
    MINILM,
    WEIGHTS,
    Bench,
    survey_file,
)
from benchmarks.live import large_pages, page_seconds
from benchmarks.speed import BESIDE_PEER, beside_peer, neighbours
from benchmarks.survey import play
from benchmarks.tables import LeftOut, Row, Rows, mean, table
from neotaxa import Embeddings, Model
from neotaxa.ops.neighbours import nearest

WITH_TEXTS = ("wiki_events", "news_aggregator", "trec50", "atis", "pricerunner")
PROTOCOLS = ("labelled", "stages", "none")
_TEXTS = "import sys, pandas; texts = pandas.read_csv(sys.argv[2]).text.tolist();"
_SENTENCES = (
    "from sentence_transformers import SentenceTransformer as S; S(sys.argv[1]).encode(texts)"
)
_BERTOPIC = "from bertopic import BERTopic; BERTopic(embedding_model=sys.argv[1]).fit(texts)"
_FORWARD = """
import sys, numpy, pandas, torch, transformers
from PIL import Image
name, table, out = sys.argv[1:]
model = transformers.AutoModel.from_pretrained(name)
process = transformers.AutoImageProcessor.from_pretrained(name)
images = [Image.open(path).convert("RGB") for path in pandas.read_csv(table).image]
parts = (process(images[n : n + 32], return_tensors="pt") for n in range(0, len(images), 32))
with torch.no_grad():
    rows = torch.cat([model(**part).last_hidden_state[:, 0] for part in parts])
numpy.save(out, torch.nn.functional.normalize(rows))
"""


@table("waits", BESIDE_PEER, [BANKING77_TEXTS, CIFAR100, IMAGES], labels=2)
def waits(bench: Bench) -> Rows:
    """`predict`, `ingest`, `embed`, exact neighbours and the Label page, each beside a peer."""
    bench = replace(bench, device="cpu")
    with TemporaryDirectory() as folder:
        yield from _texts(bench, Path(folder))
        yield _images(bench, Path(folder))
    yield neighbours(bench, "Exact 5-NN, 50,000 x 384", lambda rows: nearest(rows, rows, 5), 1.1)
    path = "/suggestions"
    ours, theirs = large_pages(bench)[path][0], page_seconds(bench, 10_000, [path])[path][0]
    work = "The first Label page at a million rows"
    yield beside_peer(work, "the same at 10,000", ours, theirs, 3, "")


def _command(bench: Bench, *arguments: object) -> float:
    return costs.python_cost("-m", "neotaxa", *arguments, "--device", bench.device).seconds


def _texts(bench: Bench, folder: Path) -> Rows:
    model, encoder = folder / "model", bench.encoder(MINILM)
    texts, one = bench.data / BANKING77_TEXTS / "train.csv", folder / "one.csv"
    Model.create(model, encoder=encoder).status()
    bench.embedded(["so that the encoder is on disk"], cache=False)
    with costs.empty_cache():
        ingest = _command(bench, "ingest", model, texts)
    found = f"{len(Model.open(model).classes())} classes, for 77"

    pd.DataFrame({"text": ["where is my card"]}).to_csv(one)
    repeats = range(min(5, bench.most.repeats))
    predict = "predict", model, one, "--out", folder / "out.csv", "--no-cache"
    pairs = [
        (_command(bench, *predict), costs.python_cost("-c", "import torch")[0]) for _ in repeats
    ]
    yield beside_peer("`predict` of one text", "importing torch", *np.min(pairs, 0), 1.5, "")

    work = "`ingest` of BANKING77's 10,003 texts"
    theirs = costs.python_cost("-c", _TEXTS + _SENTENCES, encoder, texts).seconds
    yield beside_peer(work, "sentence-transformers, only embedding", ingest, theirs, 0.45, found)
    if not find_spec("bertopic"):
        yield LeftOut("The same", "its peer needs `pip install bertopic`")
        return
    runs = (costs.python_cost("-c", _TEXTS + _BERTOPIC, encoder, texts) for _ in range(2))
    yield beside_peer("The same", "BERTopic, its second run", ingest, [*runs][1].seconds, 0.4, "")


def _images(bench: Bench, folder: Path) -> Row:
    table, encoder = folder / "images.csv", bench.encoder(DINOV2)
    bench.cifar_images(test=10).to_csv(table)
    with costs.empty_cache():
        ours = _command(bench, "embed", table, "--encoder", encoder, "--out", folder / "ours.npz")
    theirs = costs.python_cost("-c", _FORWARD, encoder, table, folder / "theirs.npy").seconds
    with np.load(folder / "ours.npz") as file:
        cosines = (file["features"] * np.load(folder / "theirs.npy")).sum(1)
    quality = f"mean cosine {cosines.mean():.3f}, least {cosines.min():.3f}"
    work, peer = "`embed` of 1,000 images", "transformers in float32"
    return beside_peer(work, peer, ours, theirs, 0.4, quality)


@table(
    "text-encoders",
    ["Encoder", *(f"`{each}`" for each in PROTOCOLS), "Seconds for 1,000 texts"],
    [*(f"survey/{each}.csv" for each in WITH_TEXTS), WEIGHTS],
)
def text_encoders(bench: Bench) -> Rows:
    """Small text encoders on the survey's five datasets that come with their texts."""
    for encoder in (MINILM, E5):
        with TemporaryDirectory() as folder:
            (Path(folder) / "survey").mkdir()
            own = replace(bench, data=Path(folder))
            for name in WITH_TEXTS:
                rows = pd.read_csv(bench.data / f"survey/{name}.csv", keep_default_na=False)
                _embedded(bench, rows, encoder).save(own.data / survey_file(name))
            accuracies = (
                [play(own, name, each, "sieve", n) for name in WITH_TEXTS for n in bench.seeds()]
                for each in PROTOCOLS
            )
            cells = [mean(run["accuracy"] for run in runs) for runs in accuracies]
        yield [f"`{encoder}`", *cells, f"{_seconds(bench, encoder):.1f}"]


def _seconds(bench: Bench, encoder: str) -> float:
    """Of the processor, and the better of two."""
    rows = pd.read_csv(bench.data / "survey/wiki_events.csv", nrows=1000)
    times = timeit.repeat(
        lambda: _embedded(bench, rows, encoder), timer=process_time, repeat=2, number=1
    )
    return min(times)


def _embedded(bench: Bench, rows: pd.DataFrame, encoder: str) -> Embeddings:
    """Every so many of its rows, up to 6,000."""
    return bench.embedded(rows[["text", "label"]][:: 1 + len(rows) // 6000], encoder, cache=False)
