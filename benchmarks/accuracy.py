"""Every strategy on every dataset, told the count and not. Makes the table of docs/results.md."""

from harness import Harness, mean, spread

from neotaxa.stream.strategy import STRATEGIES

DATASETS = ("cifar100", "banking77", "digits")
REFERENCES = {"frozen": "floor", "supervised": "ceiling"}


def row(harness: Harness, strategy: str, told: bool) -> list[str]:
    cells = [f"`{strategy}`", REFERENCES.get(strategy, "told" if told else "**not told**")]
    for dataset in DATASETS:
        runs = harness.summaries(harness.scenario(dataset), strategy, told)
        cells += [f"{spread(run.final.all for run in runs)} ({mean(run.mean.all for run in runs)})"]
    return cells


if __name__ == "__main__":
    harness = Harness(__doc__)
    methods = sorted(
        set(STRATEGIES.installed()) - {"soc", *REFERENCES}, key=lambda name: (name != "scout", name)
    )
    rows = [row(harness, strategy, told) for told in (False, True) for strategy in methods]
    rows += [row(harness, strategy, told=False) for strategy in REFERENCES]
    harness.publish("results.md", "accuracy", ["Strategy", "Count", *DATASETS], rows)
