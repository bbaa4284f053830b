"""How far a long step has come, and the one display of that."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_LEAST_BETWEEN_LINES = 2000

Watcher = Callable[[str, int, int], object]
"""It gets the step's name, the units that are done, and their total."""

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(function: Watcher | None) -> Iterator[None]:
    token = watcher.set(function)
    try:
        yield
    finally:
        watcher.reset(token)


def report(step: str, done: int = 0, total: int = 0) -> None:
    """A `total` of 0 is one that is not known."""
    if tell := watcher.get():
        tell(step, done, total)


def tracked(every: Sequence[T], step: str) -> Iterator[T]:
    """Reports each in turn. If nobody watches, as in a log file, it prints a line now and then."""
    tell, stride = watcher.get(), max(len(every) // 10, _LEAST_BETWEEN_LINES)
    for done, each in enumerate(every):
        if tell:
            tell(step, done, len(every))
        elif done and not done % stride:
            print(f"{step}: {done} of {len(every)}", file=sys.stderr)
        yield each


@contextmanager
def displayed() -> Iterator[None]:
    """Show what the block reports as a bar on a terminal or in a notebook, if nobody watches."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True, soft_wrap=True)
    if watcher.get() or not (console.is_terminal or console.is_jupyter):
        yield
        return
    counts = TaskProgressColumn("{task.completed:,} of {task.total:,}")
    columns = "{task.description}", BarColumn(), counts, TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        bar.add_task("Working", total=None)
        (task,) = bar.tasks

        def show(step: str, done: int, total: int) -> None:
            task.description, task.completed, task.total = step, done, total or None

        with watched_by(show):
            yield
