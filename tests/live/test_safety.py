import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from neotaxa import Model
from neotaxa.storage import snapshots
from neotaxa.storage.publishing import writing

from desks import files_in, write_rows

WRITE_STEPS = ("mkdir", "fsync", "replace", "unlink", "rmdir")

# One ingest does the imports for all kills, each of which runs in a fork.
KILLER = """
import contextlib, itertools, os, shutil, signal, sys, torch
torch.set_num_threads(1)
import neotaxa.cli
with contextlib.suppress(SystemExit):
    neotaxa.cli.main(["ingest", shutil.copytree("m", "warm"), "week.npz", "--device", "cpu"])

def fatal(call):
    def step(*arguments, **keys):
        if next(steps) == at:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*arguments, **keys)
    return step

for at in itertools.count():
    shutil.copytree("m", f"killed-{at}")
    if not (child := os.fork()):
        steps = itertools.count()
        for name in sys.argv[1:]:
            setattr(os, name, fatal(getattr(os, name)))
        neotaxa.cli.main(["ingest", f"killed-{at}", "week.npz", "--device", "cpu"])
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print("ended", status, flush=True)
    if status != -signal.SIGKILL:
        break
"""


def seen(desk, model):
    """All that a user can read of a model."""
    names = [each["name"] for each in desk.status(model)["classes"]]
    return names, desk.predicted("probe.npz", model).tolist(), desk.exported(model)


def fill_the_disk(patch, at):
    """Every write step from number `at` on fails. Returns their counter."""
    steps = itertools.count()

    def failing(call):
        def step(*arguments, **keys):
            if next(steps) >= at and call not in (unlink, rmdir):
                raise OSError(errno.ENOSPC, "No space left on device")
            return call(*arguments, **keys)

        return step

    unlink, rmdir = os.unlink, os.rmdir
    for name in WRITE_STEPS:
        patch.setattr(os, name, failing(getattr(os, name)))
    return steps


@pytest.fixture
def tight(desk):
    """A model that drops its only snapshot with each change."""
    write_rows("labelled.npz", range(4))
    write_rows("probe.npz", range(5), 4, seed=9)
    write_rows("week.npz", range(5), 15, seed=1)
    desk("init m labelled.npz --keep 1")
    return desk


@pytest.mark.parametrize(
    "line", ["ingest {} week.npz --out out.csv", "label {} week.npz", "merge {} c0 c1"]
)
def test_a_full_disk_at_any_step_leaves_the_model_as_before_or_as_after(tight, line):
    tight(line.format(shutil.copytree("m", "done")))
    after, outcomes = seen(tight, "done"), []
    assert after != seen(tight, "m")
    for at in itertools.count():
        folder = shutil.copytree("m", f"full-{at}")
        files = files_in(folder)
        with pytest.MonkeyPatch.context() as patch:
            steps = fill_the_disk(patch, at)
            code, _, error = tight.attempt(line.format(folder))
        assert code == 0 or "No space left" in error
        outcomes.append(files_in(folder) != files)
        assert seen(tight, folder) == after if outcomes[-1] else code
        if next(steps) <= at:
            break
    assert outcomes == sorted(outcomes)
    assert outcomes.count(False) > 10
    assert outcomes[-1]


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_step_of_an_ingest_leaves_the_model_as_before_or_as_after(tight):
    command = [sys.executable, "-c", KILLER, *WRITE_STEPS]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    *killed, last = (int(line[6:]) for line in said.splitlines() if line.startswith("ended"))
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)

    before, after = seen(tight, "m"), seen(tight, f"killed-{len(killed)}")
    outcomes = [[before, after].index(seen(tight, f"killed-{at}")) for at in range(len(killed))]
    assert set(outcomes) == {0, 1}
    latest = f"killed-{outcomes.index(1) - 1}"
    tight(f"ingest {latest} week.npz")
    assert seen(tight, latest)[:2] == after[:2]
    assert len(files_in(latest)) == len(files_in(f"killed-{len(killed)}"))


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
    before = seen(model, "m")
    model("ingest m week.npz")
    path = Path("m/snapshot-000002", name)
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    for line in ("status m", "ingest m probe.npz", "predict m probe.npz --out x.csv"):
        assert "is damaged" in (error := model.refused(line))
        assert "`neotaxa rollback m`" in error
    model("rollback m")
    assert seen(model, "m") == before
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
