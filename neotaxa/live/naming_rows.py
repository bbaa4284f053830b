"""From what an output calls a row back to the record's rows."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from neotaxa.base.errors import InputError
from neotaxa.encoders.contents import digest
from neotaxa.live.record.reading import Record
from neotaxa.live.record.schema import Recorded, key_of, signed


def rows_named(record: Record, names: Sequence[tuple[str, str]]) -> list[list[Recorded]]:
    """For each `row_id` and `item`, the row with the former, or else all with the latter."""
    items = _by_item(record, {item for row_id, item in names if item and not row_id})
    return [
        [*filter(None, [record.by_row_id(row_id)])] if row_id else items.get(item, [])
        for row_id, item in names
    ]


def _by_item(record: Record, items: set[str]) -> dict[str, list[Recorded]]:
    """An item is an id, or else a text; only a path or the start of a text takes a full scan."""
    keys = signed(np.array([key_of(digest(item)) for item in items], np.uint64))
    named, found = dict(zip(keys, items, strict=True)), defaultdict(list)
    for row in record.among("id_key", keys, "AND id_key != 0"):
        found[named[row.id_key]].append(row)
    for row in record.among(
        "content", (k for k in keys if named[k] not in found), "AND id_key = 0"
    ):
        found[named[row.content]].append(row)
    for row in record.among("shown", items - {*found}, "AND id_key = 0"):
        found[row.item].append(row)
        if found[row.item][0].content != row.content:
            raise InputError(
                f"several rows are called {row.item[:60]!r}; name them by their row_id"
            )
    return found
