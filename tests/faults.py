"""Every step by which a model is written, so that a test can fail or kill it there."""

import errno
import itertools
import os
import signal
import sqlite3

FILE_STEPS = ("mkdir", "fsync", "replace", "unlink", "rmdir")
_WRITES = ("INSERT", "UPDATE", "DELETE", "VACUUM")


def before_each_step(patch, call):
    """`call(name)` comes before each change to a file, and before each that SQLite commits."""

    def announced(name, step):
        def wrapped(*arguments, **keys):
            call(name)
            return step(*arguments, **keys)

        return wrapped

    class Connection(sqlite3.Connection):
        def execute(self, sql, *values):
            if sql.startswith(_WRITES) and "counted" not in sql and not self.in_transaction:
                call("sqlite")
            return super().execute(sql, *values)

        def __exit__(self, kind, *more):
            if kind is None and self.in_transaction and self.total_changes:
                try:
                    call("sqlite")
                except sqlite3.Error:
                    self.rollback()
                    raise
            return super().__exit__(kind, *more)

        backup = announced("sqlite", sqlite3.Connection.backup)

    connect = sqlite3.connect
    patch(sqlite3, "connect", lambda *given, **keys: connect(*given, **keys, factory=Connection))
    for name in FILE_STEPS:
        patch(os, name, announced(name, getattr(os, name)))


def fill_the_disk(patch, at):
    """Every step from number `at` on fails, unless it frees space. Returns their counter."""
    steps = itertools.count()

    def fail(name):
        if next(steps) < at or name in ("unlink", "rmdir"):
            return
        if name != "sqlite":
            raise OSError(errno.ENOSPC, "No space left on device")
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorname = "SQLITE_FULL"
        raise error

    before_each_step(patch.setattr, fail)
    return steps


def kill(at):
    """This process dies at the step with that number."""
    steps = itertools.count()
    before_each_step(setattr, lambda _: next(steps) == at and os.kill(os.getpid(), signal.SIGKILL))
