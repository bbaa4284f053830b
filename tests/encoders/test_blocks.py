"""The last blocks, and the cache of their input."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from neotaxa import Engine, InputError
from neotaxa.encoders.blocks.activations import Activations
from neotaxa.encoders.blocks.cut import Cut
from neotaxa.encoders.cache import cache_folder
from neotaxa.encoders.lookup import encoder_for
from neotaxa.encoders.views import PLAIN, View

from models import picture
from worlds import QUICK_HAPPY

CPU = torch.device("cpu")
TEXTS = ["red cat", "my card is lost 1 2 3", "dog", "blue bird", "red cat"]
PICTURES = [picture(seed) for seed in range(4)]


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setenv("NEOTAXA_FLOAT32", "1")


@pytest.mark.parametrize(
    ("model", "n_blocks"),
    [
        ("deep_sentences", 1),
        ("deep_sentences", 3),
        ("deep_vision", 1),
        ("deep_vision", 2),
        ("clip", 1),
        ("resnet", 1),
        ("resnet", 3),
        ("timm_resnet", 2),
    ],
)
def test_untrained_blocks_give_the_encoders_rows(model, n_blocks, request):
    kind, contents = ("texts", TEXTS) if "sentences" in model else ("images", PICTURES)
    encoder = encoder_for(kind, request.getfixturevalue(model), CPU, None)
    activations, rows = (
        Activations(encoder, n_blocks),
        encoder.encode([*map(encoder.prepare, contents)]),
    )
    for keep in (False, True):
        found = activations.through(activations.cut.blocks(), contents, keep)
        assert torch.allclose(found, rows, atol=2e-3)


def test_many_tokens_are_trained_on_in_parts_with_the_same_gradients(deep_sentences, monkeypatch):
    activations, found = Activations(encoder_for("texts", deep_sentences, CPU, None), 2), []
    for most in (8192, 10):
        monkeypatch.setattr("neotaxa.encoders.blocks.layers._MOST_TOKENS", most)
        (blocks := activations.cut.blocks())(activations.fresh(TEXTS, PLAIN))[:, 0].sum().backward()
        found.append(blocks.layers[0].up.weight.grad)
    assert torch.allclose(*found, atol=1e-6)


def test_blocks_in_bfloat16_stay_close_and_train(deep_sentences):
    activations = Activations(encoder_for("texts", deep_sentences, CPU, None), 2)
    blocks, tokens = activations.cut.blocks(), activations.fresh(TEXTS, PLAIN)
    exact, blocks.is_mixed = blocks(tokens).detach(), True
    (cosines := (blocks(tokens) * exact).sum(1)).sum().backward()
    assert cosines.min() > 0.999
    assert all(each.grad.dtype == torch.float32 for each in blocks.parameters())


@pytest.mark.parametrize("model", ["deep_sentences", "deep_vision"])
def test_the_folded_block_has_the_output_and_the_gradients_of_the_whole_one(model, request):
    kind = "texts" if "sentences" in model else "images"
    block = Cut(encoder_for(kind, request.getfixturevalue(model), CPU, None), 1).blocks().layers[0]
    torch.manual_seed(0)
    for parameter in block.parameters():
        parameter.data.normal_(std=0.3)
    tokens, weights = (torch.randn(5, 7, 24) + 0.5).requires_grad_(), torch.randn(5, 24)
    whole = block(tokens.flatten(0, 1), [(5, 7)], lambda length: None).view(5, 7, 24)[:, 0]
    folded = block.first_token(tokens, None)
    assert torch.allclose(folded, whole, atol=1e-5)
    # A key's bias adds the same to all of a query's logits, so folding drops it.
    inputs = [tokens, *(each for name, each in block.named_parameters() if name != "key.bias")]
    gradients = (torch.autograd.grad((each * weights).sum(), inputs) for each in (folded, whole))
    for own, expected in zip(*gradients, strict=True):
        assert torch.allclose(own, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:too few labelled rows")
@pytest.mark.parametrize("model", ["resnet", "timm_resnet"])
def test_a_resnets_last_block_trains_with_its_batch_norms_fixed(model, request, tmp_path):
    keys = {"encoder": request.getfixturevalue(model), "train_blocks": 1}
    engine = Engine("happy", settings=QUICK_HAPPY, **keys)
    engine.learn(PICTURES, [0, 0, 1, 1])
    first, now = engine.embedder.blocks({}).state_dict(), engine.state.block_weights
    moved = {key.rpartition(".")[2] for key in now if not torch.equal(first[key], now[key])}
    assert moved == {"weight", "bias"}
    engine.save(tmp_path)
    odds = Engine.load(tmp_path).predict_proba(PICTURES[:1])
    np.testing.assert_allclose(odds, engine.predict_proba(PICTURES)[:1], atol=1e-2)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    from transformers import ConvNextImageProcessor, ResNetConfig, ResNetModel

    folder, config = tmp_path_factory.mktemp("resnet"), {"hidden_sizes": [16, 24], "depths": [2, 2]}
    torch.manual_seed(0)
    ResNetModel(ResNetConfig(embedding_size=8, **config)).save_pretrained(folder)
    ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def timm_resnet(tmp_path_factory):
    import timm

    torch.manual_seed(0)
    model, folder = timm.create_model("test_resnet"), tmp_path_factory.mktemp("timm")
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_args": {}}))
    return folder


@pytest.fixture
def texts_encoder(deep_sentences):
    return encoder_for("texts", deep_sentences, CPU, None)


def counted(activations, monkeypatch):
    """The texts that reach the frozen blocks."""
    seen, run = [], activations.cut.activations
    monkeypatch.setattr(
        activations.cut, "activations", lambda texts: seen.extend(texts) or run(texts)
    )
    return seen


def test_the_frozen_blocks_run_once_for_each_view(texts_encoder, monkeypatch):
    first = Activations(texts_encoder, 1)
    seen = counted(first, monkeypatch)
    plain, view = (first.of(TEXTS, View(number))([0, 1]) for number in (0, 1))
    assert len(seen) == 2 * len(set(TEXTS))
    assert view.shape[1] < plain.shape[1]

    later = Activations(texts_encoder, 1)
    seen = counted(later, monkeypatch)
    assert torch.equal(later.of(TEXTS[::-1], PLAIN)([4, 3]), plain)
    assert not seen
    assert not torch.equal(Activations(texts_encoder, 2).of(TEXTS, PLAIN)([0, 1]), plain)


def test_activations_past_the_limit_are_computed_once_and_the_cache_stays_within_it(
    texts_encoder, monkeypatch
):
    monkeypatch.setenv("NEOTAXA_CACHE_GB", "0.00005")
    activations = Activations(texts_encoder, 1)
    texts = [f"my card is lost {n}" for n in range(400)]
    expected, seen = activations.fresh(texts, PLAIN), counted(activations, monkeypatch)
    for _ in range(2):
        assert torch.allclose(activations.of(texts, PLAIN)(np.arange(400)), expected, atol=5e-3)
    assert len(seen) == 400
    assert 0 < sum(path.stat().st_size for path in cache_folder().iterdir()) <= 50_000

    seen = counted(later := Activations(texts_encoder, 1), monkeypatch)
    later.of(texts, PLAIN)
    assert len(seen) < 400


@pytest.mark.parametrize("free", [0, 1000])
def test_activations_that_the_disk_has_no_room_for_are_computed_when_needed(
    texts_encoder, free, monkeypatch
):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free))
    activations = Activations(texts_encoder, 1)
    mapped = activations.of(TEXTS, PLAIN)
    assert torch.allclose(mapped(np.arange(5)), activations.fresh(TEXTS, PLAIN), atol=5e-3)
    assert len(mapped([])) == 0
    assert not [*cache_folder().iterdir()]


def test_without_the_cache_nothing_is_left_there(texts_encoder):
    assert len(Activations(texts_encoder, 1, is_cached=False).of(TEXTS, PLAIN)([0])) == 1
    assert not [*cache_folder().iterdir()]


def test_too_many_blocks_and_other_architectures_are_refused(texts_encoder, tmp_path):
    from transformers import BitImageProcessor, ConvNextConfig, ConvNextModel

    with pytest.raises(InputError, match="has 3 blocks, so 4 cannot"):
        Cut(texts_encoder, 4)
    config = ConvNextConfig(num_stages=1, hidden_sizes=[8], depths=[1])
    torch.nn.init.normal_((model := ConvNextModel(config)).layernorm.weight)
    model.save_pretrained(tmp_path)
    BitImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot be trained; those of BERT"):
        Cut(encoder_for("images", tmp_path, CPU, None), 1)


def test_clips_prompts_share_their_start_and_keep_their_rows(clip, monkeypatch):
    monkeypatch.setattr("neotaxa.encoders.clip._SHARING", 2)
    tower = encoder_for("texts", clip, CPU, None)
    texts = [f"a photo of {name}." for name in ("cat", "a red pickup truck", "sea lion")]
    prompts = tower.prompts("a photo of", texts)
    assert torch.allclose(prompts.encode(prompts.context), tower.encode(texts), atol=1e-5)
    changed = tower.encode([text.replace("photo", "sketch") for text in texts])
    other = tower.prompts("a sketch of", [text.replace("photo", "sketch") for text in texts])
    assert torch.allclose(prompts.encode(other.context), changed, atol=1e-5)
