"""Cuts BANKING77 into a labelled file and five weekly exports, for the live tutorial.

python examples/banking_weeks.py FOLDER, where the folder has the published train.csv and test.csv.
The files are the stages of the `banking77` preset, and go to the working directory.
"""

import csv
import sys
from pathlib import Path

from neotaxa import Scenario, StageFinished, run


def write(name, header, rows):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


events = []
outcome = run(Scenario.load("banking77", sys.argv[1]), listeners=[events.append])
first, *weeks = (event for event in events if isinstance(event, StageFinished))
labels = [outcome.engine.classes[class_id].name for class_id in first.assignments]
write("labelled.csv", ["text", "label"], zip(first.items, labels, strict=True))
for week in weeks:
    write(f"week-{week.stage}.csv", ["text"], zip(week.items))
print(f"In simulation, these stages end at {outcome.summary.final.all:.1f}% on the test rows.")
