"""Frozen encoders, by hub name or local folder. None loads its model until it must encode."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from neotaxa.base.errors import InputError
from neotaxa.encoders.clip import Clip
from neotaxa.encoders.encoder import Encoder, TextTower
from neotaxa.encoders.image import Vision
from neotaxa.encoders.languages import MULTILINGUAL, main_languages
from neotaxa.encoders.migrations import as_of
from neotaxa.encoders.text import Sentences
from neotaxa.storage.encoder_version import Kind, Version

DEFAULTS = {"images": "facebook/dinov2-small", "texts": "sentence-transformers/all-MiniLM-L6-v2"}

# Asking open_clip for its architectures would import it, which takes longer than a cached run.
_OPEN_CLIP = re.compile(
    r"hf-hub:|(ViT-|ViTamin-|RN\d|convnext_|coca_|EVA0|MobileCLIP|PE-Core-|nllb-clip-|"
    r"[\w-]*roberta[\w-]*-ViT-)[\w.-]*(/|$)"
)


def full_name(name: object) -> str:
    """One spelling for each encoder: a folder's whole path, or a hub name with its owner."""
    if not isinstance(name, str | PathLike):
        raise InputError(f"an encoder is a name, a folder or a Backbone, not {type(name).__name__}")
    folder, name = Path(name).expanduser(), str(name).strip()
    if name and folder.is_dir():
        return str(folder.resolve())
    if not name or folder.is_absolute() or name.startswith((".", "~")):
        raise InputError(f"there is no encoder folder {name!r}")
    return name if "/" in name or _OPEN_CLIP.match(name) else f"sentence-transformers/{name}"


def same_encoder(a: str | Path, b: str | Path) -> bool:
    """Whether two names agree. A folder need not exist on this machine."""
    a, b = (full_name(n) if Path(n).is_dir() else str(n).removeprefix("hf-hub:") for n in (a, b))
    return a.removeprefix("sentence-transformers/") == b.removeprefix("sentence-transformers/")


def stands_for(named: str | Path, recorded: str) -> bool:
    """Whether `named` may be the `recorded` encoder: the same one, or its folder after a move."""
    has_moved = Path(recorded).is_absolute() and not Path(recorded).exists()
    return has_moved or same_encoder(named, recorded)


def default_for(kind: Kind, first: Sequence[Any]) -> str:
    """The encoder for a first input."""
    is_foreign = kind == "texts" and main_languages(first, ["en"])
    return MULTILINGUAL if is_foreign else DEFAULTS[kind]


def encoder_for(
    kind: Kind,
    name: str | Path | None,
    device: torch.device,
    size: int | None,
    version: Version | None = None,
) -> Encoder:
    """The encoder that `name` stands for, given what it is to read."""
    if kind == "texts":
        if size:
            raise InputError("--size is for images, and the input holds texts")
        return text_tower(name or DEFAULTS[kind], device, version)
    name = full_name(name or DEFAULTS[kind])
    return as_of(version, Clip if is_clip(name) else Vision)(name, device, size, version)


def text_tower(name: str | Path, device: torch.device, version: Version | None = None) -> TextTower:
    name = full_name(name)
    tower = as_of(version, Clip if is_clip(name) else Sentences)(name, device, None, version)
    assert isinstance(tower, TextTower)
    return tower


class Loaded:
    """Hands out the same encoder each time it can, so that its model is loaded once."""

    def __init__(self) -> None:
        self._last: tuple[object, Encoder] | None = None

    def get(
        self,
        kind: Kind,
        name: str | Path | None,
        device: torch.device,
        size: int | None,
        version: Version | None = None,
    ) -> Encoder:
        """As `encoder_for`."""
        new = encoder_for(kind, name, device, size, version)
        key = type(new), new.name, device, size, new.version.extraction
        if self._last and self._last[0] == key:
            old = self._last[1]
            is_loaded = old.is_verified and not new.version.contradicts(old.version)
            if is_loaded or old.version == new.version:
                return old
        self._last = key, new
        return new

    def tower(
        self, name: str, device: torch.device, size: int | None, version: Version | None
    ) -> TextTower:
        """As `text_tower`. size: that at which the same encoder reads images."""
        found = self.get("images" if is_clip(name) else "texts", name, device, size, version)
        assert isinstance(found, TextTower)
        return found


def is_clip(name: str) -> bool:
    return bool(_OPEN_CLIP.match(name)) or Path(name, "open_clip_config.json").is_file()
