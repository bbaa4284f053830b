description: Happy's longer split of CIFAR-100, 50 + 10 x 5 classes.
extends: cifar100
new_classes: [5, 5, 5, 5, 5, 5, 5, 5, 5, 5]
