"""Damage to the record or to a model's images is noticed, and a backup is whole."""

import io
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from neotaxa import Engine, InputError, Model, embed
from neotaxa.storage import snapshots
from neotaxa.storage.writer import writing

from desks import files_in, tickets, write_rows
from models import picture
from pages import Page

FIXTURES = Path(__file__).parents[1] / "fixtures"
RED, BLUE = (200, 0, 0), (0, 0, 200)


def in_the_record(sql):
    with closing(sqlite3.connect("m/record.sqlite")) as record, record:
        record.execute(sql)


@pytest.mark.parametrize("byte", [b"x", b"\xff"])
def test_one_changed_byte_of_a_text_is_refused_until_its_row_is_forgotten(support, desk, byte):
    row, record = support.export().iloc[7], Path("m/record.sqlite")
    text = row.text.encode()
    record.write_bytes(record.read_bytes().replace(text, byte + text[1:], 1))
    for line in ("export m --out all.csv", "backup m copy"):
        assert f"m/record.sqlite is damaged: the checksum of row {row.row_id}" in desk.refused(line)
    assert [*Path().glob("*all.csv*"), *Path().glob("*copy*")] == []
    support.forget([row.row_id])
    assert len(support.export()) == 99


@pytest.mark.parametrize(
    ("sql", "line"),
    [
        ("UPDATE verdicts SET class_id = 1 - class_id WHERE row = 200", "export m --out all.csv"),
        ("UPDATE verdicts SET confidence = 0.5 WHERE row = 200", "export m --out all.csv"),
        ("UPDATE rows SET day = '1999-01-01' WHERE row = 200", "export m --out all.csv"),
        ("DELETE FROM rows WHERE row > 260", "export m --out all.csv"),
        ("DELETE FROM rows WHERE row > 260", "show m c0"),
        ("DELETE FROM verdicts WHERE row > 260", "export m --out all.csv"),
        ("UPDATE vectors SET vector = zeroblob(48) WHERE row = 200", "suggest m"),
        ("DELETE FROM vectors WHERE row = 200", "backup m copy"),
        ("UPDATE verdicts SET class_id = class_id + 1 WHERE row = 2", "ingest m again.npz"),
        ("UPDATE volumes SET rows = rows + 1", "show m c0"),
    ],
)
def test_a_changed_or_short_record_is_refused(opened, desk, sql, line):
    np.savez("again.npz", features=np.load("labelled.npz")["features"][:5])
    in_the_record(sql)
    assert "record.sqlite is damaged" in desk.refused(line)


def test_a_broken_index_fails_a_backup_and_a_forget(support, desk):
    with closing(sqlite3.connect("m/record.sqlite")) as record:
        sql = "SELECT rootpage - 1 FROM sqlite_master WHERE name = 'doubtful'"
        (page,), (size,) = (record.execute(each).fetchone() for each in (sql, "PRAGMA page_size"))
    with Path("m/record.sqlite").open("r+b") as file:
        file.seek(page * size)
        file.write(b"\xff")
    assert "is damaged" in desk.refused("backup m copy")
    for _ in range(2):
        with pytest.raises(OSError, match="1 hidden row cannot be erased"):
            support.forget(["w1-0"])


def test_a_record_of_format_2_gets_its_checksums_at_the_first_change(desk, tmp_path):
    shutil.copytree(FIXTURES / "format-2/live", tmp_path, dirs_exist_ok=True)
    before, rows = files_in("m"), desk.exported()
    assert files_in("m") == before
    desk("rename m c2 c2")
    assert desk.exported() == rows
    in_the_record("UPDATE rows SET id = 't1x0' WHERE id = 't100'")
    assert "checksum" in desk.refused("export m --out all.csv")


def test_it_needs_no_function_that_sqlite_3_28_lacks(support, monkeypatch):
    connect, later = sqlite3.connect, {"iif", "concat", "concat_ws", "format", "unixepoch", "->>"}

    def old(*given, **keys):
        (connection := connect(*given, **keys)).set_authorizer(lambda _, a, b, *c: int(b in later))
        return connection

    monkeypatch.setattr(sqlite3, "connect", old)
    support.ingest(tickets(range(4), 2))
    assert len(support.rows(search="w2-")) == 100
    support.forget(before="2024-01-15")
    assert len(support.export()) == 100


def fill_the_inbox(colour, seed):
    Path("inbox").mkdir(exist_ok=True)
    for n in range(10):
        picture(seed + n, colour).save(f"inbox/{n}.png")
    return [picture(seed + 50 + n, colour) for n in range(10)]


@pytest.mark.parametrize("is_embedded", [False, True])
@pytest.mark.filterwarnings("ignore:too few labelled rows")
def test_image_files_that_were_refilled_are_named_and_not_learned_from(vision, desk, is_embedded):
    model, unseen = Model.create("m", encoder=vision), []
    for name, colour, seed in (("dolphin", BLUE, 0), ("clock", RED, 100)):
        unseen += fill_the_inbox(colour, seed)
        model.label(embed("inbox", vision) if is_embedded else "inbox", as_class=name)
    said = desk(f"reencode m --encoder {vision}")
    assert said.count("10 images have changed") == 1
    assert "0.png" in said
    assert model.predict(unseen).class_name.tolist() == ["dolphin"] * 10 + ["clock"] * 10


