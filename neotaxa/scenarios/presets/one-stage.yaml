description: TPOBGE's protocol on any labelled data, scored on the one unlabelled stage itself.
initial_classes: 0.5
new_classes: [0.5]
labelled_rows: 0.5
new_rows: 1.0
old_rows: 1.0  # All that were not labelled.
scored_on: stream
