"""The vocabulary and the text tower of a run."""

import warnings

import torch

from neotaxa.base.errors import InputError
from neotaxa.data.dataset import Dataset
from neotaxa.encoders.lookup import is_clip
from neotaxa.encoders.templates import TEMPLATES
from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.naming.lexicon import Lexicon
from neotaxa.stream.strategy import STRATEGIES, Strategy


def lexicon_for(
    strategy: Strategy,
    dataset: Dataset,
    words: tuple[str, ...],
    true_names: bool,
    device: torch.device,
    names_given: bool = False,
) -> Lexicon:
    """The dataset's text tower, if it has one. Refuses a run that lacks an input it needs."""
    name, requires = STRATEGIES.display_name(strategy), strategy.requires
    if "views" in requires and dataset.views is None:
        raise InputError(f"{name} needs augmented views; embed the data with --views")
    if "names" in requires and "labels" not in requires and not (words or true_names):
        raise InputError(f"{name} needs names for new classes: --vocabulary or --true-names")

    vectors = dataset.name_features
    needs = {
        name: "text_encoder" in requires,
        "--vocabulary": bool(words),
        "--true-names": true_names and vectors is None,
        "a start from class names": names_given and vectors is None,
    }
    needy = next((who for who, needs_it in needs.items() if needs_it), None)
    if needy and not dataset.encoder:
        raise InputError(f"{needy} needs a text tower, and the data names none: pass --encoder")
    if not (needy or dataset.template) and vectors is None:
        return Lexicon()

    if (strategy.uses_names or names_given) and all(name.isdecimal() for name in dataset.names):
        warnings.warn(
            f"{name} reads class names, and these are numbers; see --class-names", stacklevel=3
        )
    template = dataset.template
    if dataset.encoder and not template:
        template = TEMPLATES["images" if is_clip(dataset.encoder) else "texts"]
    encoder = TextEncoder(dataset.encoder, template, device)
    encoder.width = dataset.features.shape[1]
    if needy:
        encoder(words or ["thing"])  # Any failure of the model shows now, before stage 0.
    return Lexicon(words, encoder)
