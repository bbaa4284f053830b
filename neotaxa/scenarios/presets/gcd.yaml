description: Generalised category discovery on CIFAR-100, 80 + 20 classes, scored on the stage itself.
data: cifar100
initial_classes: 80
new_classes: [20]
labelled_rows: 0.5
new_rows: 1.0
old_rows: 1.0  # All that were not labelled.
scored_on: stream
