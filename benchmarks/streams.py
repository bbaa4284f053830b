"""Each discoverer on streams as users have them. For docs/streams.md.

The data folder also needs streams/tweets.csv and streams/reuters.csv.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from harness import SEEDS, Harness, mean, spread

from neotaxa import Scenario, embed
from neotaxa.data.embeddings import Embeddings
from neotaxa.discovery.discoverer import DISCOVERERS
from neotaxa.storage.summary import Overall, Summary

Rows = Iterator[list[str]]

WEEK_SEEDS = range(5)
STREAM_SEEDS = [0]
"""A stream's stages are the same for every seed."""
LABELS = {
    "40 a class": {},
    "5 a class": {"labelled_rows": 5},
    "40 a class, 15% wrong": {"wrong_labels": 0.15},
}
ACCURACY = ["Accuracy", "Floor", "Ceiling", "NMI", "ARI"]
COUNTS = ["Found", "False", "Delay", "Early warning"]


def in_order() -> Rows:
    for name in ("tweets", "reuters"):
        for discoverer, runs in by_discoverer(stream(name), STREAM_SEEDS):
            is_whole = harness.options.eval == "test"
            parts = {"whole" if is_whole else "first half": overall(runs)}
            parts |= {"second half": [run.second_half for run in runs]} if is_whole else {}
            for part, results in parts.items():
                yield [name, discoverer, part, *accuracy(results), *counts(results)]


def weeks() -> Rows:
    for dataset in ("banking77", "cifar100"):
        for labels, keys in LABELS.items():
            scenario = preset_on(dataset, "weeks", **keys)
            for discoverer, runs in by_discoverer(scenario, WEEK_SEEDS):
                results = overall(runs)
                yield [dataset, labels, discoverer, *accuracy(results), *counts(results)]


def no_labels() -> Rows:
    scenarios = {
        "banking77": (preset_on("banking77", "unlabelled"), SEEDS),
        "tweets": (stream("tweets", name="tweets-unlabelled", initial_rows=0), STREAM_SEEDS),
    }
    for name, (scenario, seeds) in scenarios.items():
        for discoverer, runs in by_discoverer(scenario, seeds):
            yield [name, discoverer, *accuracy(overall(runs)), classes(runs)]


def names_alone() -> Rows:
    for discoverer, runs in by_discoverer(preset_on("banking77", "class-names"), SEEDS):
        yield ["banking77", discoverer, *accuracy(overall(runs)), classes(runs)]


def papers_stages() -> Rows:
    for dataset in ("cifar100", "banking77"):
        for discoverer, runs in by_discoverer(harness.scenario(dataset), SEEDS):
            results = overall(runs)
            yield [dataset, discoverer, *accuracy(results), *counts(results)]


TABLES: dict[str, tuple[list[str], Callable[[], Rows]]] = {
    "in-order": (["Data", "Discoverer", "Rows", *ACCURACY, *COUNTS], in_order),
    "weeks": (["Data", "Labels", "Discoverer", *ACCURACY, *COUNTS], weeks),
    "no-labels": (["Data", "Discoverer", *ACCURACY, "Classes"], no_labels),
    "names-alone": (["Data", "Discoverer", *ACCURACY, "Classes"], names_alone),
    "papers-stages": (["Data", "Discoverer", *ACCURACY, *COUNTS], papers_stages),
}


@cache
def embedded(name: str) -> Embeddings:
    return embed(harness.options.data / "streams" / f"{name}.csv", device=harness.options.device)


def stream(preset: str, **keys: object) -> Scenario:
    return Scenario.load(preset, embedded(preset), **keys)


def preset_on(dataset: str, preset: str, **keys: object) -> Scenario:
    name = "-".join([dataset, preset, *(f"{key}={value}" for key, value in keys.items())])
    return Scenario.load(preset, harness.file(dataset), name=name, **keys)


def by_discoverer(scenario: Scenario, seeds: Iterable[int]) -> Iterator[tuple[str, list[Summary]]]:
    for name in harness.options.discoverers or DISCOVERERS.installed():
        yield f"`{name}`", harness.summaries(scenario, "scout", False, {"discoverer": name}, seeds)


def overall(runs: Sequence[Summary]) -> list[Overall]:
    return [run.overall for run in runs]


def accuracy(results: Sequence[Overall]) -> list[str]:
    own = (spread if len(results) > 1 else mean)(each.accuracy for each in results)
    others = ("floor", "ceiling", "nmi", "ari")
    return [own, *(mean(getattr(each, key) for each in results) for key in others)]


def counts(results: Sequence[Overall]) -> list[str]:
    """Summed over the seeds."""
    found, eligible, false, born = (
        sum(getattr(each, key) for each in results)
        for key in ("found", "eligible", "false", "born")
    )
    delay = sum((each.delay or 0) * each.found for each in results)
    early = sum((each.early_warning or 0) * each.eligible for each in results)
    return [
        share(found, eligible),
        share(false, born),
        f"{delay / found:.1f}" if found else "",
        f"{early / eligible:.0f}%" if eligible else "",
    ]


def share(part: int, whole: int) -> str:
    return f"{part} of {whole}" + (f" ({part / whole:.0%})" if whole else "")


def classes(runs: Sequence[Summary]) -> str:
    found = mean((run.stages[-1].classes_found for run in runs), 0)
    return f"{found} for {runs[0].stages[-1].classes_true}"


if __name__ == "__main__":
    harness = Harness(__doc__, {"discoverers": "those to run, as a,b; by default all installed"})
    for name, (header, rows) in TABLES.items():
        if harness.options.only in name:
            harness.publish("streams.md", name, header, rows())
