"""Classes for an input, which leaves the model as it is."""

import warnings
from collections.abc import Iterator

from neotaxa.base.errors import InputError
from neotaxa.data.rows import Input
from neotaxa.live.edit import Edit
from neotaxa.live.inputs import item_of, plain_cells
from neotaxa.live.outputs import PREDICTED, Layout, Line
from neotaxa.live.record.schema import Verdict
from neotaxa.storage.pointer import DamagedError

_CHUNK_ROWS = 20_000


def predict(edit: Edit, given: Input, reject: bool) -> tuple[Layout, Iterator[Line]]:
    """A line for each row, even an unreadable one. A content that has a label gets that."""
    engine = edit.engine
    if not len(engine.memory):
        raise InputError(
            f"{edit.folder} has no classes to predict yet; `neotaxa ingest` or `neotaxa label` "
            "creates the first"
        )
    intake = edit.read(given)
    layout = Layout(edit.catalogue(), PREDICTED, intake.header)

    def judged() -> Iterator[tuple[int, Verdict]]:
        # Rows from memory are seldom sent twice, and caching one takes as long as embedding it.
        for chunk in edit.chunks(intake, intake.usable, _CHUNK_ROWS, given.is_file):
            x, views = engine.embedded(chunk.x), chunk.views
            ids = engine.classify(x, views, reject=True) if reject else None
            verdicts = dict(enumerate(edit.verdicts(x, views, ids)))
            try:
                verdicts |= edit.decided(intake, chunk)
            except DamagedError as error:
                warnings.warn(f"labelled rows are not looked up: {error}", stacklevel=2)
            yield from zip(chunk.positions, verdicts.values(), strict=True)

    def lines() -> Iterator[Line]:
        verdicts = judged()
        due, verdict = next(verdicts)
        for position, row in enumerate(intake):
            own = verdict if position == due else Verdict()
            yield layout.predicted(item_of(row, position), own, plain_cells(row))
            if position == due:
                due, verdict = next(verdicts, (-1, verdict))

    return layout, lines()
