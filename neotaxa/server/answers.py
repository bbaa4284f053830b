"""Values as the server sends them."""

import json
import math
from typing import TYPE_CHECKING, Any

from starlette.responses import JSONResponse

from neotaxa.live.outcome import Outcome

if TYPE_CHECKING:
    from pandas import DataFrame


class Json(JSONResponse):
    """In ASCII, since a user's text may hold half of an emoji."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False).encode()


def rows_of(frame: "DataFrame") -> list[dict[str, Any]]:
    """With None for a missing value."""
    names, rows = [*frame.columns], frame.to_numpy(object, na_value=None).tolist()
    return [dict(zip(names, map(_finite, row), strict=True)) for row in rows]


def change(outcome: Outcome, warnings: list[str]) -> dict[str, Any]:
    return {
        "snapshot": outcome.snapshot,
        "rows": sum(stage.rows for stage in outcome.stages),
        "skipped": outcome.skipped,
        "new_classes": outcome.new_classes,
        "warnings": warnings,
    }


def _finite(cell: Any) -> Any:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
