"""What `--out` may replace, its formats, and what is written when the model or the disk fails."""

import codecs
import errno
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pyarrow import parquet

from neotaxa import InputError, Model, embed

from desks import read_table, write_rows
from faults import before_each_step

TABLE = "text,label\nred cat,a\nmy card is lost,b\n"
WRITERS = ["export m", "predict m week.npz", "ingest m week.npz", "suggest m"]


def everything(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_out_replaces_a_user_s_file_or_an_edited_output_only_by_force(model):
    Path("mine.csv").write_text(TABLE)
    Path("link.csv").symlink_to("mine.csv")
    model("export m --out edited.csv")
    shutil.copy("edited.csv", "copy.csv")
    Path("edited.csv").write_bytes(Path("edited.csv").read_bytes() + b"a note")
    before = everything()
    for out in ("mine.csv", "link.csv", "copy.csv", "edited.csv"):
        for writer in WRITERS:
            assert "--force replaces it" in model.refused(f"{writer} --out {out}")
    assert "has changed since" in model.refused("export m --out edited.csv")
    assert everything() == before
    for writer in WRITERS:
        Path("mine.csv").write_text(TABLE)
        model(f"{writer} --out link.csv --force")
        assert "class_id" in Path("mine.csv").read_text("utf-8")
    assert Path("link.csv").is_symlink()


def test_an_unchanged_output_is_replaced_wherever_its_folder_has_gone(model):
    Path("m/all.csv.partial").write_text(TABLE)
    for writer in WRITERS:
        model(f"{writer} --out m/all.csv")
    Path("m/all.csv").chmod(0o600)
    shutil.copytree("m", "moved")
    model("export m --out moved/all.csv")
    assert len(read_table("moved/all.csv")) == 150
    assert os.name == "nt" or Path("moved/all.csv").stat().st_mode & 0o777 == 0o600
    assert Path("m/all.csv.partial").read_text() == TABLE
    Path("moved/.neotaxa-outputs").write_text("[1")
    assert "--force" in model.refused("export m --out moved/all.csv")
    model("export m --out moved/all.csv --force")
    model("export m --out moved/all.csv")


def test_not_even_force_replaces_the_command_s_input_or_a_part_of_a_model(support, desk):
    support.export_to("set/train.csv")
    os.link("set/train.csv", "twin.csv")
    for name in ("current.json", "record.sqlite"):
        Path(f"{name}.csv").symlink_to(f"m/{name}")
    Path("loop.csv").symlink_to("loop.csv")
    for line, message in {
        "predict m set/train.csv --out set/train.csv": "would replace the input",
        "predict m set --out set/train.csv": "would replace the input",
        "ingest m set/train.csv --out twin.csv": "would replace the input",
        "export m --out current.json.csv": "the model's own files",
        "export m --out record.sqlite.csv": "the model's own files",
        "export m --out m/blobs/a.csv": "the model's own files",
        "embed twin.csv --out m/snapshot-000001/a.npz": "the model's own files",
        "report m --out m/blobs": "the model's own files",
        "export m --out loop.csv": "a special file",
    }.items():
        assert message in desk.refused(f"{line} --force")
    assert "--out cannot lie in" in desk.refused("run digits --out m/snapshot-000009")
    desk("ingest m set/train.csv")
    desk("export m --out set/train.csv")


@pytest.mark.parametrize("is_there", [False, True])
def test_a_file_that_is_saved_while_the_command_runs_stays(model, is_there):
    opened = Model.open("m")
    if is_there:
        opened.export_to("a.csv")
    with pytest.raises(OSError, match=r"while the command ran.*the rows were ingested"):
        opened.ingest("week.npz", out="a.csv", on_stage=lambda _: Path("a.csv").write_text(TABLE))
    assert Path("a.csv").read_text() == TABLE
    assert [*Path().glob(".*partial")] == []


def test_a_kill_at_any_step_leaves_an_output_that_can_be_replaced(opened):
    opened.export_to("out/a.csv")
    old, states = Path("out/a.csv").read_bytes(), []
    opened.rename("c0", "first")
    with pytest.MonkeyPatch.context() as patch:
        before_each_step(patch.setattr, lambda _: states.append(everything("out")))
        opened.export_to("out/a.csv")
    assert {each[Path("out/a.csv")] for each in states} == {old, Path("out/a.csv").read_bytes()}
    for state in states:
        for path, content in state.items():
            path.write_bytes(content)
            os.utime(path, (0, 0))
        opened.export_to("out/a.csv")
        assert [*Path("out").glob(".*partial")] == []


def test_commands_that_write_at_once_all_know_their_outputs(opened):
    def export(n):
        for name in ("shared.csv", f"{n}.csv") * 3:
            Model.open("m").export_to(name, labelled=n % 2)

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(export, range(4))]
    assert len(read_table("shared.csv")) in (150, 270)


def test_a_dataset_file_replaces_only_an_earlier_one(desk, sentences):
    Path("texts.csv").write_text(TABLE)
    write_rows("mine.npz", range(2))
    before, found = Path("mine.npz").read_bytes(), embed("texts.csv", sentences)
    assert "--force" in desk.refused(f"embed texts.csv --out mine.npz --encoder {sentences}")
    with pytest.raises(InputError, match="--force"):
        found.save("mine.npz")
    assert Path("mine.npz").read_bytes() == before
    desk(f"embed texts.csv --out mine.npz --encoder {sentences} --force")
    found.save("mine.npz")


