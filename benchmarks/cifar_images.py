"""Part of CIFAR-100, from a folder of PNG files laid out as train/CLASS/ and test/CLASS/."""

from pathlib import Path

import numpy as np
import pandas as pd

CLIP = "ViT-B-32-quickgelu/openai"
IMAGES_HELP = "CIFAR-100 as PNG files, in train/CLASS/ and test/CLASS/"


def some_images(folder: Path, **each: int) -> pd.DataFrame:
    """So many of each class from each part, as in `train=100`. A larger sample has the smaller."""
    rows = []
    for part, n in each.items():
        for class_ in sorted((folder / part).iterdir()):
            files = sorted(class_.glob("*.png"))
            drawn = np.random.default_rng(0).permutation(len(files))[:n]
            rows += [(str(files[place]), class_.name.replace("_", " "), part) for place in drawn]
    return pd.DataFrame(rows, columns=["image", "label", "split"])
