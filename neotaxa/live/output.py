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
from neotaxa.live.saved import SavedModel, inputs_of
from neotaxa.report.cells import as_text
from neotaxa.storage.atomic import replacing
from neotaxa.storage.outputs import refuse_overwriting

_COLUMNS = ("item", "class_id", "class_name", "confidence", "is_new")


def export(folder: Path, out: Path) -> tuple[int, bool]:
    """Every ingested item with its class as of today. Returns their number, and if that is all."""
    check(out, folder)
    model = SavedModel(folder)
    ledger = Ledger(folder, model.journal.stages)
    whole = [entry for entry in ledger.whole if entry.items and ledger.has_items(entry)]
    with replacing_table(out) as file:
        items = (item for entry in whole for item in ledger.items(entry))
        stages = {entry.stage for entry in whole}
        verdicts = (verdicts_of(rows) for entry, rows in ledger.today() if entry.stage in stages)
        write(file, items, verdicts, model.catalogue)
    return sum(entry.rows for entry in whole), not ledger.is_damaged


def check(out: Path | None, folder: Path, source: Path | None = None) -> None:
    """Refuse a place where the table would destroy something."""
    if out is None:
        return
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise InputError(f"--out must be a .csv file, not {out}")
    refuse_overwriting(out, [source, *(inputs_of(folder) if out.exists() else ())], _is_output)


def _is_output(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(header := ",".join(_COLUMNS).encode())) == header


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
