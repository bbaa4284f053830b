"""A model's encoder and text tower, which its first input settles."""

from dataclasses import dataclass

from neotaxa.base.errors import InputError
from neotaxa.data.array_rows import ArrayRows
from neotaxa.encoders.contents import Kind
from neotaxa.encoders.lookup import DEFAULTS, Loaded, full_name, is_clip
from neotaxa.encoders.templates import TEMPLATES
from neotaxa.live.journal import Setup
from neotaxa.naming.lexicon import Lexicon, Vocabulary
from neotaxa.stream.core import Core


@dataclass(frozen=True)
class Naming:
    """What `init` was told of names."""

    vocabulary: Vocabulary | None = None
    template: str | None = None
    starts_from_names: bool = False

    def needs_text_tower(self, engine: Core) -> bool:
        asked = bool(self.vocabulary or self.template) or self.starts_from_names
        return asked or "text_encoder" in engine.driver.strategy.requires


def with_encoder(setup: Setup, kind: Kind | None, arrays: ArrayRows | None) -> Setup:
    """The encoder that was named, or else the one for this input."""
    usual = full_name(DEFAULTS[kind]) if kind else arrays and arrays.encoder
    version = arrays.version if arrays else setup.version
    changes = {"kind": kind, "encoder": setup.encoder or usual, "version": version}
    return setup.model_copy(update=changes)


def kind_without_input(setup: Setup) -> Kind | None:
    """What the options say the rows will be, if the model must read names before it has any."""
    if setup.image_column or setup.size:
        return "images"
    reads_both = setup.encoder and is_clip(setup.encoder)
    return None if reads_both and not setup.text_column else "texts"


def lexicon_for(
    engine: Core, setup: Setup, arrays: ArrayRows | None, naming: Naming, encoders: Loaded
) -> Lexicon:
    """With the encoder's text tower, if it has one. Refuses a model that needs one in vain."""
    encoder, is_needed = setup.encoder, naming.needs_text_tower(engine)
    reads_names = (is_needed or arrays.has_text_tower) if arrays else setup.kind == "texts"
    if not encoder or not (reads_names or is_clip(encoder)):
        if is_needed:
            who = (
                "a start from --class-names needs"
                if naming.starts_from_names
                else "--vocabulary, --template and strategies that read names need"
            )
            unlike = f", unlike {encoder}" if encoder else ""
            raise InputError(f"{who} an --encoder with a text tower{unlike}")
        return Lexicon()
    kind = setup.kind or ("images" if is_clip(encoder) else "texts")
    template = naming.template or (arrays and arrays.template) or TEMPLATES[kind]
    tower = encoders.tower(encoder, engine.device, setup.size, setup.version)
    lexicon = Lexicon.given(naming.vocabulary, tower, template, engine.device)
    if lexicon.encoder and lexicon.vocabulary:
        lexicon.encoder.width = arrays.width if arrays else None
        lexicon.encoder(lexicon.vocabulary[:1])  # Any failure shows now, not in a later week.
    return lexicon
