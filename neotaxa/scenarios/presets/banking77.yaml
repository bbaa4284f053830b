description: BANKING77 intents, 37 + 5 x 8 classes. Needs --data.
initial_classes: 37
new_classes: [8, 8, 8, 8, 8]
labelled_rows: 0.8
new_rows: 0.8
old_rows: 0.05
class_order: shuffled  # No order is published.
