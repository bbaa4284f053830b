"""Cuts BANKING77 into a labelled file and exports of five weeks, for the live tutorial.

python examples/banking_weeks.py FOLDER, where the folder has the published train.csv and test.csv.
The files are the stages of the `banking77` preset, and go to the working directory. The dataset has
no ticket numbers or dates, so those are made up.
"""

import sys

import pandas as pd

from neotaxa import Scenario, StageFinished, run

events = []
outcome = run(Scenario.load("banking77", sys.argv[1]), listeners=[events.append])
tables = []
for stage in (event for event in events if isinstance(event, StageFinished)):
    table = pd.DataFrame({"text": stage.items})
    days = pd.to_timedelta(7 * stage.stage + table.index * 7 // len(table), "D")
    table.insert(0, "ticket", [f"T{stage.stage}{row:04}" for row in table.index])
    table.insert(1, "date", pd.Timestamp("2025-02-24") + days)
    if stage.labelled:
        table["label"] = [outcome.engine.classes[class_id].name for class_id in stage.assignments]
    tables.append(table)
tables[0].to_csv("labelled.csv", index=False)
tables[1].to_csv("week-1.csv", index=False)
pd.concat(tables[2:]).to_csv("weeks-2-to-5.csv", index=False)
print(f"In simulation, these stages end at {outcome.summary.final.all:.1f}% on the test rows.")
