"""Tiny encoders of each family with random weights, saved as folders, and images for them."""

import json

import numpy as np
import torch
from PIL import Image

WORDS = "a photo of this text is about red green blue cat dog bird card lost money fee my the"
WIDTH = 24


def sentence_model(folder, layers=1):
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split(), *"0123456789"]
    sizes = {"num_hidden_layers": layers, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(vocabulary), hidden_size=WIDTH, **sizes)
    BertModel(config).save_pretrained(folder / "bert")
    BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained(folder / "bert")
    SentenceTransformer(str(folder / "bert"), device="cpu").save(str(folder / "model"))
    return folder / "model"


def vision_model(folder, layers=1):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "image_size": 32,
        "patch_size": 8,
    }
    Dinov2Model(Dinov2Config(hidden_size=WIDTH, initializer_range=0.2, **sizes)).save_pretrained(
        folder
    )
    crop = {"height": 32, "width": 32}
    BitImageProcessor(size={"shortest_edge": 32}, crop_size=crop).save_pretrained(folder)
    return folder


def clip_model(folder):
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": WIDTH,
        "vision_cfg": {
            "image_size": 32,
            "layers": 1,
            "width": 16,
            "head_width": 8,
            "patch_size": 8,
        },
        "text_cfg": {"context_length": 16, "width": 16, "heads": 2, "layers": 1},
    }
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


def topic_texts(topics, rows=40, seed=0, own=4):
    """Texts in which a topic's word comes `own` times, among five digits; and their topics."""
    random, words = np.random.default_rng([seed, *topics]), WORDS.split()[7:]
    labels = random.permutation(np.repeat(list(topics), rows))
    digits = random.integers(10, size=(len(labels), 5)).astype(str)
    texts = [" ".join([words[n]] * own + [*rest]) for n, rest in zip(labels, digits, strict=True)]
    return texts, labels


def picture(seed, colour=None, size=(20, 12)):
    """Noise, around a colour if one is given."""
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3))
    return Image.fromarray((noise if colour is None else noise // 8 + colour).astype(np.uint8))


def write_pictures(root, names):
    """A different image at each of these paths."""
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed).save(root / name)
    return root
