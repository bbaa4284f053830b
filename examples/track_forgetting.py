"""A listener that names the class that has lost the most, and the one that drifted furthest."""

from neotaxa import DriftMeasured, Scenario, StageEvaluated, run

best = {}


def track(event):
    if isinstance(event, DriftMeasured):
        shifts = {id_: s for id_, s in zip(event.class_ids, event.shift, strict=True) if s}
        id_ = max(shifts, key=shifts.get)
        print(f"stage {event.stage}: id {id_} drifted most, by {shifts[id_]:.1f} times its noise")
    elif isinstance(event, StageEvaluated):
        accuracy = event.scores.per_class_frozen_ids
        if lost := {name: best[name] - accuracy[name] for name in best}:
            name = max(lost, key=lost.get)
            print(f"stage {event.stage}: digit {name} is {lost[name]:.1f} points below its best")
        best.update({name: max(value, best.get(name, 0)) for name, value in accuracy.items()})


run(Scenario.load("digits"), "kmeans", listeners=[track], true_count=True)
