"""A sentence-transformers model. Texts and class names share its one tower."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from more_itertools import always_iterable
from torch import Tensor, nn

from neotaxa.base.errors import InputError, need
from neotaxa.encoders import bert
from neotaxa.encoders.encoder import TextTower, hub_file, quietly, refuse_missing_weights
from neotaxa.encoders.losses import Tokenized, by_transformers

_MARK = "_is_hf_initialized"
_TRAINING_SCALE = 20.0
"""These models store no logit scale; this is the default of the loss that most are trained with."""
_TASKS = ("clustering", "classification", "sts")
"""Of the prompts that a model may list, those that suit, the best first."""
_E5 = re.compile(r"\be5-(small|base|large)(?!-instruct)", re.IGNORECASE)
"""These list no prompt, and were trained with one."""


class Sentences(TextTower):
    """`bert.Bert` embeds for the family that it can run. `model` is for the rest, and to train."""

    role = "a text encoder"
    _takes_eight_bits = True

    @cached_property
    def languages(self) -> frozenset[str] | None:
        """By its model card."""
        card = self._folder / "README.md" if self._folder else None
        text = card.read_text("utf-8", "replace") if card and card.is_file() else ""
        with suppress(yaml.YAMLError, AttributeError):
            head = yaml.safe_load(text.split("---")[1]) if text.startswith("---") else {}
            listed = {str(each).partition("-")[0] for each in always_iterable(head.get("language"))}
            return None if "multilingual" in listed else frozenset(listed) or None
        return None

    @cached_property
    def _folder(self) -> Path | None:
        """With all that `Bert` reads, if it is one. None if the hub does not answer."""
        if Path(self.name).is_absolute():
            return Path(self.name)
        if not (file := hub_file(self.name, ["config.json"], self.revision)):
            return None
        if not (file.parent / bert.WEIGHTS).exists():
            for name in ("modules.json", *bert.SETTINGS):
                hub_file(self.name, [name], self.revision)
            if bert.is_plain_bert(file.parent):
                hub_file(self.name, [bert.WEIGHTS], self.revision)
        return file.parent

    @cached_property
    def _bert(self) -> bert.Bert | None:
        need("tokenizers", "texts")
        with self._loading():
            is_bert = self._folder and bert.can_run(self._folder)
            return bert.Bert(self._folder, self.device) if self._folder and is_bert else None

    @cached_property
    def _prompt(self) -> str:
        said = bert.settings_in(self._folder, bert.SETTINGS[-2]) if self._folder else {}
        listed = {key.lower(): each for key, each in (said.get("prompts") or {}).items() if each}
        usual: str = listed.get(str(said.get("default_prompt_name")).lower(), "")
        if self.is_literal:
            return usual
        suited = (listed[task] for task in _TASKS if task in listed)
        return next(suited, usual or "query: " * bool(_E5.search(self.name)))

    def _load(self) -> Any:
        library = need("sentence_transformers", "texts")
        transformers = need("transformers", "texts")
        with quietly(transformers):
            model = library.SentenceTransformer(
                self.name, device="cpu", revision=self.revision, trust_remote_code=False
            )
        for inner in (each for each in model.modules() if hasattr(each, "auto_model")):
            refuse_missing_weights(_unloaded(inner.auto_model))
        if not model.supports("text"):
            raise InputError(f"{self.name} has no text tower")
        return model

    def _forward(self, prepared: Sequence[Any]) -> Tensor:
        if self._bert:
            return self._bert([self._prompt + each for each in prepared])
        # `encode` batches texts of like length together, so that little work goes on padding.
        features: Tensor = self.model.encode(
            list(prepared), prompt=self._prompt, convert_to_tensor=True, show_progress_bar=False
        )
        return features

    def tokenized(self, texts: Sequence[str]) -> Tokenized | None:
        if self._bert:
            return self._bert.tokenized(texts)
        if self.model.transformers_model is None or not self.model.max_seq_length:
            return None
        return by_transformers(self.model.tokenizer, texts, self.model.max_seq_length)

    def _tokens(self, texts: Sequence[str]) -> tuple[Any, Tensor]:
        found = self.model.preprocess([self._prompt + each for each in texts])
        inputs = {k: v.to(self.device) if isinstance(v, Tensor) else v for k, v in found.items()}
        return inputs, inputs["input_ids"]

    def _forward_tokens(self, inputs: Any) -> Tensor:
        features: Tensor = self.model(dict(inputs))["sentence_embedding"]  # It writes to the dict.
        return features

    def _token_table(self) -> nn.Module:
        if self.model.transformers_model is None:
            raise InputError(f"{self.name} is no transformer, so it has no prompts to tune")
        table: nn.Module = self.model.transformers_model.get_input_embeddings()
        return table

    def _logit_scale(self) -> float:
        return _TRAINING_SCALE


def _unloaded(transformer: Any) -> list[str]:
    """The weights that its checkpoint lacked.

    sentence-transformers passes on no loading info, but transformers marks each weight it loads.
    """
    if not any(hasattr(each, _MARK) for each in transformer.modules()):
        return []  # A release that marks otherwise must not have every model refused.
    optional = [*(getattr(transformer, "_keys_to_ignore_on_load_missing", None) or ()), "lora_"]
    weights = dict(transformer.named_parameters())
    unmarked = [name for name, each in weights.items() if not hasattr(each, _MARK)]
    return [name for name in unmarked if not any(re.search(each, name) for each in optional)]
