"""Classes for an input, which leaves the model as it is."""

from collections.abc import Iterator

from neotaxa.base.errors import InputError
from neotaxa.live import judging
from neotaxa.live.given import Given
from neotaxa.live.intake import item_of
from neotaxa.live.originals import plain_cells
from neotaxa.live.output import PREDICTED, Layout, Line
from neotaxa.live.record.schema import Verdict
from neotaxa.live.running import LiveModel

_CHUNK_ROWS = 20_000


def predict(model: LiveModel, given: Given, reject: bool) -> tuple[Layout, Iterator[Line]]:
    """A line for each row, those that cannot be read included."""
    engine = model.engine
    if not len(engine.state.memory):
        raise InputError(
            f"{model.folder} has no classes to predict yet; `neotaxa ingest` or `neotaxa label` "
            "creates the first"
        )
    intake = model.read(given)
    layout = Layout(model.catalogue(), PREDICTED, intake.header)

    def judged() -> Iterator[tuple[int, Verdict]]:
        # Rows from memory are seldom sent twice, and caching one takes as long as embedding it.
        for chunk in model.embedder.chunks(intake, intake.usable, _CHUNK_ROWS, given.is_file):
            x, views = engine.embedded(chunk.x), chunk.views
            ids = engine.predict(x, views=views, reject=True) if reject else None
            yield from zip(chunk.positions, judging.verdicts(engine, x, views, ids), strict=True)

    def lines() -> Iterator[Line]:
        verdicts = judged()
        due, verdict = next(verdicts)
        for position, row in enumerate(intake):
            own = verdict if position == due else Verdict()
            yield layout.predicted(item_of(row, position), own, plain_cells(row))
            if position == due:
                due, verdict = next(verdicts, (-1, verdict))

    return layout, lines()
