description: CIFAR-10, 5 + 5 x 1 classes, in the proportions of cifar100.
data: cifar10
initial_classes: 5
new_classes: [1, 1, 1, 1, 1]
labelled_rows: 0.8
new_rows: 0.8
old_rows: 0.05
returning_rows: any
