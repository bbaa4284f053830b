"""Fills in a table of suggestions with BANKING77's published labels, for the live tutorial.

python examples/banking_review.py TABLE FOLDER, where the folder has the published train.csv.
"""

import sys
from pathlib import Path

import pandas as pd

published = pd.read_csv(Path(sys.argv[2], "train.csv"))
intents = dict(zip(published.text.str.strip(), published.category, strict=True))
table = pd.read_csv(sys.argv[1], dtype=str).query("kind in ['label', 'check']")
table.assign(class_name=table.text.map(intents), confirmed="x").to_csv(sys.argv[1], index=False)
