"""A user at the command line, with a model called `m` in the working directory."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd

from models import topic_texts
from worlds import blobs


def write_rows(name, classes, rows=30, *, seed=0, first=None, **arrays):
    """An `.npz` of `blobs`, labelled c0, c1, ..., with ids counted from `first`."""
    x, axes = blobs(classes, rows, seed=seed)
    ids = {} if first is None else {"ticket": [f"t{first + n}" for n in range(len(x))]}
    np.savez(name, features=x, labels=[f"c{axis}" for axis in axes], **ids, **arrays)
    return axes


def tickets(topics, week, rows=25):
    """A week's export of `topic_texts`, with ids, dates and the topic that the model is to find."""
    texts, labels = topic_texts(topics, rows, seed=week)
    days = np.datetime64("2024-01-01") + 7 * week + np.arange(len(texts)) % 7
    ids = [f"w{week}-{n}" for n in range(len(texts))]
    topic = [f"topic {label}" for label in labels]
    return pd.DataFrame({"Ticket": ids, "text": texts, "Date": days.astype(str), "topic": topic})


def read_table(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def class_ids(name):
    return np.array([int(row["class_id"]) for row in read_table(name)])


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


class Desk:
    def __init__(self, neotaxa):
        self.attempt = neotaxa

    def __call__(self, line):
        """What a command that works prints."""
        code, out, err = self.attempt(line)
        assert code == 0, err
        return out + err

    def refused(self, line):
        """The one line of a command that is refused, and so changes no file of the model."""
        before = files_in("m")
        code, out, err = self.attempt(line)
        (error,) = (each for each in err.splitlines() if not each.startswith("warning: "))
        assert (code, out, files_in("m")) == (2, "", before)
        return error

    def status(self, model="m"):
        return json.loads(self(f"status {model} --json"))

    def names(self, model="m"):
        return {each["id"]: each["name"] for each in self.status(model)["classes"]}

    def predicted(self, source, model="m"):
        self(f"predict {model} {source} --out predicted.csv")
        return class_ids("predicted.csv")

    def exported(self, model="m"):
        self(f"export {model} --out exported.csv")
        return read_table("exported.csv")
