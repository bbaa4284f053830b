"""Carries out a `forget`: its rows go from the snapshots, the cache and the record, in that order.

The rows count as gone once the snapshot of the `forget` is published. They stay marked in the
record until all of this is done, so the next writer completes what a failure has cut off.
"""

import warnings
from collections.abc import Mapping
from contextlib import suppress

from neotaxa.encoders.contents import UnreadableError, digest
from neotaxa.live.journal import Journal
from neotaxa.live.originals import content_of
from neotaxa.live.record.opening import kept_journals, made_file
from neotaxa.live.record.schema import digest_start
from neotaxa.storage import snapshots
from neotaxa.storage.atomic import write_atomically
from neotaxa.storage.database import Database
from neotaxa.storage.migrations import JOURNAL
from neotaxa.storage.pointer import DamagedError, Pointer
from neotaxa.storage.writer import Writer

MARKED = "SELECT row FROM forgetting WHERE change = ?"


class Marked:
    """The rows that one `forget` has marked, by its change of the record."""

    def __init__(self, database: Database, change: int) -> None:
        self.database, self.change = database, change
        sql = f"""SELECT content, kind, coalesce(original, shown) FROM rows
            WHERE content != 0 AND row IN ({MARKED})"""
        self.digests = set[bytes]()
        """The start of each row's. One that came as an embedding or a file has another too."""
        for content, kind, original in database.each(sql, change):
            self.digests.add(digest_start(content))
            with suppress(UnreadableError):
                self.digests |= {digest(content_of(original, kind))[:8]} if kind else set()

    def has(self, content: object) -> bool:
        with suppress(UnreadableError):
            return digest(content)[:8] in self.digests
        return False


def complete(writer: Writer) -> None:
    with suppress(DamagedError), made_file(writer.folder) as database:
        for change in database.column("SELECT DISTINCT change FROM forgetting") if database else ():
            assert database is not None
            journals = kept_journals(writer.folder)
            if any(change in each.record for each in filter(None, journals.values())):
                _erase(writer, Marked(database, change), journals)


def scrubbed(
    writer: Writer, marked: Marked, files: Mapping[str, bytes], journal: Journal
) -> tuple[dict[str, bytes], dict[str, str]]:
    """A snapshot's files without the marked rows, and the names that went too."""
    from neotaxa.stream.scrubbing import Traces, without

    database, change, counted = marked.database, marked.change, {*journal.record}
    sql = f"SELECT change, stage, place, shown FROM rows WHERE row IN ({MARKED})"
    rows = database.run(sql, change)
    vectors = database.column(
        f"SELECT vector FROM vectors WHERE space = ? AND row IN ({MARKED})", journal.space, change
    )
    traces = Traces(
        origins={(stage, place) for own, stage, place, _ in rows if own in counted},
        items=[shown for *_, shown in rows if shown],
        counted=[shown for own, stage, _, shown in rows if shown and own in counted and stage >= 0],
        vectors=vectors,
        is_gone=marked.has,
    )
    former = {each.former_name: each.id for each in journal.changes if each.former_name}
    cleaned, renamed = without(files, traces, former)
    _scrub_probe(writer, journal, marked)
    journal.record += [change] * (change not in counted)
    journal.changes = [
        each.model_copy(
            update={
                "what": _reworded(each.what, renamed),
                "former_name": renamed.get(each.former_name or "", each.former_name),
            }
        )
        for each in journal.changes
    ]
    return cleaned | {JOURNAL: journal.model_dump_json().encode()}, renamed


def _reworded(text: str, renamed: Mapping[str, str]) -> str:
    for name in sorted(renamed, key=len, reverse=True):
        text = text.replace(f" {name} ", f" {renamed[name]} ")
    return text


def _erase(writer: Writer, marked: Marked, journals: Mapping[int, Journal | None]) -> None:
    from neotaxa.encoders.purging import purge
    from neotaxa.report.page import PAGE

    folder, database, change = writer.folder, marked.database, marked.change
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
            files, renamed = scrubbed(writer, marked, files, journal)
            action = _reworded(Pointer.read(folder).kept[number].action, renamed)
            writer.rewrite(number, files, journal.blobs(), action)
    writer.sweep(must_succeed=True)
    if (folder / PAGE).exists():  # By the page, the next report knows the other files for its own.
        write_atomically(folder / PAGE, b"Rows were forgotten since; run neotaxa report again.\n")
        for with_words in ("tables/emerging.*", "tables/trends.*", "figures/*.svg"):
            for path in folder.glob(with_words):
                path.unlink()
    purge(marked.digests)

    # The hash of an id stays, so that an overlapping input does not bring the row back.
    blank = "content = 0, is_filled = 1, id = NULL, shown = NULL, day = '', columns = '{}'"
    with database.transaction():
        for table in ("verdicts", "vectors"):
            database.run(f"DELETE FROM {table} WHERE row IN ({MARKED})", change)
        sql = f"UPDATE rows SET {blank}, original = NULL, thumbnail = NULL WHERE row IN ({MARKED})"
        database.run(sql, change)
    database.run("VACUUM")  # Free pages, and the gaps within pages, keep what they once held.
    database.run("DELETE FROM forgetting WHERE change = ?", change)


def _scrub_probe(writer: Writer, journal: Journal, marked: Marked) -> None:
    from neotaxa.live import probe

    if journal.probe is None:
        return
    with suppress(DamagedError):
        rows = probe.unpack(writer.folder, journal.probe)
        if not all(left := [not marked.has(content) for content in rows.contents or ()]):
            journal.probe.blob = writer.store(probe.pack(rows.select(left)))
            journal.probe = journal.probe if any(left) else None
