"""Classes for an input, which leaves the model as it is."""

from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.live import ledger, output
from neotaxa.live.model import CommandOptions, LiveModel

_CHUNK_ROWS = 20_000


def predict(
    folder: Path, source: Path, options: CommandOptions, out: Path, reject: bool = False
) -> int:
    """Returns the number of rows written."""
    output.check(out, folder, source)
    model = LiveModel.open(folder, options)
    if not model.engine.classes:
        raise InputError(
            f"{folder} has no classes to predict yet; `neotaxa ingest` or `neotaxa label` creates "
            "the first"
        )
    with output.replacing_table(out) as file:
        intake = model.read(source)
        verdicts = ledger.undecided(len(intake))
        for chunk in model.embedder.chunks(intake, intake.usable, _CHUNK_ROWS):
            x, views = model.engine.embedded(chunk.x(model.engine)), chunk.views
            ids = model.engine.predict(x, views=views, reject=True) if reject else None
            verdicts[chunk.positions] = model.verdicts(x, views, ids)
        output.write(file, intake.items(), [verdicts], model.catalogue())
    return len(intake)
