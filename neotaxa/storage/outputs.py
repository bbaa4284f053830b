"""Where `--out` may not write."""

from collections.abc import Callable, Iterable
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.storage.snapshots import BLOBS, has_snapshot


def refuse_reserved(out: Path) -> None:
    """Refuse a place among a saved folder's snapshots and blobs."""
    real = out.resolve()
    for each in (real, *real.parents):
        if (each.name == BLOBS or each.name.startswith("snapshot-")) and has_snapshot(each.parent):
            raise InputError(f"--out cannot lie in a snapshot or the blobs of {each.parent}")


def refuse_overwriting(
    out: Path, inputs: Iterable[Path | None], is_output: Callable[[Path], bool]
) -> None:
    """Refuse to replace one of `inputs`, or a file in one of them or in a saved folder.

    In those folders, a file for which `is_output` holds is an earlier output, and may go.
    """
    refuse_reserved(out)
    if not out.is_file():
        return
    given = [each.expanduser() for each in inputs if each]
    present = [*filter(Path.exists, given)]
    if same := next(filter(out.samefile, present), None):
        raise InputError(f"--out would replace the input {same}; choose another name")
    if is_output(out):
        return
    real = out.resolve()
    if {real.name, real.parent.name} & {each.name for each in given if each not in present}:
        raise InputError(f"--out would replace {out}, which seems to be an input that has moved")
    above = {*real.parents, *out.parent.resolve().parents, out.parent.resolve()}
    for folder in filter(Path.is_dir, present):
        # A table in the folder may be a link to a file elsewhere.
        linked = (each for each in folder.glob(f"*{out.suffix}") if each.is_file())
        if any(map(folder.samefile, above)) or any(map(out.samefile, linked)):
            raise InputError(
                f"--out would replace {out}, in the input {folder}; choose another name"
            )
    if saved := next(filter(has_snapshot, above), None):
        raise InputError(f"--out would replace {out}, in the model {saved}; choose another name")
