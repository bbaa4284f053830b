import pytest

from neotaxa import Engine, InputError

SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
from pydantic import PositiveInt
from neotaxa import Strategy

class Mine(Strategy):
    @dataclass
    class Settings:
        size: PositiveInt = 1

    def discover(self, stage, memory): ...

class Unrecorded(Mine):
    def __init__(self, cut=0.5): ...

class Forgetful(Mine):
    def state_dict(self): ...

class Unfinished(Strategy): ...

class Greedy(Mine):
    requires = frozenset({"view"})
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_strategy(tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text(SOURCE)
    (tmp_path / "my_module.py").write_text(SOURCE)
    (tmp_path / "typo.py").write_text("def")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("reference", ["random.py:Mine", "my_module:Mine"])
def test_a_strategy_loads_from_a_file_or_a_module(reference):
    assert Engine(reference, settings={"size": "4"}).strategy.settings.size == 4


def test_a_key_may_carry_its_strategys_name():
    assert Engine("happy", settings={"happy.lr": 0.5}).strategy.settings.lr == 0.5


@pytest.mark.parametrize(
    ("reference", "settings", "message"),
    [
        ("hapy", {}, "unknown strategy 'hapy'; did you mean 'happy'"),
        ("happy", {"epoch": 1}, "did you mean 'epochs'"),
        ("frozen", {"lr": 1}, "there are none"),
        ("random.py:Mine", {"size": 0}, "greater than 0"),
        ("random.py:Mien", {}, "did you mean 'Mine'"),
        ("random.py:Unrecorded", {"cut": 1}, "unknown setting 'cut'"),
        ("random.py:Forgetful", {}, "needs load_state_dict"),
        ("happy", {True: 1}, "unknown setting 'True'"),
        ("random.py", {}, "name the class"),
        ("gone.py:Mine", {}, "no strategy file"),
        ("typo.py:Mine", {}, "cannot import"),
        ("no_such_module:Mine", {}, "cannot import"),
        ("pathlib:Path", {}, "not a subclass"),
        ("random.py:Unfinished", {}, "must define discover"),
        ("random.py:Greedy", {}, "did you mean 'views'"),
    ],
)
def test_a_bad_reference_names_the_cause(reference, settings, message):
    with pytest.raises(InputError, match=message):
        Engine(reference, settings=settings)
