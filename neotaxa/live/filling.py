"""Format 1 kept no embeddings and not every item. The same inputs, given again, fill them in."""

from collections import defaultdict, deque

import numpy as np

from neotaxa.live import judging
from neotaxa.live.intake import Intake, Mask
from neotaxa.live.record import writing
from neotaxa.live.record.schema import Recorded, signed
from neotaxa.live.running import LiveModel
from neotaxa.ops.rows import unit_inputs

_CHUNK_ROWS = 50_000


def fill(model: LiveModel, intake: Intake) -> Mask:
    """Complete each stage of which the input has all rows. Returns the rows that served."""
    record, pairs = model.record, _pairs(model, intake)
    wanted = np.zeros(len(intake), bool)
    wanted[[*pairs]] = True
    for chunk in model.embedder.chunks(intake, wanted, _CHUNK_ROWS):
        places = [n for n, position in enumerate(chunk.positions) for _ in pairs[position]]
        rows = [row for position in chunk.positions for row in pairs[position]]
        vectors = unit_inputs(chunk.x, None, None, model.engine.device)[0][places]
        fits = judging.fits(model.engine, vectors, np.array([row.class_id for row in rows]))
        entries = chunk.entries(intake)
        record.settle()
        with record.database.transaction():
            own = (entries[place] for place in places)
            writing.fill(record, rows, own, fits, vectors.cpu().numpy(), intake.header)
    return wanted


def _pairs(model: LiveModel, intake: Intake) -> dict[int, list[Recorded]]:
    """By position in the input. Repeats of one content are paired in their order."""
    pairs: dict[int, list[Recorded]] = defaultdict(list)
    if not (stages := model.record.unfilled()):
        return pairs
    places: dict[object, deque[int]] = defaultdict(deque)
    keys = zip(signed(intake.keys["content"]), signed(intake.keys["id"]), strict=True)
    for position, (content, id_) in enumerate(keys):
        places[content].append(position)
        places[content, id_].append(position)
    for entry in stages:
        rows = [row for row in model.record.of_stage(entry) if not row.is_filled]
        if all(row.content in places for row in rows):
            for row in rows:
                queue = places.get((row.content, row.id_key)) or places[row.content]
                pairs[queue[0]].append(row)
                queue.rotate(-1)
    return pairs
