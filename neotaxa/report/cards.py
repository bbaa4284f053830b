"""A discovered class or an emerging group as a card."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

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
    own_folders: Sequence[str | None] = ()
    """In place of `image_folder`, one for each typical item."""

    def examples(self) -> list[tuple[str, str | None]]:
        """Each typical item as text, and as a picture if it can be had."""
        if all(isinstance(item, int) for item in self.typical):
            return [(f"Typical rows: {', '.join(map(str, self.typical))}", None)] * bool(
                self.typical
            )
        folders = self.own_folders or [self.image_folder] * len(self.typical)
        texts = map(str, self.typical)
        return [
            (text, _thumbnail(Path(folder, text.replace("\\", "/"))) if folder else None)
            for text, folder in zip(texts, folders, strict=True)
        ]


def _thumbnail(path: Path) -> str | None:
    from PIL import ImageOps

    try:
        image = ImageOps.fit(opened(path), (_SIDE, _SIDE))
    except UnreadableError:  # The images have moved since they were embedded.
        return None
    image.save(content := io.BytesIO(), "WEBP")
    return "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
