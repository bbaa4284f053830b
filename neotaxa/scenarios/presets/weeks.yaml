description: Any labelled data as ten weeks, in which ten new classes start small and grow.
protocol: weeks
initial_classes: 0.7
new_classes: [0, 2, 2, 2, 2, 2, 0, 0, 0, 0]
labelled_rows: 40  # At most half of a class.
weekly_rows: [5, 10, 20, 30, 30]  # Of a new class, from its first week.
imbalance: 10  # The first known class brings all its other rows, and the last a tenth.
