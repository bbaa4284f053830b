"""A model stays with the weights that it was built on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from neotaxa import Engine, InputError, embed
from neotaxa.storage import snapshots

from desks import read_table
from models import write_pictures

CHANGED = "now gives other embeddings than the model was built on"


def retrain(folder):
    tensors = load_file(weights := Path(folder, "model.safetensors"))
    save_file({k: v.flip(0) if "word_emb" in k else v.clone() for k, v in tensors.items()}, weights)


def as_format_1(model):
    """With the version that such a model is read with. Nothing else matters here."""
    folder = max(Path(model).glob("snapshot-*"))
    journal, manifest = (
        json.loads((folder / f"{n}.json").read_text()) for n in ("journal", "manifest")
    )
    journal["setup"]["version"] = {"extraction": 1}
    (folder / "journal.json").write_bytes(content := json.dumps(journal).encode())
    manifest["sha256"]["journal.json"] = snapshots.digest(content)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def weights(desk, sentences):
    Path("t.csv").write_text("text,label\nred cat,a\nmy card is lost,b\nthe fee,c\n")
    Path("week.csv").write_text("text\nblue dog\n")
    return shutil.copytree(sentences, "encoder")


def test_other_weights_under_the_same_name_are_refused_with_the_remedy(desk, weights, sentences):
    desk("init m t.csv --strategy frozen --encoder encoder")
    retrain(weights)
    desk("embed week.csv --encoder encoder --out week.npz")
    for line in ("ingest m week.csv", "predict m t.csv --out p.csv", "label m week.csv --class a"):
        assert CHANGED in desk.refused(line)
    assert "comes from other weights" in desk.refused("ingest m week.npz")
    desk("rename m a first")
    shutil.rmtree(weights)
    desk(f"ingest m week.csv --encoder {sentences}")


def test_a_model_that_began_on_embeddings_knows_their_weights(desk, weights):
    desk("embed t.csv --encoder encoder --out t.npz")
    desk("init m t.npz --strategy frozen")
    retrain(weights)
    assert CHANGED in desk.refused("ingest m week.csv")


def test_a_saved_engine_knows_its_text_encoder(weights):
    engine = Engine(text_encoder=weights)
    engine.learn_names(["red cat"])
    engine.save("e")
    retrain(weights)
    with pytest.raises(InputError, match=CHANGED):
        Engine.load("e").learn_names(["the fee"])


@pytest.mark.parametrize("write", ["ingest m week.csv", "rename m a first"])
def test_a_format_1_model_takes_its_fingerprint_at_its_next_write(desk, weights, write):
    desk("init m t.csv --strategy frozen --encoder encoder")
    as_format_1("m")
    assert "warning" not in desk(write)
    retrain(weights)
    assert CHANGED in desk.refused("predict m t.csv --out p.csv")


def test_a_format_1_model_reads_deep_images_as_it_did_and_says_so(desk, vision):
    write_pictures(Path("photos"), ["a/1.png", "b/1.png"])
    desk(f"init m photos --strategy frozen --encoder {vision}")
    Image.fromarray(np.arange(16_000, dtype=np.uint16).reshape(100, -1)).save("deep.tif")
    assert "warning" not in desk("predict m deep.tif --out p.csv")
    as_format_1("m")
    assert "1 images of over 8 bits were read too dark" in desk("predict m deep.tif --out p.csv")


def test_a_hub_model_is_pinned_and_cached_by_its_revision(desk, weights, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = Path("hub/models--owner--tiny")
    (repository / "refs").mkdir(parents=True)

    def publish(commit):
        shutil.copytree(weights, repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)

    publish("a" * 40)
    first = embed(["red cat"], "owner/tiny").features
    desk("init m t.csv --strategy frozen --encoder owner/tiny")
    desk("predict m t.csv --out before.csv")
    retrain(weights)
    publish("b" * 40)
    assert not np.allclose(embed(["red cat"], "owner/tiny").features, first, atol=1e-2)
    desk("predict m t.csv --out after.csv --no-cache")
    assert read_table("after.csv") == read_table("before.csv")
    assert CHANGED in desk.refused("ingest m week.csv --encoder owner/tiny")
