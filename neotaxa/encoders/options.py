"""How texts or images are embedded."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from neotaxa.base.executor import check_ray_options
from neotaxa.base.settings import option
from neotaxa.encoders.views import Augmentation


@dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    encoder: Any = option(
        None,
        "A hub name, open_clip's ARCHITECTURE/WEIGHTS, or a folder. Default: "
        "facebook/dinov2-small for images, all-MiniLM-L6-v2 for English texts, and a multilingual "
        "one for others.",
        "NAME",
    )
    size: Annotated[int, Field(ge=16, le=2048)] | None = option(
        None, "Side of an image in pixels. Default: the encoder's own."
    )
    views: Annotated[int, Field(ge=0, le=256)] = option(0, "Augmented views to embed for each row.")
    augmentation: Augmentation = option(
        "crop", "How an image's views are drawn.", "crop|shift|simsiam|augmix"
    )
    raw_text: bool = option(
        False, "Embed texts as they are, with their markup, quotes, numbers and shared passages."
    )
    batch_size: PositiveInt | None = option(None, "Inputs encoded, and cached, at a time.")
    cache: bool = option(True, "Keep embeddings in $NEOTAXA_CACHE, to resume and reuse.")
    device: Annotated[str, BeforeValidator(str)] = option("auto", "auto, cpu, cuda or cuda:N.")
    ray: str | None = option(None, "Spread the work over a Ray cluster.", "ADDRESS|local")
    gpus_per_task: float | None = option(
        None, "Each Ray task's share of a GPU. Default: 1, if the cluster has any."
    )

    def __post_init__(self) -> None:
        check_ray_options(self.ray, self.gpus_per_task)
