import json

import pytest
from torch import nn

from neotaxa import Engine, InputError, Strategy
from neotaxa.strategies.happy import SimGCD

from worlds import QUICK_HAPPY, Scripted, blobs, by_axis, contents, trained, views_of

X, _ = blobs(range(5), seed=1)


@pytest.mark.parametrize("strategy", ["happy", "kmeans", "scout"])
def test_a_loaded_engine_goes_on_as_the_original_would(tmp_path, strategy):
    engine = trained(strategy, views=True, seed=3)
    engine.feed(X[:50], views=views_of(X[:50]), items=[f"t{i}" for i in range(50)])
    engine.save(tmp_path)
    loaded = Engine.load(tmp_path, "cpu")
    assert loaded.strategy.settings == engine.strategy.settings
    results = []
    for each in (engine, loaded):
        each.feed(X[50:], views=views_of(X[50:]))
        results.append(each.close_stage(2))
    assert contents(loaded) == contents(engine)
    assert results[0].items == results[1].items


def test_an_engine_that_has_learned_nothing_can_be_saved(tmp_path):
    Engine("happy", settings=QUICK_HAPPY).save(tmp_path)
    assert Engine.load(tmp_path).learn(*blobs(range(3))).new_classes == (0, 1, 2)


def test_an_instance_of_an_installed_strategy_is_found_again(tmp_path):
    trained(SimGCD(**QUICK_HAPPY)).save(tmp_path)
    assert type(Engine.load(tmp_path).strategy) is SimGCD
    with pytest.raises(InputError, match="saved with SimGCD, not with KMeans"):
        Engine.load(tmp_path, strategy="kmeans")


def test_a_folder_never_chooses_what_is_imported(tmp_path):
    engine = trained(Scripted(by_axis))
    engine.save(tmp_path)
    with pytest.raises(InputError, match=r"Scripted.*pass it as strategy="):
        Engine.load(tmp_path)
    assert contents(Engine.load(tmp_path, "cpu", strategy=Scripted(by_axis))) == contents(engine)


def test_only_the_last_snapshots_are_kept(tmp_path):
    engine = trained()
    for _ in range(4):
        engine.save(tmp_path, keep=2)
    names = sorted(path.name for path in tmp_path.glob("[!.]*"))
    assert names == ["current.json", "snapshot-000003", "snapshot-000004"]


def test_damage_is_noticed(tmp_path):
    with pytest.raises(InputError, match="holds no saved engine"):
        Engine.load(tmp_path)
    trained().save(tmp_path)
    tensors = next(tmp_path.rglob("*.safetensors"))
    tensors.write_bytes(tensors.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="checksum"):
        Engine.load(tmp_path)


def test_a_newer_format_is_neither_read_nor_overwritten(tmp_path):
    (tmp_path / "current.json").write_text(json.dumps({"format": 99}))
    for call in (Engine.load, trained().save):
        with pytest.raises(InputError, match=r"format 99.*upgrade"):
            call(tmp_path)


def test_a_strategy_that_is_a_module_is_saved_whole(tmp_path):
    class Net(Strategy, nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        def discover(self, stage, memory):
            return by_axis(stage, memory)

    engine = trained(Net())
    engine.save(tmp_path)
    assert Engine.load(tmp_path, "cpu", strategy=Net()).strategy.layer.bias.equal(
        engine.strategy.layer.bias
    )


def test_a_module_left_out_of_the_state_is_warned_of(tmp_path):
    engine = trained(Scripted(by_axis))
    engine.strategy.layer = nn.Linear(2, 2)
    with pytest.warns(UserWarning, match="does not save"):
        engine.save(tmp_path)
