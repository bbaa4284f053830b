"""Scout with its encoder frozen and with two blocks trained. For docs/training.md.

The data folder also needs banking77/ and stackoverflow.csv.
"""

from functools import cache

from harness import Harness, mean, spread

from neotaxa import Embeddings, Scenario, embed
from neotaxa.storage.summary import Summary

BLOCKS = 2
SOURCES = {"BANKING77": "banking77", "StackOverflow": "stackoverflow.csv"}
ONE_STAGE = [
    ("BANKING77", "intents", False),
    ("BANKING77", "intents", True),
    ("BANKING77", "unlabelled", False),
    ("StackOverflow", "intents", False),
]


@cache
def embedded(data: str) -> Embeddings:
    return embed(harness.options.data / SOURCES[data], device=harness.options.device)


def runs_of(data: str, preset: str, told: bool, blocks: int) -> list[Summary]:
    scenario = Scenario.load(preset, embedded(data), name=f"{data}-{preset}")
    return harness.summaries(scenario, "scout", told, {"train_blocks": blocks})


def cost(runs: list[Summary]) -> list[str]:
    return [mean((run.seconds for run in runs), 0), f"{max(r.peak_memory_mb for r in runs):,.0f}"]


def one_stage(data: str, preset: str, told: bool) -> list[str]:
    frozen, trained = (runs_of(data, preset, told, blocks) for blocks in (0, BLOCKS))
    last = [run.stages[-1] for run in trained]
    return [
        data,
        f"`{preset}`",
        "told" if told else "not told",
        *(spread(run.final.all for run in runs) for runs in (frozen, trained)),
        mean(stage.nmi for stage in last),
        mean(stage.ari for stage in last),
        f"{', '.join(str(stage.classes_found) for stage in last)} for {last[0].classes_true}",
        *cost(trained),
    ]


def five_stages(blocks: int) -> list[str]:
    runs = runs_of("BANKING77", "banking77", False, blocks)
    return [
        str(blocks),
        spread(run.final.all for run in runs),
        spread(run.mean.all for run in runs),
        spread(run.forgetting.initial_max_drop for run in runs),
        mean((run.stages[-1].classes_found for run in runs), 0),
        *cost(runs),
    ]


if __name__ == "__main__":
    harness = Harness(__doc__)
    if harness.options.only in "one-stage":
        header = ["Data", "Preset", "Count", "Frozen", "Trained", "NMI", "ARI", "Classes"]
        rows = [one_stage(*each) for each in ONE_STAGE]
        harness.publish("training.md", "one-stage", [*header, "Seconds", "Peak MB"], rows)
    if harness.options.only in "five-stages":
        header = ["Blocks trained", "final All", "mean All", "Forgetting", "Classes"]
        rows = [five_stages(blocks) for blocks in (0, BLOCKS)]
        harness.publish("training.md", "five-stages", [*header, "Seconds", "Peak MB"], rows)
