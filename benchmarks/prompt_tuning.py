"""Zero-shot, TPT, C-TPT, O-TPT and SoC on texts, and on images with CLIP. For docs/soc.md."""

import csv
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from cifar_images import CLIP, IMAGES_HELP, some_images
from harness import Harness

from neotaxa import Embeddings, Engine, embed
from neotaxa.metrics.calibration import calibration_error, reliability

ROWS_PER_CLASS = 7
VIEWS = 63
IMAGES_PER_CLASS = 5
IMAGE_VIEWS = 15
KEPT_VIEWS = 6
RESAMPLES = 1000
METHODS = {
    "zero-shot": {"steps": 0},
    "TPT": {"method": "tpt"},
    "C-TPT": {"method": "c-tpt"},
    "O-TPT": {"method": "o-tpt"},
    "SoC": {"method": "soc"},
}


def sample(harness: Harness) -> tuple[list[str], np.ndarray]:
    """The same number of texts from every intent, and their labels."""
    part = "test" if harness.options.eval == "test" else "train"
    with (harness.options.data / f"banking77/{part}.csv").open(encoding="utf-8") as file:
        texts, labels = np.array([(row["text"], row["category"]) for row in csv.DictReader(file)]).T
    random = np.random.default_rng(0)
    rows = [random.permutation(np.flatnonzero(labels == each)) for each in np.unique(labels)]
    chosen = np.concatenate([each[:ROWS_PER_CLASS] for each in rows])
    return texts[chosen].tolist(), labels[chosen]


def with_interval(figure: Callable[[Any], float], n: int) -> str:
    """Of a figure of n rows: the central 95% of its values over resamples of the rows."""
    draws = np.random.default_rng(0).integers(n, size=(RESAMPLES, n))
    low, high = np.percentile([*map(figure, draws)], [2.5, 97.5])
    return f"{figure(np.arange(n)):.1f} ({low:.1f} to {high:.1f})"


def predictions(harness: Harness, data: Embeddings, labels: np.ndarray, settings: dict) -> tuple:
    """Each row's confidence, whether it is right, and the seconds for one."""
    names = np.unique(labels)
    keys = {"settings": {"wraps": "frozen"} | settings, "text_encoder": data.encoder}
    engine = Engine("soc", device=harness.options.device, template=data.template, **keys)
    # SoC predicts from names alone, so these rows serve only to found the classes.
    engine.learn(data.features[: len(names)], names, views=data.views[: len(names)])
    engine.predict(data.features[:1], views=data.views[:1])
    started = time.perf_counter()
    chances = engine.predict_proba(data.features, views=data.views)
    seconds = (time.perf_counter() - started) / len(labels)
    return chances.max(1), np.array(engine.memory.names)[chances.argmax(1)] == labels, seconds


def ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    return calibration_error(reliability(confidence, correct))


def row(own: tuple, baseline: tuple) -> list[str]:
    """Differences are paired: both methods are scored on each resample."""
    confidence, correct, seconds = own
    figures = [
        lambda rows: 100 * correct[rows].mean(),
        lambda rows: ece(confidence[rows], correct[rows]),
        lambda rows: (
            ece(confidence[rows], correct[rows]) - ece(baseline[0][rows], baseline[1][rows])
        ),
    ]
    cells = [with_interval(figure, len(correct)) for figure in figures]
    return [cells[0], f"{100 * confidence.mean():.1f}", *cells[1:], f"{seconds:.2f}"]


def comparison(harness: Harness, name: str, data: Embeddings, labels: np.ndarray) -> None:
    kept = {"kept_views": KEPT_VIEWS / (1 + data.views.shape[1])}
    found = {key: predictions(harness, data, labels, kept | each) for key, each in METHODS.items()}
    columns = ["Accuracy", "Confidence", "ECE", "ECE minus SoC's", "Seconds a row"]
    rows = [[method, *row(each, found["SoC"])] for method, each in found.items()]
    harness.publish("soc.md", name, [f"{len(labels)} rows", *columns], rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "too few labelled rows")
    harness = Harness(__doc__, images=IMAGES_HELP)
    options = harness.options
    if options.only in "comparison":
        texts, labels = sample(harness)
        comparison(harness, "comparison", embed(texts, views=VIEWS, device=options.device), labels)
    if options.only in "clip" and options.images:
        part = "test" if options.eval == "test" else "train"
        images = some_images(options.images, **{part: IMAGES_PER_CLASS})[["image", "label"]]
        data = embed(images, CLIP, views=IMAGE_VIEWS, device=options.device)
        comparison(harness, "clip", data, images["label"].to_numpy(str))
