import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from neotaxa import Model
from neotaxa.storage import snapshots
from neotaxa.storage.writer import writing

from desks import files_in, write_rows
from faults import fill_the_disk

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/live"

# One run does the imports for all kills, each of which runs in a fork.
KILLER = """
import contextlib, itertools, os, shutil, signal, sys, torch
torch.set_num_threads(1)
sys.path.insert(0, sys.argv[1])
import faults, neotaxa.cli
line = sys.argv[2]
with contextlib.suppress(SystemExit):
    neotaxa.cli.main(line.format(shutil.copytree("m", "done")).split())

for at in itertools.count():
    shutil.copytree("m", f"killed-{at}")
    if not (child := os.fork()):
        faults.kill(at)
        neotaxa.cli.main(line.format(f"killed-{at}").split())
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print("ended", status, flush=True)
    if status != -signal.SIGKILL:
        break
"""


def seen(folder):
    """All that a user can read of a model."""
    model, probe = Model.open(folder, device="cpu"), np.load("probe.npz")["features"]
    classes = model.classes()[["name", "count"]].to_csv()
    return classes, model.predict(probe).class_name.tolist(), model.export().to_csv()


@pytest.fixture
def tight(desk):
    """A model that drops its only snapshot with each change."""
    write_rows("labelled.npz", range(4))
    write_rows("probe.npz", range(5), 4, seed=9)
    write_rows("week.npz", range(5), 15, seed=1)
    desk("init m labelled.npz --keep 1")
    return desk


@pytest.mark.parametrize(
    "line",
    [
        "ingest {} later.npz --out out.csv",
        "label {} week.npz",
        "split {} c0",
        "forget {} --before 2100-01-01",
    ],
)
def test_a_full_disk_at_any_step_leaves_the_model_as_before_or_as_after(tight, line):
    write_rows("later.npz", range(6), 15, seed=2)
    tight("ingest m week.npz")
    tight(line.format(shutil.copytree("m", "done")))
    states, outcomes = [seen("m"), seen("done")], []
    assert states[0] != states[1]
    for at in itertools.count():
        folder = shutil.copytree("m", f"full-{at}")
        with pytest.MonkeyPatch.context() as patch:
            steps = fill_the_disk(patch, at)
            code, _, error = tight.attempt(line.format(folder))
        assert code == 0 or "No space left" in error
        outcomes.append(states.index(seen(folder)))
        assert code or outcomes[-1]
        if next(steps) <= at:
            break
    assert outcomes == sorted(outcomes)
    assert outcomes.count(0) > 10
    assert outcomes[-1]


def test_a_record_that_cannot_grow_names_its_file_and_keeps_its_rows(tight, monkeypatch):
    before, connect = seen("m"), sqlite3.connect

    def cramped(*arguments, **keys):
        (connection := connect(*arguments, **keys)).execute("PRAGMA max_page_count = 1")
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        code, _, error = tight.attempt("ingest m week.npz")
    assert (code, seen("m")) == (1, before)
    assert "No space left on device: 'm/record.sqlite'" in error


def test_a_failed_init_can_be_repeated(desk):
    write_rows("labelled.npz", range(4), 5)
    for at in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            fill_the_disk(patch, at)
            if desk.attempt("init m labelled.npz --strategy frozen")[0] == 0:
                break
        assert "holds no saved engine" in desk.refused("status m")
    assert at > 10
    assert len(desk.names()) == 4


