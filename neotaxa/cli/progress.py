"""A run's progress bar, as a listener."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from neotaxa.base.events import Event
from neotaxa.experiment.evaluator import StageEvaluated
from neotaxa.stream.events import StageStarted, ValuesLogged


@contextmanager
def progress_bar(stages: int) -> Iterator[Callable[[Event], None]]:
    """A bar on a terminal; in a log file, a line per stage. Both go to standard error."""
    console = Console(stderr=True, highlight=False)
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=stages)

        def listener(event: Event) -> None:
            label = f"Stage {event.stage} of {stages - 1}"
            match event:
                case StageStarted():
                    bar.update(task, description=label, completed=event.stage)
                case ValuesLogged(values={"epoch": int(epoch), "epochs": int(epochs)}) if epochs:
                    bar.update(task, completed=event.stage + epoch / epochs)
                case StageEvaluated() if not console.is_terminal:
                    console.print(f"{label}: All {event.scores.all:.1f}")

        yield listener
