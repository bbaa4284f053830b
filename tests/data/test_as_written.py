"""What a user's file says is what the model gets."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

from neotaxa import embed

from desks import Desk, read_table
from models import write_pictures


def labelled(path, encoder):
    found = embed(path, encoder)
    names = [*found.class_names, None]
    return [(item, names[label]) for item, label in zip(found.items, found.labels, strict=True)]


def test_a_remembered_encoding_is_only_for_the_files_that_are_in_it(neotaxa, sentences):
    Path("t.csv").write_bytes("text,label\nred cat,a\nmy card is lost,b\n".encode("utf-16-le"))
    desk = Desk(neotaxa)
    desk(f"init m t.csv --strategy frozen --encoder {sentences} --encoding utf-16-le")
    for saved in ("utf-8", "utf-16-le", "utf-16"):
        Path("week.txt").write_bytes("blue dog\nthe fees\n".encode(saved))
        desk(f"predict m week.txt --out {saved}.csv")
        assert [row["text"] for row in read_table(f"{saved}.csv")] == ["blue dog", "the fees"]


def test_excels_errors_are_no_labels(tmp_path, sentences):
    sheet = (book := openpyxl.Workbook()).active
    for row in [("text", "label"), ("a", "#1"), ("b", "#N/A"), ("c", "#SPILL!")]:
        sheet.append(row)
    sheet["B4"].data_type = "e"
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.csv").write_text("text,label\na,#1\nb,#N/A\nc,#SPILL!\n")
    for name in ("t.xlsx", "t.csv"):
        with pytest.warns(UserWarning, match="2 of 3 rows have no label"):
            assert labelled(tmp_path / name, sentences) == [("a", "#1"), ("b", None), ("c", None)]


def test_a_merged_cell_fills_its_range_unless_it_is_a_title_or_a_caption(tmp_path, sentences):
    sheet = (book := openpyxl.Workbook()).active
    rows = [["Tickets"], ["text", "group", "label"], [], ["a", "g", "x"], ["b"], ["c", "y"], []]
    for row in [*rows, ["Week 2"], ["d", "g", "z"]]:
        sheet.append(row)
    for merged in ("A1:C1", "A2:A3", "C2:C3", "C4:C5", "B6:C7", "A6:A7", "A8:C8"):
        sheet.merge_cells(merged)
    book.save(tmp_path / "t.xlsx")
    with pytest.warns(UserWarning, match="no label: .*row 8$"):
        found = labelled(tmp_path / "t.xlsx", sentences)
    assert found == [("a", "x"), ("b", "x"), ("c", "y"), ("c", "y"), ("Week 2", None), ("d", "z")]


def test_no_unused_parquet_column_stops_a_read(neotaxa, sentences):
    late = 4 * 10**14
    columns = {
        "text": ["red cat", "the fee"],
        "label": ["a", "b"],
        "until": pa.array([late, 0], pa.timestamp("ms")),
        "zoned": pa.array([0, 0], pa.timestamp("ms", "Mars/Olympus")),
        "span": pa.array([2**62, 1], pa.duration("s")),
        "nested": pa.array([[late], None], pa.list_(pa.timestamp("ms"))),
        "broken": pa.array([b"\xff", b"fine"]).view(pa.string()),
    }
    pyarrow.parquet.write_table(pa.table(columns), "t.parquet")
    desk = Desk(neotaxa)
    desk(f"init m t.parquet --strategy frozen --encoder {sentences}")
    desk("predict m t.parquet --out p.csv")
    assert [(row["until"][:11], row["broken"]) for row in read_table("p.csv")] == [
        ("14645-06-30", ""),
        ("1970-01-01 ", "fine"),
    ]


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_text_file_is_never_held_whole(tmp_path, sentences, name):
    note = "n" * 100_000
    line = f"a,{note}\n" if name == "t.csv" else json.dumps({"text": "a", "note": note}) + "\n"
    (tmp_path / name).write_text("text,note\n" * (name == "t.csv") + line * 200)
    embed(["a"], sentences)
    tracemalloc.start()
    try:
        assert len(embed(tmp_path / name, sentences).items) == 200
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_folder_around_one_class_is_no_class(tmp_path, vision):
    write_pictures(tmp_path / "all", ["photos/dolphin/1.png"])
    assert labelled(tmp_path / "all", vision) == [("photos/dolphin/1.png", "dolphin")]


def test_an_image_with_a_hot_pixel_gets_the_row_of_the_same_picture(tmp_path, vision):
    pixels = np.linspace(0, 1023, 64 * 64).reshape(64, 64).astype(np.uint16)
    Image.fromarray(pixels).save(tmp_path / "clean.png")
    pixels[60, 9] = 65_535
    Image.fromarray(pixels).save(tmp_path / "hot.png")
    np.testing.assert_allclose(*embed(tmp_path, vision).features, atol=1e-2)
