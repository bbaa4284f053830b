"""How an input is read and embedded. `embed`, `Scenario.load` and `Model` share these."""

from dataclasses import dataclass
from pathlib import Path

from neotaxa.base.settings import option
from neotaxa.encoders.options import EncoderOptions
from neotaxa.encoders.templates import check_template


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(EncoderOptions):
    class_names: dict[str, str] | Path | None = option(
        None, "Lines of 'code,words' that name the classes.", "FILE"
    )
    template: str | None = option(
        None, "The prompt around a class's name, such as 'a photo of a {}.'"
    )
    text_column: str | None = option(None, "The column of texts. Default: text.")
    image_column: str | None = option(
        None, "The column of image paths. Default: a usual name, as image or path."
    )
    label_column: str | None = option(None, "The column of labels. Default: label, category.")
    date_column: str | None = option(None, "The column of dates. Default: date.")
    encoding: str | None = option(None, "The encoding of files that are not UTF-8.")
    ignore_label_case: bool = option(False, "Join labels that differ only in case or outer spaces.")
    domain_folders: bool | None = option(
        None, "Whether the folders are domain/class/image. Default: if they look it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_column and self.image_column:
            raise ValueError("pass --text-column or --image-column, not both")
        if self.template is not None:
            check_template(self.template)
