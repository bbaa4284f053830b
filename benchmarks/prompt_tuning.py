"""Zero-shot, TPT, C-TPT, O-TPT and SoC on BANKING77's test rows. Makes the table of docs/soc.md."""

import csv
import time
import warnings

import numpy as np
from harness import Harness

from neotaxa import Engine, embed
from neotaxa.metrics.calibration import calibration_error, reliability

ROWS_PER_CLASS = 7
VIEWS = 63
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


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "too few labelled rows")
    harness = Harness(__doc__)
    texts, labels = sample(harness)
    data, names = embed(texts, views=VIEWS, device=harness.options.device), np.unique(labels)
    table = []
    for method, settings in METHODS.items():
        keys = {"settings": {"wraps": "frozen"} | settings, "text_encoder": data.encoder}
        engine = Engine("soc", device=harness.options.device, **keys)
        # SoC predicts from names alone, so these rows serve only to found the classes.
        engine.learn(data.features[: len(names)], names, views=data.views[: len(names)])
        engine.predict(data.features[:1], views=data.views[:1])
        started = time.perf_counter()
        chances = engine.predict_proba(data.features, views=data.views)
        seconds, confidence = time.perf_counter() - started, chances.max(1)
        correct = np.array(engine.memory.names)[chances.argmax(1)] == labels
        ece = calibration_error(reliability(confidence, correct))
        figures = (100 * correct.mean(), 100 * confidence.mean(), ece)
        table += [[method, *(f"{each:.1f}" for each in figures), f"{seconds / len(texts):.2f}"]]
    columns = [f"{len(texts)} rows", "Accuracy", "Confidence", "ECE", "Seconds a row"]
    harness.publish("soc.md", "comparison", columns, table)
