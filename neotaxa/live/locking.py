"""The right to change a model, and what its holder clears up."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.live import erasing
from neotaxa.live.record import opening
from neotaxa.storage.pointer import Pointer
from neotaxa.storage.snapshots import refuse_unsaved
from neotaxa.storage.writer import Writer, writing


class StaleError(InputError):
    """A change was meant for another snapshot than the current one."""


@contextmanager
def locked(folder: Path, expected: int | None = None) -> Iterator[Writer]:
    """Waits for any other writer, and completes a `forget` that was cut off."""
    refuse_unsaved(folder)
    with writing(folder) as writer:
        if expected is not None and (pointer := Pointer.read(folder)).snapshot != expected:
            action = pointer.kept[pointer.snapshot].action
            raise StaleError(
                f"the model has changed: it was at snapshot {expected}, and is now at "
                f"{pointer.snapshot} ({action}); look again before you correct it"
            )
        erasing.complete(writer)
        try:
            yield writer
        finally:
            opening.sweep(folder)
