"""What `--out` may replace, and what is written when a part of the model or the disk fails."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from desks import files_in, read_table, write_rows

TABLE = "text,label\nred cat,a\nmy card is lost,b\n"
WRITERS = ["export m", "predict m new.csv", "ingest m new.csv"]


@pytest.fixture
def tickets(desk, sentences):
    for n, name in enumerate(["first/train.csv", "probe.csv", "old.csv", "undone.csv", "new.csv"]):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(TABLE.replace("cat", f"cat {n}"))
    Path("names.csv").write_text("a,ay\nb,bee\n")
    start = "init m first --probe probe.csv --class-names names.csv --strategy frozen"
    desk(f"{start} --encoder {sentences}")
    for line in ("ingest m old.csv", "ingest m undone.csv", "rollback m"):
        desk(line)
    return desk


def test_out_replaces_no_input_of_today_or_of_earlier(tickets):
    Path("m/mine.csv").write_text(TABLE)
    Path("link").symlink_to(".")
    shutil.copytree("first", "second")
    before = files_in(".")
    for out in (
        "first/train.csv",
        "probe.csv",
        "names.csv",
        "link/old.csv",
        "undone.csv",
        "m/mine.csv",
    ):
        for writer in WRITERS:
            assert "--out would replace" in tickets.refused(f"{writer} --out {out}")
    assert "in the input second" in tickets.refused("predict m second --out second/train.csv")
    for line in ("export m --out m/blobs/a.csv", "embed new.csv --out m/blobs/a.npz"):
        assert "--out cannot lie in" in tickets.refused(line)
    assert "--out cannot lie in" in tickets.refused("run digits --out m/snapshot-000009")
    assert files_in(".") == before


def test_inputs_are_spared_after_they_have_moved_with_the_model(tickets):
    Path("moved").mkdir()
    for name in ("m", "first", "old.csv"):
        shutil.move(name, "moved")
    for out in ("moved/old.csv", "moved/first/train.csv"):
        assert "an input that has moved" in tickets.refused(f"export moved/m --out {out}")


def test_out_replaces_an_earlier_output_anywhere(tickets):
    for out in ("all.csv", "m/all.csv", "first/all.csv"):
        for writer in WRITERS:
            tickets(f"{writer} --out {out}")
        assert len(read_table(out)) == 2


def test_embed_and_report_spare_inputs_too(tickets, sentences):
    write_rows("first/rows.npz", range(2))
    assert "--out would replace" in tickets.refused("embed first --out first/rows.npz")
    for _ in range(2):
        tickets(f"embed first --out first/own.npz --encoder {sentences}")
    Path("tables").mkdir()
    tickets(f"ingest m {shutil.copy('new.csv', 'tables/stages.csv')}")
    assert "--out would replace the input" in tickets.refused("report m --out .")
    assert not Path("report.html").exists()


def test_export_writes_what_is_whole_and_names_the_rest(model):
    model("ingest m week.npz")
    whole, earlier = model.exported(), Path("m/record.sqlite").read_bytes()
    write_rows("later.npz", range(5), 4, seed=2)
    model("ingest m later.npz")
    Path("m/record.sqlite").write_bytes(earlier)
    code, _, error = model.attempt("export m --out rest.csv")
    assert (code, read_table("rest.csv")) == (1, whole)
    assert "the 20 rows of stage 2 (later.npz)" in error
    assert "rollback" not in error


def test_neither_damaged_blobs_nor_a_lost_record_stop_the_model(model):
    model("ingest m week.npz")
    Path("m/record.sqlite").write_bytes(b"x" * 5000)
    assert "delete it to go on without the rows" in model.refused("export m --out rest.csv")
    assert len(model.predicted("probe.npz")) == 60
    assert len(model.names()) == 5
    for lost in (*Path("m/blobs").iterdir(), Path("m/record.sqlite")):
        lost.unlink()
    write_rows("later.npz", range(5), 4, seed=2, first=0)
    assert "the probe is not scored" in model("ingest m later.npz --id-column ticket")
    for line in ("label m probe.npz", "report m", "show m c0"):
        assert "left out the 150 rows of stage 1" in model(line)
    assert model.attempt("export m --out rest.csv")[0] == 1
    assert len(read_table("rest.csv")) == 20


def test_a_full_disk_names_the_file(model, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for line, path in {"export m --out a.csv": "a.csv", "ingest m week.npz": "blobs"}.items():
        code, _, error = model.attempt(line)
        assert code == 1
        assert path in error.partition("No space left on device: ")[2]


@pytest.fixture
def as_on_windows(monkeypatch):
    """No open file can be replaced or deleted."""
    psutil = pytest.importorskip("psutil")

    def guarded(call):
        def step(*paths, **keys):
            held = {each.path for each in psutil.Process().open_files()}
            if held & {os.path.realpath(path) for path in paths}:
                raise PermissionError(errno.EACCES, "Access is denied")
            return call(*paths, **keys)

        return step

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.setattr("neotaxa.storage.atomic._PAUSES", (0,))


@pytest.mark.usefixtures("as_on_windows")
def test_no_file_is_replaced_while_it_is_open(model, monkeypatch):
    for line in ("ingest m week.npz --out a.csv", "export m --out a.csv", "rollback m"):
        model(line)
    with Path("a.csv").open():
        code, _, error = model.attempt("export m --out a.csv")
    assert (code, len(read_table("a.csv"))) == (1, 150)
    assert "close the file if another program has it open: 'a.csv'" in error

    reader = Path("m/current.json").open()  # noqa: SIM115
    monkeypatch.setattr("time.sleep", lambda seconds: reader.close())
    model("rename m c0 first")
    assert reader.closed


def test_an_npy_file_is_read_as_embeddings(model):
    np.save("week.npy", np.asfortranarray(rows := np.load("week.npz")["features"]))
    np.save("plain.npy", rows)
    assert (model.predicted("week.npy") == model.predicted("week.npz")).all()
    assert "1 new class" in model("ingest m plain.npy")
    Path("plain.npy").write_bytes(Path("plain.npy").read_bytes()[:-9])
    assert "cannot read plain.npy" in model.refused("ingest m plain.npy")
