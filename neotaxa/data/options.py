"""How an input is read and embedded. `embed`, `Scenario.load` and scenario files share these."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from neotaxa.data.executor import check_ray_options
from neotaxa.encoders.templates import check_template


@dataclass(frozen=True, kw_only=True)
class EmbedOptions:
    encoder: str | Path | None = None
    size: Annotated[int, Field(ge=16, le=2048)] | None = None
    views: Annotated[int, Field(ge=0, le=256)] = 0
    class_names: dict[str, str] | Path | None = None
    template: str | None = None
    text_column: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    date_column: str | None = None
    encoding: str | None = None
    ignore_label_case: bool = False
    domain_folders: bool | None = None
    batch_size: PositiveInt | None = None
    device: str = "auto"
    cache: bool = True
    ray: str | None = None
    gpus_per_task: float | None = None

    def __post_init__(self) -> None:
        if self.text_column and self.image_column:
            raise ValueError("pass --text-column or --image-column, not both")
        check_ray_options(self.ray, self.gpus_per_task)
        if self.template is not None:
            check_template(self.template)
