"""Tiny models of each family, against their libraries' own feature extraction."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from neotaxa import InputError, embed
from neotaxa.encoders.image import Vision
from neotaxa.encoders.lookup import encoder_for
from neotaxa.live.snapshot import Snapshot
from neotaxa.storage.encoder_version import Version

from desks import Desk
from models import picture, write_pictures

PICTURES = [picture(0, size=(32, 32)), picture(1, size=(48, 32))]
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "patch_size": 8}
SMALL |= {"num_hidden_layers": 1, "image_size": 32, "initializer_range": 0.2}
SQUARE = {"size": {"height": 32, "width": 32}}


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setenv("NEOTAXA_FLOAT32", "1")


@pytest.fixture
def library():
    with warnings.catch_warnings(action="ignore"):
        import transformers

        torch.manual_seed(0)
        yield transformers


def saved(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor(PICTURES, return_tensors="pt")


def assert_rows(found, expected):
    np.testing.assert_allclose(found, torch.nn.functional.normalize(expected).detach(), atol=1e-4)


def as_first_built(name):
    encoder = encoder_for("images", name, torch.device("cpu"), None, Version(extraction=1))
    with pytest.warns(UserWarning, match="keeps that so that its classes still fit"):
        encoder.verify()
    return encoder.encode([*map(encoder.prepare, PICTURES)])


@pytest.mark.parametrize("family", ["Beit", "Data2VecVision", "IJepa", "Segformer"])
def test_the_rows_are_what_the_familys_classifier_reads(tmp_path, library, family):
    stages = {"hidden_sizes": [8, 16], "num_attention_heads": [1, 1], "num_encoder_blocks": 2}
    config = getattr(library, f"{family}Config")(**stages if family == "Segformer" else SMALL)
    whole = getattr(library, f"{family}ForImageClassification")(config)
    model, inputs = saved(tmp_path, whole, library.ViTImageProcessor(**SQUARE))
    model.classifier = torch.nn.Identity()
    assert_rows(embed(PICTURES, tmp_path, device="cpu").features, model(**inputs).logits)
    if family == "Beit":
        assert_rows(as_first_built(tmp_path), model.beit(**inputs).last_hidden_state[:, 0])


def test_vit_mae_masks_no_patch(tmp_path, library):
    mae = library.ViTMAEModel(library.ViTMAEConfig(**SMALL))
    model, inputs = saved(tmp_path, mae, library.ViTImageProcessor(**SQUARE))
    found = embed(PICTURES, tmp_path, device="cpu").features
    model.config.mask_ratio = 0.0
    assert_rows(found, model(**inputs).last_hidden_state[:, 0])
    assert not np.allclose(as_first_built(tmp_path), found, atol=1e-3)


def test_siglip2_keeps_each_images_shape(tmp_path, library):
    text = {key: value for key, value in SMALL.items() if not key.endswith(("h_size", "ge_size"))}
    config = library.Siglip2Config(text_config=text, vision_config=SMALL | {"num_patches": 16})
    processor = library.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
    model, inputs = saved(tmp_path, library.Siglip2Model(config), processor)
    expected = model.get_image_features(**inputs).pooler_output
    assert_rows(embed(PICTURES, tmp_path, device="cpu").features, expected)
    with pytest.raises(InputError, match="takes no --size"):
        embed(PICTURES, tmp_path, size=64)


@pytest.mark.parametrize(("name", "keys"), [("test_resnet", {}), ("test_vit", {"img_size": 48})])
def test_a_timm_model_takes_another_size(tmp_path, library, name, keys):
    import timm

    model = timm.create_model(name)
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    saved_config = json.loads((tmp_path / "config.json").read_text())
    saved_config.pop("model_args", None)  # The hub's have none, and transformers rejects these.
    (tmp_path / "config.json").write_text(json.dumps(saved_config))
    overlay = {"file": str(tmp_path / "model.safetensors")}
    resized = timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=0, **keys)
    config = timm.data.resolve_model_data_config(model) | {"input_size": 48, "crop_pct": 1}
    image = picture(0, size=(48, 48))
    expected = resized.eval()(timm.data.create_transform(**config)(image)[None])
    assert_rows(embed([image], tmp_path, size=48, device="cpu").features, expected)


def test_a_model_without_a_vector_for_an_image_is_refused_by_name(tmp_path, library):
    sizes = {"hidden_sizes": [8], "depths": [1], "num_encoder_blocks": 1}
    model = library.PoolFormerModel(library.PoolFormerConfig(**sizes))
    saved(tmp_path, model, library.ViTImageProcessor(**SQUARE))
    with pytest.raises(InputError, match="is a poolformer model"):
        embed(PICTURES, tmp_path)


def test_any_other_failure_of_a_model_is_one_line(vision, monkeypatch):
    monkeypatch.setattr(Vision, "_pooled", lambda self, output: output.absent)
    with pytest.raises(InputError, match=r"^cannot embed with .* at --size 48: .*'absent'$"):
        embed(PICTURES, vision, size=48)


def test_openai_weights_get_their_activation_whatever_the_name(
    tmp_path, library, clip, monkeypatch
):
    import open_clip

    config = json.loads((clip / "open_clip_config.json").read_text())["model_cfg"]
    quick, slow = open_clip.CLIP(**config, quick_gelu=True), open_clip.CLIP(**config)
    slow.load_state_dict(quick.state_dict())
    save_file(quick.state_dict(), tmp_path / "weights.safetensors")
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-32", config)
    for module in ("encoder", "clip"):
        found = tmp_path / "weights.safetensors"
        monkeypatch.setattr(f"neotaxa.encoders.{module}.hub_file", lambda *_, file=found: file)
    pixels = torch.stack([*map(open_clip.image_transform(32, is_train=False), PICTURES)])
    found = embed(PICTURES, "ViT-B-32/openai", device="cpu").features
    assert_rows(found, quick.encode_image(pixels))
    assert_rows(as_first_built("ViT-B-32/openai"), slow.encode_image(pixels))
    assert not np.allclose(found, as_first_built("ViT-B-32/openai"), atol=1e-4)


def test_float32_switches_tf32_off_while_it_encodes(vision, monkeypatch):
    def is_on():
        if hasattr(cudnn := torch.backends.cudnn, "conv"):
            return cudnn.conv.fp32_precision == "tf32"
        return cudnn.allow_tf32

    seen, forward = set(), Vision._forward
    monkeypatch.setattr(Vision, "_forward", lambda *given: seen.add(is_on()) or forward(*given))
    embed(PICTURES, vision)
    assert (seen, is_on()) == ({False}, True)


@pytest.mark.parametrize("family", ["Beit", "ViT"])
def test_embeddings_of_the_two_extractions_are_mixed_only_if_they_agree(library, neotaxa, family):
    desk, config = Desk(neotaxa), getattr(library, f"{family}Config")(**SMALL)
    saved(
        "encoder", getattr(library, f"{family}Model")(config), library.ViTImageProcessor(**SQUARE)
    )
    write_pictures(Path("photos"), ["a/1.png", "b/1.png"])
    desk("embed photos --encoder encoder --out new.npz")
    with np.load("new.npz") as new:
        np.savez("old.npz", **{key: new[key] for key in new if key != "encoder_version"})
    desk("init m old.npz --strategy frozen")
    if family == "Beit":
        assert "another version of" in desk.refused("label m new.npz --class c")
    else:
        desk("label m new.npz --class c")
        assert Snapshot(Path("m")).journal.setup.version.fingerprint
        desk("embed photos --encoder encoder --size 48 --out large.npz")
        assert "another --size" in desk("predict m large.npz --out p.csv")
