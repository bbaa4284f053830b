description: Any labelled data. Half of its classes are labelled, and five stages bring the rest.
initial_classes: 0.5
new_classes: [0.1, 0.1, 0.1, 0.1, 0.1]
class_order: shuffled
