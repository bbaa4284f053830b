"""Simulate a stream from your own arrays: uneven stages, one with nothing new, a long tail."""

from sklearn.datasets import make_blobs

from neotaxa import Scenario, run

features, labels = make_blobs(3000, n_features=32, centers=12, cluster_std=8, random_state=0)
scenario = Scenario.from_arrays(
    features,
    labels,
    initial_classes=6,
    new_classes=[4, 0, 2],
    new_rows=120,
    old_rows=15,
    imbalance=2,
)

summary = run(scenario, "kmeans", true_count=True).summary
for stage in summary.stages:
    print(f"stage {stage.stage}: {stage.classes_found} classes, All {stage.all:.1f}")
print("privileged:", summary.privileged)
