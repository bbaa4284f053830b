"""The measured tables of the docs. `python -m benchmarks` lists them, and runs those named."""

from importlib import import_module

from benchmarks.tables import TABLES, Table

_SUBJECTS = (
    *("survey", "streams", "accuracy", "shift", "sieve", "training", "ablations", "prompts"),
    *("corrections", "live", "waits", "speed", "scaling", "gpu"),
)


def all_tables() -> dict[str, Table]:
    """By name, subject by subject."""
    modules = [import_module(f"benchmarks.{subject}").__name__ for subject in _SUBJECTS]
    ordered = sorted(TABLES.values(), key=lambda table: modules.index(table.rows.__module__))
    return {table.name: table for table in ordered}
