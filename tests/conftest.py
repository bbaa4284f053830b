import gc
import os
import shlex
import warnings
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from neotaxa.cli import main

import models

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

LONG_FILES = {"test_benchmarks.py", "test_docs.py", "test_safety.py", "test_checks.py"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Long files go first, so that no worker is left with one while the other idles."""
    items.sort(key=lambda item: item.path.name not in LONG_FILES)
    for item in items:
        if {"real_data", "browser"} & {*item.fixturenames}:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def real_data():
    """The folder with cifar100-dinov2s.npz and banking77-minilm.npz."""
    if "NEOTAXA_TEST_DATA" not in os.environ:
        pytest.skip("NEOTAXA_TEST_DATA is not set")
    return Path(os.environ["NEOTAXA_TEST_DATA"])


@pytest.fixture(autouse=True)
def quick_collections():
    """Each run of a sweep collects garbage, and need not go through all the libraries' objects."""
    gc.freeze()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NEOTAXA_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def brief_penalty_trials(request, monkeypatch):
    """Synthetic classes are plain enough for one trial of each kind. Real data gets them all."""
    if "real_data" not in request.fixturenames:
        monkeypatch.setattr("neotaxa.discovery.mixture._TRIALS", 2)


@pytest.fixture
def without_reports(monkeypatch):
    """Drawing takes seconds, so tests of other things skip the page of each run."""
    for module in ("run", "sweep"):
        monkeypatch.setattr(f"neotaxa.experiment.{module}.write_report", lambda folder: None)


@pytest.fixture
def neotaxa(tmp_path, monkeypatch, capsys):
    """Runs a command line in `tmp_path`. Returns its exit status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def call(line):
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            with pytest.raises(SystemExit) as ended:
                main(shlex.split(line))
        return ended.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def sentences(tmp_path_factory):
    return _built(models.sentence_model, tmp_path_factory)


@pytest.fixture(scope="session")
def deep_sentences(tmp_path_factory):
    return _built(partial(models.sentence_model, layers=3), tmp_path_factory)


@pytest.fixture(scope="session")
def deep_vision(tmp_path_factory):
    return _built(partial(models.vision_model, layers=3), tmp_path_factory)


@pytest.fixture(scope="session")
def vision(tmp_path_factory):
    return _built(models.vision_model, tmp_path_factory)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return _built(models.clip_model, tmp_path_factory)


def _built(build, tmp_path_factory):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return build(tmp_path_factory.mktemp("encoder"))
