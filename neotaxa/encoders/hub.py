"""Which commit of a hub model a name stands for."""

from collections.abc import Sequence
from pathlib import Path

from neotaxa.base.errors import need


def hub_file(repository: str, names: Sequence[str], revision: str | None = None) -> Path | None:
    """The first of these files that a model has. It lies in a folder named for its commit.

    What is downloaded already comes first, so that a name keeps its weights and needs no network.
    None if the hub does not answer.
    """
    hub = need("huggingface_hub", "encoders")
    try:
        for name in names:
            if isinstance(
                path := hub.try_to_load_from_cache(repository, name, None, revision), str
            ):
                return Path(path)
        for name in names:
            try:
                return Path(hub.hf_hub_download(repository, name, revision=revision))
            except need("huggingface_hub.errors", "encoders").RemoteEntryNotFoundError:
                continue
    except Exception:  # Loading the model then names the cause, unless its library has a copy.
        pass
    return None