@pytest.mark.filterwarnings("ignore:too few labelled rows")
def test_tuning_and_the_probe_notice_refilled_files_too(deep_vision, desk):
    for folder, seed in (("first", 0), ("probe", 100)):
        for name, colour in (("dolphin", BLUE), ("clock", RED)):
            fill_the_inbox(colour, seed)
            shutil.copytree("inbox", Path(folder, name))
    Model.create("m", "first", encoder=deep_vision, probe="probe")
    for folder in ("first", "probe"):
        picture(999, RED).save(f"{folder}/dolphin/3.png")
    assert "1 images have changed" in desk("tune m --train-blocks 1")
    said = desk(f"reencode m --encoder {deep_vision}")
    assert "the probe goes without images that have changed" in said
    assert "Probe: 100.0%" in said


def test_the_report_of_format_1_shows_the_right_picture_or_none(desk, tmp_path):
    """It found the blue pictures to be a class in the second week, which has red ones too."""
    shutil.copytree(FIXTURES / "format-1/photos", tmp_path, dirs_exist_ok=True)
    for week, colours, seed in (("one", [BLUE] * 9, 100), ("two", [RED] * 9 + [BLUE] * 8, 200)):
        Path(week).mkdir()
        for n, colour in enumerate(colours):
            picture(seed + n, colour, (4, 4)).save(f"{week}/{n}.bmp")
    desk("report m")
    shown = [Image.open(io.BytesIO(each)).convert("RGB") for each in Page("m").pictures("webp")]
    assert shown
    assert {int(np.argmax(each.getpixel((9, 9)))) for each in shown} == {2}


def test_a_backup_is_a_model_of_its_own_and_waits_for_no_writer(opened, desk):
    opened.rename("c0", "cards")
    opened.rollback()
    with writing(Path("m")):
        assert "at snapshot 2" in desk("backup m copies/monday")
    assert desk.status("copies/monday") == desk.status()
    copy = Model.open("copies/monday")
    assert copy.export().equals(opened.export())
    copy.rollback(3)
    assert "Probe" in desk("ingest copies/monday probe.npz")
    assert opened.snapshot == 2
    for target in ("copies", "copies/monday", "week.npz", "m/copy"):
        assert "backup" in desk.refused(f"backup m {target}")


def test_a_backup_of_format_1_leaves_it_as_it_is(desk, tmp_path):
    shutil.copytree(FIXTURES / "format-1/live", tmp_path, dirs_exist_ok=True)
    before = files_in("m")
    desk("backup m copy")
    assert (files_in("m"), desk.exported("copy")) == (before, desk.exported())


def test_a_backup_starts_again_if_its_snapshot_is_dropped(model, monkeypatch):
    (engine := Engine.load("m")).save("tight", keep=1)
    read, calls = snapshots.read_as_written, []

    def overtaken(folder, number, *more):
        if not more and not calls:
            calls.append(number)
            engine.rename(0, "cards")
            engine.save(folder, keep=1)
        return read(folder, number, *more)

    monkeypatch.setattr(snapshots, "read_as_written", overtaken)
    assert Model.open("tight").backup("copy") == 2
    assert model.names("copy")[0] == "cards"


def test_a_backup_goes_without_an_old_snapshot_that_is_damaged(opened, desk):
    Path("m/snapshot-000001/engine.json").write_text("{}")
    assert "left out of the backup" in desk("backup m copy")
    with pytest.raises(InputError, match="no whole snapshot"):
        Model.open("copy").rollback()


INGESTS = """
import numpy as np, neotaxa
model, random = neotaxa.Model.open("m"), np.random.default_rng(0)
while True:
    model.ingest(np.eye(24)[random.integers(4, size=50)] + 0.08 * random.normal(size=(50, 24)))
    print(flush=True)
"""


@pytest.mark.slow
def test_backups_of_a_large_model_during_ingests_are_all_whole(desk):
    write_rows("labelled.npz", range(4))
    write_rows("year.npz", range(4), 12_500, seed=1)
    desk("init m labelled.npz --strategy frozen --keep 2")
    desk("ingest m year.npz")
    model, seen = Model.open("m"), set()
    with subprocess.Popen([sys.executable, "-c", INGESTS], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            for _ in range(10):
                seen.add(model.backup("copy"))
                stages = (copy := Model.open("copy")).status()["stages"][1:]
                assert (
                    copy.export_to("copy/all.csv") == sum(each["rows"] for each in stages) > 50_000
                )
                shutil.rmtree("copy")
            assert writer.poll() is None
        finally:
            writer.kill()
    assert len(seen) > 2
