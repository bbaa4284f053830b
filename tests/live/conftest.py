import shutil

import pytest

from neotaxa import Model

from desks import Desk, tickets, write_rows


@pytest.fixture
def desk(neotaxa):
    return Desk(neotaxa)


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    write_rows(folder / "labelled.npz", range(4))
    write_rows(folder / "probe.npz", range(6), 10, seed=9)
    write_rows(folder / "week.npz", range(5), seed=1)
    Model.create(folder / "m", folder / "labelled.npz", probe=folder / "probe.npz")
    return folder


@pytest.fixture
def model(desk, started, tmp_path):
    """A desk whose model knows c0 to c3. `week.npz` adds c4, and `probe.npz` c4 and c5."""
    shutil.copytree(started, tmp_path, dirs_exist_ok=True)
    return desk


@pytest.fixture
def opened(model):
    """That model in Python, after its first week."""
    (opened := Model.open("m")).ingest("week.npz")
    return opened


@pytest.fixture
def support(sentences, tmp_path, monkeypatch):
    """A model of texts that knows three topics, after a week that brought a fourth."""
    monkeypatch.chdir(tmp_path)
    keys = {"encoder": sentences, "id_column": "ticket"}
    model = Model.create("m", tickets(range(3), 0).assign(label=lambda t: t.topic), **keys)
    model.ingest(tickets(range(4), 1), new=1)
    return model
