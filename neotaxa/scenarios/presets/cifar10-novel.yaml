description: NSCL's protocol on CIFAR-10, 5 + 5 classes.
extends: cifar100-novel
data: cifar10
initial_classes: 5
new_classes: [5]
