"""Each discoverer with each classifier, and k-means with each. For docs/results.md."""

from harness import Harness, spread

from neotaxa.classifiers.classifier import CLASSIFIERS
from neotaxa.discovery.discoverer import DISCOVERERS

DATASETS = ("cifar100", "banking77")

if __name__ == "__main__":
    harness, rows = Harness(__doc__), []
    classifiers = sorted(CLASSIFIERS.installed(), reverse=True)
    methods = [("scout", {"discoverer": each}, False) for each in DISCOVERERS.installed()]
    for dataset in DATASETS:
        scenario = harness.scenario(dataset)
        for strategy, parts, told in [*methods, ("kmeans", {}, True)]:
            cells = [
                dataset,
                f"`{parts.get('discoverer', strategy)}`",
                "told" if told else "not told",
            ]
            for classifier in classifiers:
                runs = harness.summaries(
                    scenario, strategy, told, parts | {"classifier": classifier}
                )
                cells.append(spread(run.final.all for run in runs))
            rows.append(cells)
    header = ["Data", "New classes by", "Count", *(f"`{each}`" for each in classifiers)]
    harness.publish("results.md", "components", header, rows)
