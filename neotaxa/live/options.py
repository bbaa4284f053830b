"""The options of a `Model`. The command line makes its flags of them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from neotaxa.base import limits
from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.base.settings import option, refuse_unknown, validated
from neotaxa.data.options import EmbedOptions
from neotaxa.naming.namers import namer_for

_Count = Annotated[int, BeforeValidator(partial(whole_number, name="it", least=1))]

ROLES = ("strategy", "discoverer", "classifier")
LASTING = ("device", "batch_size", "cache")
"""Those of `Model.create` that hold for later calls too, though the folder does not keep them."""
STEERING = ("granularity", "false_class_rate")
"""Those of the engine that `ingest` can change."""
SPREAD = ("ray", "gpus_per_task")
"""Those of `ingest` and `predict`, for large inputs."""
OPENING = (*LASTING, "encoder", *ROLES)
"""Those of `Model.open`, beside `uploads`."""
READING = ("text_column", "image_column", "id_column", "encoding")
"""Those of every method that reads rows."""


@dataclass(frozen=True, kw_only=True)
class ModelOptions(EmbedOptions):
    """Those of one call, which go before what the model remembers."""

    id_column: str | None = option(
        None, "The column of ids, which name the rows and tell repeated ones."
    )
    encoder: str | None = option(None, "The model's encoder, if its folder has moved.", "NAME")
    strategy: Any = option(
        None, "The model's module:Class or file.py:Class, if it is not installed.", "NAME"
    )
    discoverer: Any = option(None, "Likewise, its discoverer.", "NAME")
    classifier: Any = option(None, "Likewise, its classifier.", "NAME")
    namer: Any = option(
        None,
        "Names new classes: an instruction model, or an OpenAI-compatible URL as "
        "https://HOST/v1#MODEL, to which texts are then sent. It is remembered; none turns it off.",
        "MODEL_OR_URL",
    )
    uploads: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        namer_for(self.namer)

    @property
    def components(self) -> dict[str, Any]:
        """By role, those that were given."""
        return {role: each for role in ROLES if (each := getattr(self, role)) is not None}

    def updated(self, given: Mapping[str, Any], known: Collection[str]) -> Self:
        """With a caller's arguments, which must be among the `known`. None leaves one as it is."""
        refuse_unknown(given, known)
        changes = {key: each for key, each in given.items() if each is not None}
        if "encoder" in changes:
            if not isinstance(changes["encoder"], str | PathLike):
                raise InputError(
                    "a live model's encoder is a name or a folder, since its commands run none of "
                    "your code; a Backbone is for an Engine or a Scenario"
                )
            changes["encoder"] = str(changes["encoder"])
        return validated(type(self), vars(self) | changes, "option") if changes else self


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """What `Model.create` takes beside those and the engine's."""

    ingest_unlabelled: bool = option(False, "Ingest the rows of LABELLED whose label is blank.")
    vocabulary: Any = option(None, "Candidate names for new classes, one per line.", "FILE")
    probe: Any = option(None, "Labelled rows to score after each stage.", "FILE")
    keep_columns: Any = option(
        None, "The inputs' columns to keep with each row. Default: all.", "A,B,..."
    )
    stage_rows: _Count = option(
        50_000, "A larger input is taken as several stages of this many rows."
    )
    keep: _Count = option(10, "Snapshots to keep.")
    seed: Annotated[int, BeforeValidator(partial(whole_number, name="it"))] = option(
        0, "Seeds the strategy."
    )
    settings: Any = None
    on_stage: Callable[[Any], object] | None = None

    def __post_init__(self) -> None:
        limits.STAGE_ROWS.check(self.stage_rows, "--stage-rows")
