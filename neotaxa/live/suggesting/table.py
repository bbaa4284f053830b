"""All suggestions, as a table that `label` takes back."""

from contextlib import closing

from neotaxa.base.checks import whole_number
from neotaxa.live.output import SHOWN, Layout, Line
from neotaxa.live.record.opening import OpenRecord
from neotaxa.live.record.reading import distinct
from neotaxa.live.running import LiveModel, features_of
from neotaxa.live.suggesting.classes import doubtful_classes
from neotaxa.live.suggesting.labels import doubtful_labels
from neotaxa.live.suggesting.rows import worth_labelling
from neotaxa.live.suggesting.suggestion import Suggestion
from neotaxa.ops.device import without_autocast
from neotaxa.stream.randomness import stage_randomness

_LATEST = 20_000
"""Rows are chosen from so many of the latest ingested ones, and as many labelled ones."""
_MOST_SCORES = 2**24
_NOISY_LABELS = 0.05
"""At this share of labels that are likely wrong, they may take all places; below it, fewer."""


@without_autocast()
def suggest(model: LiveModel, most: int) -> tuple[Layout, list[Line]]:
    """At most so many rows, to check and to label; then classes."""
    most, engine, catalogue = whole_number(most, "--rows"), model.engine, model.catalogue()
    latest = min(_LATEST, _MOST_SCORES // max(len(catalogue.classes), 1))
    found: list[Suggestion] = []
    with (
        closing(OpenRecord(model.folder, model.journal)) as record,
        stage_randomness(engine.driver.seed, engine.state.stage, engine.device) as generator,
    ):
        record.refuse_unfilled()
        record.warn_of_lost()
        labelled, others = (
            [row for row in record.latest(latest, by) if row.class_id not in catalogue.discarded]
            for by in (True, False)
        )
        answered = {row.content for row in labelled}
        if labelled := distinct(labelled, None):
            found += doubtful_labels(
                labelled, features_of(model, record, labelled), catalogue, generator
            )
        found.sort(key=lambda each: -each.worth)
        likely = sum(each.worth > 0.5 for each in found)
        first = min(likely, int(most * likely / max(len(labelled), 1) / _NOISY_LABELS))
        if others := distinct((row for row in others if row.content not in answered), None):
            found[first:first] = worth_labelling(
                model, others, features_of(model, record, others), most
            )
        found = found[:most] + doubtful_classes(model, record, generator)
        fixed = (*SHOWN, "kind", "reason", "confirmed")
        layout = Layout(catalogue, fixed, record.header(model.journal.stages))
    return layout, [layout.shown(each.row, each.kind, each.reason, "") for each in found]
