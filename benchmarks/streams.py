"""Each discoverer on streams as users have them, and on the papers' stages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.bench import BANKING77, CIFAR100, FILES, REUTERS, SEEDS, TWEETS, Bench, installed
from benchmarks.tables import Row, Rows, mean, spread, table
from neotaxa import Scenario
from neotaxa.storage.summary import Overall, Summary

WEEK_SEEDS = range(5)
STREAM_SEEDS = range(1)
"""A stream's stages are the same for every seed."""
LABELS = {
    "40 a class": {},
    "5 a class": {"labelled_rows": 5},
    "40 a class, 15% wrong": {"wrong_labels": 0.15},
}
ACCURACY = ["Accuracy", "Floor", "Ceiling", "NMI", "ARI"]
COUNTS = ["Found", "False", "Delay", "Early warning"]


class Totals(NamedTuple):
    """Classes, summed over the seeds."""

    found: int
    eligible: int
    false: int
    born: int

    def shares(self) -> str:
        return f"{self.found / self.eligible:.0%}, {self.false / max(self.born, 1):.0%}"


def totals(results: Sequence[Overall]) -> Totals:
    return Totals(*(sum(getattr(each, key) for each in results) for key in Totals._fields))


def overall(runs: Sequence[Summary]) -> list[Overall]:
    return [run.overall for run in runs]


@table("in-order", ["Data", "Discoverer", "Rows", *ACCURACY, *COUNTS], [TWEETS, REUTERS], labels=3)
def in_order(bench: Bench) -> Rows:
    """Each discoverer on Tweets and Reuters, in their own order."""
    for name, data in {"tweets": TWEETS, "reuters": REUTERS}.items():
        for discoverer, runs in _by_discoverer(bench, bench.scenario(name, data), STREAM_SEEDS):
            parts = {"first half": overall(runs)}
            if bench.split == "test":
                parts = {"whole": overall(runs), "second half": [run.second_half for run in runs]}
            for part, results in parts.items():
                yield [name, discoverer, part, *_accuracy(results), *_counts(results)]


@table(
    "weeks", ["Data", "Labels", "Discoverer", *ACCURACY, *COUNTS], [BANKING77, CIFAR100], labels=3
)
def weeks(bench: Bench) -> Rows:
    """Each discoverer over ten weeks, from many, few or wrong labels."""
    for dataset in ("banking77", "cifar100"):
        for labels, keys in LABELS.items():
            scenario = bench.scenario("weeks", FILES[dataset], **keys)
            for discoverer, runs in _by_discoverer(bench, scenario, WEEK_SEEDS):
                results = overall(runs)
                yield [dataset, labels, discoverer, *_accuracy(results), *_counts(results)]


@table("no-labels", ["Data", "Discoverer", *ACCURACY, "Classes"], [BANKING77, TWEETS], labels=2)
def no_labels(bench: Bench) -> Rows:
    """Each discoverer, starting from nothing."""
    scenarios = {
        "banking77": (bench.scenario("unlabelled", BANKING77), SEEDS),
        "tweets": (bench.scenario("tweets", TWEETS, initial_rows=0), STREAM_SEEDS),
    }
    for name, (scenario, seeds) in scenarios.items():
        for discoverer, runs in _by_discoverer(bench, scenario, seeds):
            yield [name, discoverer, *_accuracy(overall(runs)), _classes(runs)]


@table("names-alone", ["Data", "Discoverer", *ACCURACY, "Classes"], [BANKING77], labels=2)
def names_alone(bench: Bench) -> Rows:
    """Each discoverer, starting from the classes' names."""
    for discoverer, runs in _by_discoverer(bench, bench.scenario("class-names", BANKING77), SEEDS):
        yield ["banking77", discoverer, *_accuracy(overall(runs)), _classes(runs)]


@table("papers-stages", ["Data", "Discoverer", *ACCURACY, *COUNTS], [CIFAR100, BANKING77], labels=2)
def papers_stages(bench: Bench) -> Rows:
    """Each discoverer on the papers' five even stages."""
    for dataset in ("cifar100", "banking77"):
        for discoverer, runs in _by_discoverer(bench, bench.scenario(dataset), SEEDS):
            yield [dataset, discoverer, *_accuracy(overall(runs)), *_counts(overall(runs))]


def _by_discoverer(
    bench: Bench, scenario: Scenario, seeds: range
) -> Iterator[tuple[str, list[Summary]]]:
    for name in bench.discoverers or installed("discoverers"):
        yield f"`{name}`", bench.summaries(scenario, seeds=seeds, discoverer=name)


def _accuracy(results: Sequence[Overall]) -> Row:
    others = ("floor", "ceiling", "nmi", "ari")
    own = spread(each.accuracy for each in results)
    return [own, *(mean(getattr(each, key) for each in results) for key in others)]


def _counts(results: Sequence[Overall]) -> Row:
    found, eligible, false, born = totals(results)
    delay = sum((each.delay or 0) * each.found for each in results)
    early = sum((each.early_warning or 0) * each.eligible for each in results)
    return [
        _share(found, eligible),
        _share(false, born),
        f"{delay / found:.1f}" if found else "",
        f"{early / eligible:.0f}%" if eligible else "",
    ]


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole}" + (f" ({part / whole:.0%})" if whole else "")


def _classes(runs: Sequence[Summary]) -> str:
    found = mean((run.stages[-1].classes_found for run in runs), 0)
    return f"{found} for {runs[0].stages[-1].classes_true}"
