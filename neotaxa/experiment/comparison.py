"""What `compare` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neotaxa.storage.summary import Overall, Summary
from neotaxa.stream.results import Tabular

if TYPE_CHECKING:
    from neotaxa.report.table import Table

_OVERALL = ("nmi", "ari", "born", "found", "eligible", "false", "delay", "early_warning")


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Tabular):
    """A finished sweep. It prints as means over seeds; `to_pandas` has a row for each run."""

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

    def _table(self) -> list[dict[str, Any]]:
        return [
            {
                "strategy": name,
                "seed": run.seed,
                **run.final.figures(),
                "mean_all": run.mean.all,
                "forgetting": run.forgetting.mean_class_drop,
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


def _columns(overall: Overall | None, keys: Sequence[str], prefix: str = "") -> dict[str, Any]:
    return {prefix + key: getattr(overall, key) for key in keys} if overall else {}


def tables_of(result: Comparison) -> list["Table"]:
    from neotaxa.report import comparison

    makers = (comparison.results, comparison.differences, comparison.findings, comparison.costs)
    tables = [make(result.summaries) for make in makers if result.summaries]
    return [table for table in (*tables, comparison.failures(result.failures)) if table.rows]
