"""A sentence model of the BERT family, run straight from its files.

Importing sentence-transformers takes ten seconds, and it pads each batch. This needs neither.
"""

import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from more_itertools import constrained_batches, flatten
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, scaled_dot_product_attention

from neotaxa.base.errors import need
from neotaxa.encoders.blocks.layers import Shapes, by_length
from neotaxa.encoders.losses import COMMON_HAN, Tokenized

WEIGHTS = "model.safetensors"
SETTINGS = (
    *("sentence_bert_config.json", "1_Pooling/config.json", "tokenizer.json"),
    *("tokenizer_config.json", "config_sentence_transformers.json", "README.md"),
)
"""What it reads beside its weights, `config.json` and `modules.json`."""
_TOKENS = {"cpu": 1024, "cuda": 2**15}
"""At a time. On a CPU they then stay in the cache."""
_TABLE = "embeddings.{}_embeddings.weight"
_PARTS = (
    *("attention.self.query", "attention.self.key", "attention.self.value", "intermediate.dense"),
    *("attention.output.dense", "attention.output.LayerNorm", "output.dense", "output.LayerNorm"),
)
_POOLINGS = {"mean": "pooling_mode_mean_tokens", "cls": "pooling_mode_cls_token"}


def settings_in(folder: Path, name: str) -> Any:
    return json.loads(file.read_bytes()) if (file := folder / name).is_file() else {}


def is_plain_bert(folder: Path) -> bool:
    """Whether its two main files describe BERT, a pooling, and at most a scaling after that."""
    config = {"position_embedding_type": "absolute"} | settings_in(folder, "config.json")
    kind = [config.get(key) for key in ("model_type", "hidden_act", "position_embedding_type")]
    modules = [each["type"].rpartition(".")[2] for each in settings_in(folder, "modules.json")]
    is_pooled = modules in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
    return is_pooled and kind == ["bert", "gelu", "absolute"]


def can_run(folder: Path) -> bool:
    has_files = all((folder / name).is_file() for name in (WEIGHTS, "tokenizer.json"))
    if not (has_files and is_plain_bert(folder) and _pooling(folder)):
        return False
    layers = range(settings_in(folder, "config.json")["num_hidden_layers"])
    parts = ["embeddings.LayerNorm", *(f"encoder.layer.{n}.{e}" for n in layers for e in _PARTS)]
    needed = {f"{part}.{each}" for part in parts for each in ("weight", "bias")}
    needed |= {*map(_TABLE.format, ("word", "position", "token_type"))}
    with safe_open(folder / WEIGHTS, "pt") as file:
        return needed <= {*map(_plain, file.keys())}


def _plain(name: str) -> str:
    return name.removeprefix("bert.")


class Bert:
    def __init__(self, folder: Path, device: torch.device) -> None:
        config, own = settings_in(folder, "config.json"), settings_in(folder, SETTINGS[0])
        self._config, self._pooling, self._device = config, _pooling(folder), device
        self._lowers = bool(own.get("do_lower_case"))
        most = settings_in(folder, "tokenizer_config.json").get("model_max_length") or torch.inf
        self._length = own.get("max_seq_length") or min(most, config["max_position_embeddings"])
        library = need("tokenizers", "texts")
        self._tokenizer = library.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._weights = {
            _plain(name): nn.Parameter(each.to(device, torch.float32), False)
            for name, each in load_file(folder / WEIGHTS).items()
        }

    def tokenized(self, texts: Sequence[str]) -> Tokenized:
        han, *ids = (each.ids for each in self._encoded([COMMON_HAN, *texts]))
        known = map(self._tokenizer.token_to_id, ("[UNK]", "<unk>"))
        return Tokenized(ids, self._most, next((e for e in known if e is not None), None), han)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """(N, d)"""
        ids = []
        for each in self._encoded(texts):
            each.truncate(self._most)
            ids.append(self._tokenizer.post_process(each).ids)
        order = sorted(range(len(ids)), key=lambda n: len(ids[n]))
        most = _TOKENS[self._device.type]
        parts = constrained_batches((ids[n] for n in order), most, strict=False)
        rows = torch.cat([*map(self._pooled, parts)])
        return rows[torch.tensor(order, device=rows.device).argsort()]

    @property
    def _most(self) -> int:
        return int(self._length - self._tokenizer.num_special_tokens_to_add(False))

    def _encoded(self, texts: Sequence[str]) -> list[Any]:
        given = [each.strip().lower() if self._lowers else each.strip() for each in texts]
        return [*self._tokenizer.encode_batch_fast(given, add_special_tokens=False)]

    def _pooled(self, ids: Sequence[Sequence[int]]) -> Tensor:
        """The texts' tokens lie one after another. Those of one length attend together."""
        shapes = [(len([*same]), length) for length, same in groupby(map(len, ids))]
        words = torch.tensor([*flatten(ids)], device=self._device)
        places = torch.tensor([*flatten(range(len(each)) for each in ids)], device=self._device)
        table = _TABLE.format
        x = self._weights[table("word")][words] + self._weights[table("token_type")][0]
        x = self._normed(x + self._weights[table("position")][places], "embeddings")
        for layer in (f"encoder.layer.{n}" for n in range(self._config["num_hidden_layers"])):
            x = self._added(x, self._attended(x, layer, shapes), f"{layer}.attention.output")
            hidden = torch.ops.aten.gelu_(self._linear(x, f"{layer}.intermediate.dense"))
            x = self._added(x, hidden, f"{layer}.output")
        parts = by_length(x, shapes)
        return torch.cat([e.mean(1) if self._pooling == "mean" else e[:, 0] for e in parts])

    def _attended(self, x: Tensor, layer: str, shapes: Shapes) -> Tensor:
        heads, mixed = (self._config["num_attention_heads"], -1), []
        three = (self._linear(x, f"{layer}.attention.self.{e}") for e in ("query", "key", "value"))
        for same_length in zip(*(by_length(each, shapes) for each in three), strict=True):
            query, key, value = (each.unflatten(2, heads).transpose(1, 2) for each in same_length)
            attended = scaled_dot_product_attention(query, key, value)
            mixed.append(attended.transpose(1, 2).reshape(-1, x.shape[1]))
        return torch.cat(mixed)

    def _added(self, x: Tensor, hidden: Tensor, name: str) -> Tensor:
        return self._normed(x.add_(self._linear(hidden, f"{name}.dense")), name)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _normed(self, x: Tensor, name: str) -> Tensor:
        weight, bias = (self._weights[f"{name}.LayerNorm.{each}"] for each in ("weight", "bias"))
        return layer_norm(x, weight.shape, weight, bias, self._config["layer_norm_eps"])


def _pooling(folder: Path) -> str | None:
    """None unless it is the mean of all tokens, or the first token."""
    said = settings_in(folder, SETTINGS[1])
    chosen = [key for key, is_on in said.items() if key.startswith("pooling_mode_") and is_on]
    modes = (e for e, key in _POOLINGS.items() if said.get("pooling_mode") == e or chosen == [key])
    return next(modes, None) if said.get("include_prompt", True) else None
