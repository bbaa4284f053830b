"""What `compare` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neotaxa.base.errors import InputError, unknown
from neotaxa.storage.summary import Overall, Summary
from neotaxa.stream.results import Tabular

if TYPE_CHECKING:
    from pandas import DataFrame

    from neotaxa.report.table import Table

_OVERALL = ("nmi", "ari", "born", "found", "eligible", "false", "delay", "early_warning")
_MOST_SHOWN_STAGES = 6
"""Longer runs have their table by stage in the report alone."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Tabular):
    """A finished sweep. It prints as means over seeds."""

    summaries: Mapping[str, list[Summary]]
    """For each strategy with its settings, the runs that finished, in the order of the seeds."""
    failures: Mapping[tuple[str, int], str]
    """The cause for each strategy and seed that did not."""
    folder: Path | None

    def __repr__(self) -> str:
        return "\n".join(table.markdown() for table in tables_of(self))

    def _repr_html_(self) -> str:
        from neotaxa.report.page import table_html

        return "".join(map(table_html, tables_of(self)))

    def to_pandas(self, by: str = "run") -> "DataFrame":
        """A row for each run or, `by="stage"`, for each of its stages."""
        import pandas

        if by not in ("run", "stage"):
            raise unknown("value of by:", by, ["run", "stage"])
        return pandas.DataFrame(self._table() if by == "run" else self._by_stage())

    def to_latex(self) -> str:
        """The papers' table, for booktabs: All, Old and New by stage, forgetting and discovery."""
        from neotaxa.report.comparison import stages

        if not self.summaries:
            raise InputError("no run has finished, so there is no table; see `failures`")
        return stages(self.summaries).latex()

    def _by_stage(self) -> list[dict[str, Any]]:
        return [
            {"strategy": name, "seed": run.seed} | stage | _of_the_run(run)
            for name, runs in self.summaries.items()
            for run in runs
            for stage in run.by_stage()
        ]

    def _table(self) -> list[dict[str, Any]]:
        return [
            {
                "strategy": name,
                "seed": run.seed,
                **run.final.figures(),
                "mean_all": run.mean.all,
                **_of_the_run(run),
                "mean_class_drop": run.forgetting.mean_class_drop,
                "classes_found": run.stages[-1].classes_found,
                "classes_true": run.stages[-1].classes_true,
                "seconds": run.seconds,
                "peak_memory_mb": run.peak_memory_mb,
                "added_memory_mb": run.added_memory_mb,
                "privileged": ", ".join(run.privileged),
                "discoverer": run.discoverer,
                "classifier": run.classifier,
                **_columns(run.overall, _OVERALL),
                **_columns(run.second_half, ("accuracy", *_OVERALL), "second_half_"),
            }
            for name, runs in self.summaries.items()
            for run in runs
        ]


def _of_the_run(run: Summary) -> dict[str, Any]:
    return {
        "forgetting": run.forgetting.initial_max_drop,
        "ceiling_forgetting": run.forgetting.ceiling,
        "discovery": run.discovery.mean_new,
        "learned_nothing": run.learned_nothing,
        **run.network,
    }


def _columns(overall: Overall | None, keys: Sequence[str], prefix: str = "") -> dict[str, Any]:
    return {prefix + key: getattr(overall, key) for key in keys} if overall else {}


def tables_of(result: Comparison) -> list["Table"]:
    from neotaxa.report import comparison

    makers = [comparison.results, comparison.differences, comparison.findings, comparison.costs]
    if all(len(runs[0].stages) <= _MOST_SHOWN_STAGES for runs in result.summaries.values()):
        makers.insert(1, comparison.stages)
    tables = [make(result.summaries) for make in makers if result.summaries]
    return [table for table in (*tables, comparison.failures(result.failures)) if table.rows]
