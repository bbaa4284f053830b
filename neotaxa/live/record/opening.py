"""A model's record, opened for one snapshot: to read it, or to add to it."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from neotaxa.base.errors import InputError
from neotaxa.live.journal import Journal, StageEntry
from neotaxa.live.record import migrating, writing
from neotaxa.live.record.reading import Record
from neotaxa.live.record.schema import TABLES
from neotaxa.storage import snapshots
from neotaxa.storage.database import Database
from neotaxa.storage.migrations import JOURNAL
from neotaxa.storage.pointer import DamagedError, Pointer

_CHANGES_PER_SNAPSHOT = 2**20


class OpenRecord(Record):
    """Until something is written, a temporary one stands in for a file that lacks rows of format 1,
    or does not exist. So reading changes no file.
    """

    def __init__(self, folder: Path, journal: Journal) -> None:
        self.folder, path = folder, folder / snapshots.RECORD
        database = Database(path, is_temporary=not path.is_file())
        try:
            is_made = _is_made(database)
            present = database.column("SELECT change FROM changes") if is_made else []
            if not is_made or (journal.in_blobs and {*journal.record} - {*present}):
                with closing(database):
                    database = _stand_in(database if is_made else None, path)
            super().__init__(database, journal)
            if journal.in_blobs:
                migrating.adopt(self, folder, journal)
        except BaseException:
            database.close()
            raise

    def close(self) -> None:
        self.database.close()

    def adopt_all(self) -> None:
        """Take in the rows of every kept snapshot of format 1."""
        for journal in kept_journals(self.folder).values():
            if journal and journal.in_blobs:
                migrating.adopt(self, self.folder, journal)

    def settle(self) -> None:
        """Put it on disk, with the rows of every snapshot of format 1. The caller has the lock."""
        if not self.database.is_temporary:
            return
        self.adopt_all()
        with closing(Database(self.database.path)) as file:
            self.database.copy_to(file)
        self.close()
        self.use(Database(self.database.path))

    @contextmanager
    def changing(self, header: list[str] | None = None) -> Iterator[int]:
        """A transaction that adds a change, and lists it in the journal. Yields its number."""
        self.settle()
        # Numbers follow the snapshots', so that none comes twice even if the file was replaced.
        least = max([0, *snapshots.numbers_on_disk(self.folder)]) * _CHANGES_PER_SNAPSHOT
        with self.database.transaction():
            change = max([least, *self.database.column("SELECT change FROM changes")]) + 1
            writing.add_change(self, change, header or ())
            yield change
        self.journal.record.append(change)

    def warn_of_lost(self) -> list[StageEntry]:
        for entry in (lost := self.lost()):
            rows = f"the {entry.rows:,} rows of stage {entry.stage} ({Path(entry.source).name})"
            cause = "are damaged or missing, and only a copy of the model can restore them"
            warnings.warn(f"left out {rows}: they {cause}", stacklevel=2)
        return lost

    def refuse_unfilled(self, stages: set[int] | None = None) -> None:
        """stages: those whose rows are needed; by default, all."""
        if lacking := [e for e in self.unfilled() if stages is None or e.stage in stages]:
            raise InputError(f"this needs rows that {lacking_files(self.folder, lacking)}")


def lacking_files(folder: Path, stages: list[StageEntry]) -> str:
    verbs = {entry.source: "ingest" if entry.command == "ingest" else "label" for entry in stages}
    commands = " and ".join(f"`neotaxa {verb} {folder} {file}`" for file, verb in verbs.items())
    return f"an earlier neotaxa did not keep whole; the same files fill them in: {commands}"


def kept_journals(folder: Path) -> dict[int, Journal | None]:
    """By snapshot. None for one that is damaged."""
    found: dict[int, Journal | None] = {}
    for number in Pointer.read(folder).kept if snapshots.has_snapshot(folder) else ():
        found[number] = None
        with suppress(DamagedError):
            files = snapshots.read_files(folder, number, with_tensors=False)
            found[number] = Journal.model_validate_json(files.get(JOURNAL, "{}"))
    return found


@contextmanager
def made_file(folder: Path) -> Iterator[Database | None]:
    """The record's file for all snapshots, if it has its tables."""
    if not (path := folder / snapshots.RECORD).is_file():
        yield None
        return
    with closing(Database(path)) as database:
        yield database if _is_made(database) else None


def sweep(folder: Path) -> None:
    """Delete the changes that no kept snapshot counts. The caller has the lock."""
    with suppress(InputError, OSError), made_file(folder) as database:
        journals = kept_journals(folder).values()
        if database and all(journals):  # A damaged snapshot may need any of them.
            changes = {change for each in filter(None, journals) for change in each.record}
            with database.transaction():
                writing.sweep(database, changes, {each.space for each in filter(None, journals)})


def _is_made(database: Database) -> bool:
    return bool(database.run("SELECT 1 FROM sqlite_master WHERE name = 'changes'"))


def _stand_in(original: Database | None, path: Path) -> Database:
    database = Database(path, is_temporary=True)
    if original:
        original.copy_to(database)
    for statement in () if original else TABLES.split(";"):
        database.run(statement)
    return database
