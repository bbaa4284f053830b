"""TPOBGE's time and peak memory on one synthetic stage of 100,000 rows. For docs/tpobge.md."""

import numpy as np
from harness import FIXED_DISCOVERER, Harness

from neotaxa import Scenario, run

CLASSES, ROWS_PER_CLASS, WIDTH = 100, 1400, 384

if __name__ == "__main__":
    harness, random = Harness(__doc__), np.random.default_rng(0)
    labels = np.arange(CLASSES).repeat(ROWS_PER_CLASS)
    x = 2 * random.standard_normal((len(labels), WIDTH), np.float32)
    x += random.standard_normal((CLASSES, WIDTH), np.float32)[labels]
    sizes = {"labelled_rows": 200, "new_rows": 1000, "old_rows": 1000, "test_share": 0.1}
    scenario = Scenario.from_arrays(x, labels, initial_classes=50, new_classes=[50], **sizes)
    options = {"discoverer": FIXED_DISCOVERER, "device": harness.options.device}
    stage = run(scenario, "tpobge", true_count=True, **options).summary.stages[1]
    cells = [
        f"{stage.rows:,}",
        f"{stage.stream:.1f}",
        f"{stage.seconds:.0f}",
        f"{stage.peak_memory_mb:,.0f}",
    ]
    harness.publish("tpobge.md", "large", ["Rows", "stream", "seconds", "peak MB"], [cells])
