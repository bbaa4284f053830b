import shutil

import pytest

from neotaxa import Model

from desks import Desk, write_rows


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
