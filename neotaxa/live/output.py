"""The CSV file of items and their classes."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from neotaxa.base.errors import InputError
from neotaxa.live.catalogue import Catalogue
from neotaxa.live.ledger import Ledger, Records, verdicts_of
from neotaxa.live.saved import SavedModel
from neotaxa.report.cells import as_text
from neotaxa.storage.atomic import replacing

_COLUMNS = ("item", "class_id", "class_name", "confidence", "is_new")


def export(folder: Path, out: Path) -> int:
    """Every ingested item with its class as of today. Returns their number."""
    check(out, folder)
    model = SavedModel(folder)
    ledger = Ledger(folder, model.journal.stages)
    ingested = [entry for entry in model.journal.stages if entry.items]
    with replacing_table(out) as file:
        items = (item for entry in ingested for item in ledger.items(entry))
        verdicts = (verdicts_of(rows) for entry, rows in ledger.today() if entry.items)
        write(file, items, verdicts, model.catalogue)
    return sum(entry.rows for entry in ingested)


def check(out: Path | None, folder: Path, source: Path | None = None) -> None:
    """Refuse a place where the table would destroy something."""
    if out is None:
        return
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise InputError(f"--out must be a .csv file, not {out}")
    if source and out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out would replace the input, {source}")
    if out.resolve().parent.parent == folder.resolve() and out.parent.name.startswith("snapshot-"):
        raise InputError("--out cannot lie in a snapshot, which is deleted in time")


@contextmanager
def replacing_table(out: Path) -> Iterator[TextIO]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {out.parent}: {error.strerror}") from None
    with replacing(out) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            yield text
        finally:
            text.detach()


def write(
    file: TextIO, items: Iterable[str], verdicts: Iterable[Records], catalogue: Catalogue
) -> None:
    """Write the whole table through to the disk. `verdicts` come in parts."""
    cells = {
        class_id: (as_text(record["name"]), str(record["discovered"]).lower())
        for class_id, record in catalogue.classes.items()
    }
    table = csv.writer(file)
    table.writerow(_COLUMNS)
    rows = (row.item() for part in verdicts for row in part)
    for item, (class_id, confidence, _) in zip(items, rows, strict=True):
        name, is_new = cells.get(class_id := catalogue.today(class_id), ("", "false"))
        table.writerow((as_text(item), class_id, name, f"{confidence:.4f}", is_new))
    file.flush()
    os.fsync(file.fileno())
