"""docs/start/tutorial.md, command by command."""

import re
import runpy
import shlex
import sys
from collections import Counter
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from neotaxa import Model
from neotaxa.encoders.cache import open_cache
from neotaxa.encoders.contents import digest
from neotaxa.encoders.lookup import encoder_for

from desks import Desk, read_table

ROOT = Path(__file__).parent.parent
TEXTS, PHOTOS = (
    (ROOT / "docs/start/tutorial.md").read_text("utf-8").split("## The same with photos")
)


@pytest.fixture
def desk(neotaxa):
    return Desk(neotaxa)


@pytest.fixture
def follow(desk, real_data, monkeypatch, capsys):
    """Runs the commands of a part of the page, and returns what they print."""
    folders = {"BANKING": real_data / "banking77", "PHOTOS": real_data / "cifar100-sample"}
    quoted = {key: shlex.quote(str(path)) for key, path in {**folders, "NEOTAXA": ROOT}.items()}

    def run(line, reading):
        program, _, rest = Template(line).substitute(quoted).partition(" ")
        if program == "neotaxa":
            return desk(reading(rest))
        monkeypatch.setattr(sys, "argv", shlex.split(rest))
        runpy.run_path(sys.argv[0])
        return capsys.readouterr().out

    return lambda part, reading=str: "".join(
        run(line, reading)
        for line in "".join(re.findall("```sh\n(.*?)```", part, re.DOTALL)).splitlines()
    )


def own_ids(tickets):
    """For each id on the page, this processor's after the first week, as a reader finds it."""
    rows = Model.open("tickets").export().query("is_new")
    counts = pd.crosstab(rows.class_id, rows.text.str.strip().map(tickets))
    meant = re.findall(r"rename tickets (\d+) (\w+)", TEXTS)
    fits = (counts**2).div(counts.sum(axis=1), axis=0)[[intent for _, intent in meant]]
    best = linear_sum_assignment(fits.T, maximize=True)[1]
    ids = {shown: int(counts.index[n]) for (shown, _), n in zip(meant, best, strict=True)}
    other = int(counts.index.difference([*ids.values()])[-1])
    return ids | {"42": ids["46"], "45": other, "46": int(counts.index.max()) + 1}


@pytest.fixture
def tickets(real_data):
    """Each text's intent. To save two minutes, 19 of 20 texts start out in the cache."""
    rows = [
        row for part in ("train", "test") for row in read_table(f"{real_data}/banking77/{part}.csv")
    ]
    features = np.load(real_data / "banking77-minilm.npz")["features"]
    vectors = {digest(row["text"].strip()): features[n] for n, row in enumerate(rows) if n % 20}
    with open_cache(encoder_for("texts", None, torch.device("cpu"), None).identity) as cache:
        cache.put(vectors)
    return {row["text"].strip(): row["category"] for row in rows}


def test_tickets_end_near_the_simulation_with_names_that_fit(follow, desk, tickets):
    first_week, rest = TEXTS.split("## Look\n")
    printed, ids = follow(first_week), own_ids(tickets)
    follow(rest, lambda line: re.sub(r"(?<= )\d\d\b", lambda n: str(ids.get(n[0], n[0])), line))
    simulated = float(re.search(r"these stages end at ([\d.]+)%", printed)[1])
    status = desk.status("tickets")
    # Another thread count rounds differently, which moves the gap by up to two points.
    assert status["stages"][-1]["probe"]["all"] > simulated - 3 > 82
    assert desk.names("tickets")[ids["39"]] == "pending_transfer"
    assert status["snapshots"][-1]["action"].startswith("forget ")
    assert [each["merged"] for each in status["classes"] if each["merged"]] == [[ids["42"]]]

    rows, fits, sizes = read_table("all-weeks.csv"), [], []
    for found in (each for each in status["classes"] if each["discovered"]):
        own = (row["text"] for row in rows if row["class_id"] == str(found["id"]))
        ((intent, _),) = Counter(map(tickets.get, own)).most_common(1)
        stems = {word[:4] for word in intent.lower().split("_")}
        fits.append(any(word[:4] in stems for word in re.split("[ _]", found["name"])))
        sizes.append(found["count"])
    assert len(fits) > 30
    assert np.average(fits, weights=sizes) > 0.8


def test_photos_find_a_class_a_week(follow, desk):
    follow(PHOTOS)
    status = desk.status("photos")
    assert [len(stage["new_classes"]) for stage in status["stages"]] == [5, 1, 1, 1, 1, 1]
    assert status["stages"][-1]["probe"]["all"] > 90
    clocks = [row["item"] for row in read_table("all-photos.csv") if row["class_name"] == "clock"]
    assert np.mean(["clock" in item for item in clocks]) > 0.6
