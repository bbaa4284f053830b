"""Carries out a `forget`: its rows go from the snapshots, the cache and the record, in that order.

The rows count as gone once the snapshot of the `forget` is published. They stay marked in the
record until all of this is done, so the next writer completes what a failure has cut off.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

from neotaxa.encoders.contents import UnreadableError, digest
from neotaxa.live.journal import Journal
from neotaxa.live.record.opening import kept_journals, made_file
from neotaxa.live.record.schema import digest_start, key_of
from neotaxa.storage import snapshots
from neotaxa.storage.database import Database
from neotaxa.storage.migrations import JOURNAL
from neotaxa.storage.pointer import DamagedError
from neotaxa.storage.publishing import Writer

_MARKED = "SELECT row FROM forgetting WHERE change = ?"
_REPORT = ("report.html", "tables/emerging.csv", "tables/emerging.md", "tables/emerging.tex")
"""The files of a report that quote rows."""


def complete(writer: Writer) -> None:
    with suppress(DamagedError), made_file(writer.folder) as database:
        for change in database.column("SELECT DISTINCT change FROM forgetting") if database else ():
            assert database is not None
            journals = kept_journals(writer.folder)
            if any(change in each.record for each in filter(None, journals.values())):
                _erase(writer, database, change, journals)


def scrubbed(
    writer: Writer, database: Database, change: int, files: Mapping[str, bytes], journal: Journal
) -> dict[str, bytes]:
    """A snapshot's files without the rows that `change` has marked. It then counts that change."""
    from neotaxa.stream.scrubbing import Traces, without

    sql = f"""SELECT change, stage, place, content, shown, iif(kind = 'texts', original, NULL)
        FROM rows WHERE row IN ({_MARKED})"""
    rows, counted = database.run(sql, change), {*journal.record}
    contents = {digest_start(content) for _, _, _, content, _, _ in rows}
    vectors = database.column(
        f"SELECT vector FROM vectors WHERE space = ? AND row IN ({_MARKED})", journal.space, change
    )

    def is_gone(content: object) -> bool:
        with suppress(UnreadableError):
            return key_of(digest(content)).to_bytes(8, "little") in contents
        return False

    traces = Traces(
        origins={(stage, place) for own, stage, place, *_ in rows if own in counted},
        items=[shown for *_, shown, _ in rows if shown],
        vectors=vectors,
        is_gone=is_gone,
    )
    _scrub_probe(writer, journal, is_gone)
    journal.record += [change] * (change not in counted)
    return without(files, traces) | {JOURNAL: journal.model_dump_json().encode()}


def _erase(
    writer: Writer, database: Database, change: int, journals: Mapping[int, Journal | None]
) -> None:
    from neotaxa.encoders.purging import purge

    folder = writer.folder
    for number, journal in journals.items():
        if journal and change in journal.record:
            continue
        try:
            files = snapshots.read_files(folder, number)
            assert journal is not None
        except DamagedError as error:
            warnings.warn(
                f"dropped snapshot {number}, which cannot be cleaned: {error}", stacklevel=2
            )
            writer.drop(number)
        else:
            files = scrubbed(writer, database, change, files, journal)
            writer.rewrite(number, files, journal.blobs())
    writer.sweep(must_succeed=True)
    for name in _REPORT if (folder / _REPORT[0]).exists() else ():
        Path(folder, name).unlink(missing_ok=True)
    contents = database.column(f"SELECT content FROM rows WHERE row IN ({_MARKED})", change)
    purge({digest_start(content) for content in contents if content})

    # The hash of an id stays, so that an overlapping input does not bring the row back.
    blank = "content = 0, is_filled = 1, id = NULL, shown = NULL, day = '', columns = '{}'"
    with database.transaction():
        for table in ("verdicts", "vectors"):
            database.run(f"DELETE FROM {table} WHERE row IN ({_MARKED})", change)
        sql = f"UPDATE rows SET {blank}, original = NULL, thumbnail = NULL WHERE row IN ({_MARKED})"
        database.run(sql, change)
    database.run("VACUUM")  # Free pages, and the gaps within pages, keep what they once held.
    database.run("DELETE FROM forgetting WHERE change = ?", change)


def _scrub_probe(writer: Writer, journal: Journal, is_gone: Callable[[Any], bool]) -> None:
    from neotaxa.live import probe

    if journal.probe is None:
        return
    with suppress(DamagedError):
        features, views, labels, kept = probe.unpack(writer.folder, journal.probe)
        if not kept or all(left := [not is_gone(content) for content in kept]):
            return
        features, views = (None if each is None else each[left] for each in (features, views))
        packed = probe.pack(features, views, [*compress(labels, left)], [*compress(kept, left)])
        journal.probe.blob = writer.store(packed)
        journal.probe = journal.probe if any(left) else None
