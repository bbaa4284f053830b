"""Groups that lack the evidence for a class, in `ingest`, `status` and the report."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from neotaxa import Engine

from desks import read_table, write_rows
from pages import Page
from worlds import Counting, blobs

OWN = "--discoverer worlds:Counting"
HOSTILE = "=1+1 [bold]<script>\x1b[2J parcel late"


@pytest.fixture
def watching(desk):
    """A model that knows c0 to c2, and lists a group of under 12 distinct rows as emerging."""
    write_rows("labelled.npz", range(3), items=["my usual card"] * 90)
    desk(f"init m labelled.npz {OWN}")
    return desk


def write_group(name, rows, axis=5, seed=0, order=slice(None), **arrays):
    """Rows of a new class that leans toward c1."""
    x = blobs([axis], rows, seed=seed)[0] + 0.25 * np.eye(24)[1]
    np.savez(name, features=x[order], **arrays)


def test_a_group_is_shown_everywhere_and_its_text_stays_text(watching):
    order = [0, 1, 2, 3] + [0] * 16
    write_group("week.npz", 4, order=order, items=[f"{HOSTILE} {n}" for n in order])
    said = watching(f"ingest m week.npz {OWN}")
    (group,) = watching.status()["emerging"]
    assert [group[key] for key in ("size", "distinct", "nearest")] == [20, 4, 1]
    assert sorted(group["typical"]) == [f"{HOSTILE} {n}" for n in range(4)]
    assert "parcel" in group["terms"]

    command = [sys.executable, "-X", "importtime", "-m", "neotaxa", "status", "m"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in done.stderr
    watching("report m")
    page = Page("m")
    for text in (said, done.stdout, page.text):
        shown = text.partition("Emerging")[2]
        assert "20 rows, 4 distinct; nearest class: c1 (id 1)" in shown
        assert ", ".join(group["terms"]) in shown
        assert "=1+1 [bold]<script>" in shown
    assert "\x1b" not in said + done.stdout
    assert done.stdout.count("parcel late 0") == 1
    assert "script" not in page.tags
    assert read_table("m/tables/emerging.csv")[0]["Most typical"] == f"'{HOSTILE} 0"


def test_groups_follow_corrections_births_and_rollbacks(watching):
    assert "Emerging" not in watching("status m")
    write_group("one.npz", 6)
    assert "1. 6 rows; nearest class: c1 (id 1)" in watching(f"ingest m one.npz {OWN}")
    first = watching.status()["emerging"]
    watching(f"merge m c1 c0 {OWN}")
    watching(f"rename m c0 cards {OWN}")
    assert "nearest class: cards (id 0)" in watching("status m")
    write_group("two.npz", 8, seed=1)
    said = watching(f"ingest m two.npz {OWN}")
    assert "1 new class" in said
    assert "Emerging" not in said + watching("status m")
    watching("rollback m --to 2")
    assert watching.status()["emerging"] == first
    (group,) = Engine.load("m", discoverer=Counting()).emerging
    assert [*group.items] == first[0]["items"]
    watching(f"label m one.npz --class parcels {OWN}")
    assert watching.status()["emerging"] == []
    watching("report m")
    assert read_table("m/tables/emerging.csv") == []


def test_rows_are_told_apart_by_content_and_not_by_their_numbers(watching):
    write_group("one.npz", 4)
    write_group("two.npz", 3, seed=1, order=[0, 1, 2, 2])
    watching(f"ingest m one.npz {OWN}")
    assert "8 rows, 7 distinct" in watching(f"ingest m two.npz {OWN}")


def test_each_thumbnail_comes_from_its_own_input(watching):
    for seed, colour in enumerate(("red", "blue")):
        Path(colour).mkdir()
        items = [f"{seed}{n}.png" for n in range(2)]
        for item in items:
            Image.new("RGB", (8, 8), colour).save(Path(colour, item))
        folder = str(Path(colour).resolve())
        write_group(f"{colour}.npz", 2, seed=seed, items=items, image_folder=folder)
        watching(f"ingest m {colour}.npz {OWN}")
    watching("report m")
    pictures = [Image.open(io.BytesIO(each)).convert("RGB") for each in Page("m").pictures("webp")]
    assert sorted(np.argmax(each.getpixel((0, 0))) for each in pictures) == [0, 0, 2, 2]


def test_ingest_shows_the_strongest_and_status_all(watching):
    x = np.vstack([blobs([axis], axis - 2)[0] for axis in range(5, 12)])
    np.savez("week.npz", features=x)
    said = watching(f"ingest m week.npz {OWN}")
    assert all(each in said for each in ("7 groups", "1. 9 rows", "5. 5 rows", "shows 2 more"))
    assert "6. 4 rows" not in said
    assert "7. 3 rows" in watching("status m")


def test_status_shows_groups_without_the_record_of_rows(watching):
    write_group("week.npz", 5)
    watching(f"ingest m week.npz {OWN}")
    Engine.load("m", discoverer=Counting()).save("bare")
    for blob in Path("m/blobs").iterdir():
        blob.unlink()
    for model in ("m", "bare"):
        assert "1. 5 rows" in watching(f"status {model}")