def killed_at_every_step(line):
    """The model `m` as each kill leaves it. `done` is as the whole command does."""
    command = [sys.executable, "-c", KILLER, Path(__file__).parents[1], line]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    *killed, last = (int(line[6:]) for line in said.splitlines() if line.startswith("ended"))
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)
    return [f"killed-{at}" for at in range(len(killed))]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_step_of_an_ingest_that_migrates_leaves_it_before_or_after(desk, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    write_rows("later.npz", range(6), 15, seed=3, first=500)
    folders = killed_at_every_step("ingest {} later.npz --device cpu")
    states = [seen("m"), seen("done")]
    outcomes = [states.index(seen(folder)) for folder in folders]
    assert set(outcomes) == {0, 1}
    desk(f"ingest {(latest := folders[outcomes.index(1) - 1])} later.npz --device cpu")
    assert seen(latest) == states[1]
    assert len(files_in(latest)) == len(files_in("done"))
    for folder in (latest, "m"):
        desk(f"rollback {folder} --to 2")
    assert seen(latest) == seen("m")


def test_a_class_that_was_renamed_in_format_1_is_not_taken_for_discarded(tmp_path):
    status = Model.open(shutil.copytree(FORMAT_1 / "m", tmp_path / "m")).status()
    assert "parcels" in [each["name"] for each in status["classes"]]
    assert status["discarded"] == []


def test_a_forget_that_is_cut_off_at_any_step_is_completed_by_the_next_writer(desk):
    write_rows("labelled.npz", range(2), 5)
    write_rows("probe.npz", range(2), 2, seed=9)
    write_rows("week.npz", [7], 2, items=["Ann of Elm Street", "all is well"])
    desk("init m labelled.npz --strategy frozen --keep 2")
    desk("ingest m week.npz")
    for at in itertools.count():
        model = Model.open(shutil.copytree("m", f"full-{at}"))
        with pytest.MonkeyPatch.context() as patch, suppress(OSError):
            steps = fill_the_disk(patch, at)
            model.forget(["Ann of Elm Street"])
        is_hidden = len(model.export()) == 1
        model.rollback(2)
        assert len(model.export()) == 2 - is_hidden
        assert any(b"Elm Street" in each for each in files_in(model.folder).values()) != is_hidden
        if next(steps) <= at:
            break
    assert is_hidden


def test_a_second_writer_waits_its_turn_while_readers_go_on(model):
    second = threading.Thread(target=Model.open("m").rename, args=("c0", "cards"))
    with pytest.warns(UserWarning, match="waiting for another process"), writing(Path("m")):  # noqa: PT031
        second.start()
        second.join(1.5)
        assert second.is_alive()
        assert model.names()[0] == "c0"
        assert len(model.predicted("probe.npz")) == 60
    second.join()
    assert model.names()[0] == "cards"


def test_a_reader_whose_snapshot_is_dropped_takes_the_next(tight, monkeypatch):
    read_files = snapshots.read_files

    def overtaken(folder, number):
        monkeypatch.setattr(snapshots, "read_files", read_files)
        Model.open(folder).rename("c0", "cards")
        return read_files(folder, number)

    monkeypatch.setattr(snapshots, "read_files", overtaken)
    assert tight.names()[0] == "cards"


@pytest.mark.parametrize(
    "name", ["tensors.safetensors", "engine.json", "journal.json", "manifest.json"]
)
def test_damage_is_noticed_and_the_advice_mends_it(model, name):
    before = seen("m")
    model("ingest m week.npz")
    path = Path("m/snapshot-000002", name)
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    for line in ("status m", "ingest m probe.npz", "predict m probe.npz --out x.csv"):
        assert "is damaged" in (error := model.refused(line))
        assert "`neotaxa rollback m`" in error
    model("rollback m")
    assert seen("m") == before
    model("ingest m week.npz")
    assert list(model.names())[4:] == [5]


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("{")])
def test_a_lost_pointer_is_rebuilt_with_its_id_counter(model, lose):
    model("ingest m week.npz")
    lose(Path("m/current.json"))
    assert "--to N" in model.refused("ingest m probe.npz")
    assert "holds a model already" in model.refused("init m labelled.npz")
    model("rollback m --to 1")
    model("ingest m week.npz")
    assert list(model.names())[4:] == [5]


@pytest.mark.parametrize("line", ["status m", "ingest m week.npz", "rollback m --to 1"])
def test_a_newer_format_is_refused(model, line):
    Path("m/current.json").write_text(json.dumps({"format": 99}))
    assert "upgrade neotaxa" in model.refused(line)