def test_an_export_that_windows_excel_has_saved_changes_no_class(opened, desk):
    opened.rename("c0", "PIN ändern")
    desk("export m --out all.csv")
    content, names = Path("all.csv").read_bytes(), desk.names()
    shown = content.decode("utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "cp1252")
    Path("all.csv").write_bytes(shown.replace(",false,", ",FALSE,").encode("utf-8-sig"))
    desk("label m all.csv")
    assert desk.names() == names


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_an_edited_export_is_taken_back_in_each_format(opened, desk, suffix):
    ids = opened.export().class_id.drop_duplicates().tolist()
    for class_id, name in zip(ids, ["PIN ändern", "007", "=1+1", "#N/A"], strict=False):
        opened.rename(class_id, name)
    before, path = opened.export(), Path(f"all.{suffix}")
    desk(f"export m --out {path}")
    assert before.class_name[0] == "PIN ändern"
    if suffix == "csv":
        path.write_bytes(path.read_bytes().replace("PIN ändern".encode(), b"007", 1))
    elif suffix == "xlsx":
        book = openpyxl.load_workbook(path)
        book.active["C2"] = "007"
        book.save(path)
    else:
        pd.testing.assert_frame_equal(table := pd.read_parquet(path), before)
        table.loc[0, "class_name"] = "007"
        table.to_parquet(path)
    desk(f"label m {path}")
    assert opened.export().class_name.tolist() == ["007", *before.class_name[1:]]
    for writer in WRITERS:
        desk(f"{writer} --out other.{suffix}")


OWN = {
    "text": ["red cat"] * 3,
    "note": ["=1+1", "#N/A", "a\x1bcard\rlost \uffff"],
    "zip": ["007", "-5", None],
    "count": [1, None, 10**17 + 1],
    "share": [1, 0.5, None],
    "mixed": [1, True, "x"],
    "paid": [True, False, None],
}


def test_a_workbook_keeps_text_as_text(support):
    support.predict_to("a.xlsx", pd.DataFrame(OWN, dtype=object))
    header, *rows = openpyxl.load_workbook("a.xlsx").active.iter_rows(min_col=8)
    assert {cell.data_type for row in rows for cell in row} == {"s", "n", "b"}
    assert {name.value: [row[n].value for row in rows] for n, name in enumerate(header)} == OWN | {
        "note": ["=1+1", "#N/A", "a_x001B_card_x000D_lost _xFFFF_"],
        "count": [1, None, "100000000000000001"],
    }


def test_parquet_has_types_and_no_apostrophes(support, monkeypatch):
    monkeypatch.setattr("neotaxa.report.formats._BATCH_ROWS", 1)
    monkeypatch.setattr("neotaxa.report.formats._ROW_GROUP_BYTES", 150)
    support.predict_to("a.parquet", pd.DataFrame(OWN, dtype=object))
    table = parquet.read_table("a.parquet")
    assert table.select([*OWN]).to_pydict() == OWN | {"mixed": ["1", "True", "x"]}
    fixed, own = "string int64 string double bool int64 string", "string string string int64 double"
    assert " ".join(map(str, table.schema.types)) == f"{fixed} {own} string bool"
    support.rollback()
    assert support.export_to("a.parquet") == support.export_to("a.xlsx") == 0
    assert parquet.read_schema("a.parquet").field("stage").type == "int64"


def test_what_excel_cannot_hold_is_refused_and_not_cut(support, desk, monkeypatch):
    from neotaxa.report import formats

    pd.DataFrame({"text": ["red cat"], "note": ["😀" * 16_384]}).to_csv("long.csv", index=False)
    code, _, error = desk.attempt("ingest m long.csv --out a.xlsx")
    assert (code, support.snapshot) == (2, 2)
    assert "'note' in row 2 is past the limit of 32,767 characters" in error
    monkeypatch.setattr(formats, "_SHEET_ROWS", formats._SHEET_ROWS._replace(most=99))
    assert "write .csv or .parquet instead" in desk.refused("export m --out a.xlsx")
    assert not Path("a.xlsx").exists()


def test_a_missing_extra_is_refused_before_any_work(model, monkeypatch):
    for module in ("openpyxl", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "neotaxa[excel]" in model.refused("ingest m none.npz --out new/a.xlsx")
    assert "neotaxa[parquet]" in model.refused("predict m none.npz --out new/a.parquet")
    assert not Path("new").exists()


def test_export_adds_each_labelled_row_once_if_asked(opened, desk):
    opened.label("probe.npz")
    opened.label(opened.rows("c0").head(40), as_class="c1")
    opened.split("c2")
    desk("export m --labelled --out all.csv")
    rows, listed = read_table("all.csv"), opened.rows()
    assert (len(opened.export()), len(rows)) == (150, 120 + 150 + 60)
    assert sorted((row["row_id"], row["class_name"]) for row in rows) == sorted(
        zip(listed.row_id, listed.class_name, strict=True)
    )
    assert opened.export(labelled=True).row_id.tolist() == [row["row_id"] for row in rows]
    assert "no class_name in all.csv was changed" in desk("label m all.csv")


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
