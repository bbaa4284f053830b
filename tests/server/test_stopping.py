import io
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import httpx
import numpy as np
import pytest

from neotaxa import Model

from worlds import blobs

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")

HELD_IN_MID_WRITE = """
import time
from neotaxa.live.commands import ingest

def held(*arguments, record=ingest.record_stage):
    record(*arguments)
    print("held", flush=True)
    time.sleep(600)

ingest.record_stage = held
"""
HASTY = "import neotaxa.server.application as served; served.GRACE = 0.2"


@pytest.fixture
def model(tmp_path):
    x, axes = blobs(range(4))
    return Model.create(tmp_path / "m", x, labels=axes, strategy="frozen", device="cpu")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """A function that lists the uploads in the temporary folder."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: sorted(file.name for file in folder.rglob("*.npz"))


@pytest.fixture
def start(model, temporary):
    """Runs the command after some lines of Python. Returns its process and its link."""
    with ExitStack() as ending:

        def started(lines):
            flags = ["serve", model.folder, "--port", "0", "--token", "t", "--device", "cpu"]
            command = [sys.executable, "-c", f"{lines}\nfrom neotaxa.cli import main\nmain()"]
            server = subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True)
            ending.callback(ending.enter_context(server).kill)
            return server, httpx.URL(server.stdout.readline().strip())

        yield started


def stalled_upload(link, temporary):
    connection = socket.create_connection((link.host, link.port))
    head = "POST /api/upload?name=stalled.npz HTTP/1.1\r\nHost: localhost\r\n"
    connection.sendall(f"{head}Authorization: Bearer t\r\nContent-Length: 9\r\n\r\nPK".encode())
    end = time.monotonic() + 60
    while "stalled.npz" not in temporary():
        assert time.monotonic() < end
        time.sleep(0.02)
    return connection


@pytest.mark.parametrize(
    ("name", "lines"),
    [("SIGTERM", HASTY), pytest.param("SIGINT", "", marks=pytest.mark.slow)],
    ids=["SIGTERM", "Ctrl-C"],
)
def test_a_signal_stops_it_during_uploads_and_leaves_none(start, model, temporary, name, lines):
    server, link = start(HELD_IN_MID_WRITE + lines)
    np.savez(rows := io.BytesIO(), features=blobs(range(5), seed=1)[0])
    keys = {"headers": {"authorization": "Bearer t"}, "trust_env": False, "timeout": 60}
    httpx.post(link.join("/api/upload?name=long.npz"), content=rows.getvalue(), **keys)
    assert server.stdout.readline() == "held\n"
    with stalled_upload(link, temporary):
        assert temporary() == ["long.npz", "stalled.npz"]
        server.send_signal(signal.Signals[name])
        assert server.wait(10) == 0
    assert (temporary(), model.snapshot, len(model.rows())) == ([], 1, 120)
    assert len(model.ingest(blobs(range(5), seed=1)[0]).stages) == 1


def test_a_start_removes_the_upload_of_a_killed_server_only(start, serve, model, temporary):
    server, link = start("")
    with stalled_upload(link, temporary):
        assert serve(model.folder).get("/api/health").is_success
        assert temporary() == ["stalled.npz"]
        server.kill()
        server.wait()
    assert serve(model.folder).get("/api/health").is_success
    assert temporary() == []


def test_an_idle_server_stops_at_once_and_runs_its_exit_handlers(start):
    server, link = start("import atexit; atexit.register(print, 'tidied')")
    assert httpx.get(link, trust_env=False, timeout=60).is_success
    server.terminate()
    assert (server.wait(4), server.stdout.read()) == (0, "tidied\n")
