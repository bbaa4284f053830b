description: NSCL's protocol on CIFAR-100 with 80 + 20 classes.
extends: cifar100-novel
initial_classes: 80
new_classes: [20]
