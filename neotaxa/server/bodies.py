"""What the API takes and answers. Its descriptions go into the OpenAPI document."""

import io
import json
import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, Field, FiniteFloat, StrictInt
from starlette.responses import JSONResponse

from neotaxa.base.errors import InputError
from neotaxa.data.dates import Period
from neotaxa.encoders.contents import image_file
from neotaxa.live.outcome import Outcome

if TYPE_CHECKING:
    from pandas import DataFrame

Which = Annotated[StrictInt | str, Field(description="A class's id or name.")]
Cell = str | FiniteFloat | int | bool | None


class Body(BaseModel, extra="forbid"):
    pass


class Rows(Body):
    """Exactly one of `texts`, `images`, `embeddings` and `table`."""

    texts: list[str] | None = None
    images: list[Base64Bytes] | None = Field(None, description="Image files, in Base64.")
    embeddings: list[list[FiniteFloat]] | None = None
    table: list[dict[str, Cell]] | None = Field(None, description="Rows with a column of texts.")

    def given(self) -> Any:
        """As `Model` takes them."""
        parts = self.texts, self.images, self.embeddings, self.table
        if sum(part is not None for part in parts) != 1 or not any(parts):
            raise InputError("send some rows, as one of texts, images, embeddings and table")
        if self.embeddings and len({*map(len, self.embeddings)}) > 1:
            raise InputError("the embeddings differ in length")
        if self.table:
            import pandas as pd

            return pd.DataFrame(self.table, dtype=object)
        return (
            [_picture(*each) for each in enumerate(self.images or ())]
            or self.texts
            or self.embeddings
        )


class Prediction(Rows):
    reject: bool = Field(False, description="Give -1 where no class fits.")


class Steering(Body):
    granularity: FiniteFloat | None = Field(None, description="Higher gives finer classes.")
    false_class_rate: FiniteFloat | None = Field(None, description="Lower holds more groups back.")
    dry_run: bool = Field(False, description="Answer the same, and leave the model as it is.")


class Batch(Rows, Steering):
    new: int | None = Field(None, ge=0, description="The number of new classes, if you know it.")
    stage_by: Period | None = None


class Upload(Steering, extra="ignore"):
    name: str = Field(description="The file's name, whose ending tells its format.")
    use: Literal["ingest", "label"] = "ingest"
    stage_by: Period | None = None
    text_column: str | None = None
    date_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    encoding: str | None = Field(None, description="Of a text file that is not UTF-8.")

    def options(self, *keys: str) -> dict[str, Any]:
        """Those of these that were given, and are not blank."""
        return {key: each for key, each in self if key in keys and each not in (None, "")}


class Correction(Body):
    snapshot: int | None = Field(None, description="It is refused if the model has moved on.")


class OfClass(Correction):
    which: Which = Field(alias="class")


class Rename(OfClass):
    name: str


class Merge(OfClass):
    into: Which


class Split(OfClass):
    into: int = Field(2, ge=2, le=1000)


class Label(Body):
    row_id: str
    class_name: str
    was: int | None = Field(None, description="The id of the row's class, as you saw it.")
    class_id: int | None = Field(None, description="The id of the class of that name, likewise.")


class Labels(Correction):
    """A row is left out, and listed under `stale`, if its `was` or `class_id` no longer holds."""

    rows: list[Label] = Field(min_length=1)
    repeats: bool = Field(False, description="Also label the rows that have the same content.")
    adopt: bool = Field(True, description="A new name may go to the class that its rows sample.")


class Undo(Correction):
    to: int | None = Field(None, description="A kept snapshot. Default: the one before.")


def _picture(number: int, content: bytes) -> Any:
    try:
        return image_file(io.BytesIO(content))
    except InputError:
        raise
    except Exception:  # Each of Pillow's decoders fails in its own way.
        raise InputError(f"image {number} is no image that can be read") from None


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
        "remarks": outcome.remarks,
    } | ({"digest": outcome.rehearsed[0]} if outcome.rehearsed else {})


def _finite(cell: Any) -> Any:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
