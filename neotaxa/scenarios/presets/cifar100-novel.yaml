description: NSCL's protocol on CIFAR-100. 50 classes are labelled, and the stage has the other 50.
data: cifar100
initial_classes: 50
new_classes: [50]
labelled_rows: 1.0
new_rows: 1.0
old_rows: 0
scored_on: stream
