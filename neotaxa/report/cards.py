"""A discovered class or an emerging group as a card."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from neotaxa.encoders.contents import UnreadableError, opened

_SIDE = 96


@dataclass(frozen=True)
class Card:
    name: str
    facts: str
    typical: Sequence[int | str]
    image_folder: str | None = None
    truth: Sequence[str] = ()
    """What its rows really are, where that is known."""
    thumbnails: Sequence[bytes | None] = ()
    """In place of `image_folder`, one for each typical item."""
    volume: Sequence[int] = ()
    """Its rows in the last few periods."""

    def examples(self) -> list[tuple[str, str | None]]:
        """Each typical item as text, and as a picture if it can be had."""
        if all(isinstance(item, int) for item in self.typical):
            return [(f"Typical rows: {', '.join(map(str, self.typical))}", None)] * bool(
                self.typical
            )
        texts, folder = [*map(str, self.typical)], self.image_folder
        pictures = self.thumbnails or [
            thumbnail(Path(folder, text.replace("\\", "/"))) if folder else None for text in texts
        ]
        return [
            (text, "data:image/webp;base64," + base64.b64encode(each).decode() if each else None)
            for text, each in zip(texts, pictures, strict=True)
        ]


def thumbnail(image: Any) -> bytes | None:
    """A small square WebP of a path or a PIL image."""
    if not find_spec("PIL"):
        return None
    from PIL import ImageOps

    try:
        square = ImageOps.fit(opened(image), (_SIDE, _SIDE))
    except UnreadableError:  # The images have moved since they were embedded.
        return None
    square.save(content := io.BytesIO(), "WEBP")
    return content.getvalue()
