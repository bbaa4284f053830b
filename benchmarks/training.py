"""Scout with its encoder frozen, and with two blocks trained."""

from benchmarks.bench import BANKING77_TEXTS, STACKOVERFLOW, Bench
from benchmarks.tables import Row, Rows, mean, spread, table
from neotaxa.storage.summary import Summary

BLOCKS = (0, 2)
SOURCES = {"BANKING77": BANKING77_TEXTS, "StackOverflow": STACKOVERFLOW}
COST = ["Seconds", "Peak MB"]


@table(
    "intents",
    ["Data", "Preset", "Count", "Frozen", "Trained", "NMI", "ARI", "Classes", *COST],
    [*SOURCES.values()],
    labels=3,
)
def intents(bench: Bench) -> Rows:
    """New intent discovery in one stage, frozen and trained."""
    for data, preset, told in [
        ("BANKING77", "intents", False),
        ("BANKING77", "intents", True),
        ("BANKING77", "unlabelled", False),
        ("StackOverflow", "intents", False),
    ]:
        scenario = bench.scenario(preset, SOURCES[data])
        frozen, trained = (
            bench.summaries(scenario, true_count=told, train_blocks=n) for n in BLOCKS
        )
        last = [run.stages[-1] for run in trained]
        yield [
            data,
            f"`{preset}`",
            "told" if told else "not told",
            *(spread(run.final.all for run in runs) for runs in (frozen, trained)),
            mean(stage.nmi for stage in last),
            mean(stage.ari for stage in last),
            f"{', '.join(str(stage.classes_found) for stage in last)} for {last[0].classes_true}",
            *_cost(trained),
        ]


@table(
    "five-stages",
    ["Blocks trained", "final All", "mean All", "Forgetting", "Classes", *COST],
    [BANKING77_TEXTS],
)
def five_stages(bench: Bench) -> Rows:
    """The five stages of BANKING77, frozen and trained."""
    for blocks in BLOCKS:
        runs = bench.summaries(bench.scenario("banking77", BANKING77_TEXTS), train_blocks=blocks)
        yield [
            str(blocks),
            spread(run.final.all for run in runs),
            spread(run.mean.all for run in runs),
            spread(run.forgetting.initial_max_drop for run in runs),
            mean((run.stages[-1].classes_found for run in runs), 0),
            *_cost(runs),
        ]


def _cost(runs: list[Summary]) -> Row:
    return [mean((run.seconds for run in runs), 0), f"{max(r.peak_memory_mb for r in runs):,.0f}"]
