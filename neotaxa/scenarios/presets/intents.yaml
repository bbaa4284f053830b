description: New intent discovery. A tenth of the rows of 75% of the classes is labelled.
initial_classes: 0.75
new_classes: [0.25]
labelled_rows: 0.1
new_rows: 1.0
old_rows: 1.0  # All that were not labelled.
class_order: shuffled
