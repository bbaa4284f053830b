description: The longer split of TinyImageNet, 100 + 10 x 10 classes. Needs --data.
extends: tinyimagenet
new_classes: [10, 10, 10, 10, 10, 10, 10, 10, 10, 10]
