description: Scikit-learn's bundled 8 x 8 digits, 4 + 3 x 2 classes. Needs no download.
data: digits
initial_classes: 4
new_classes: [2, 2, 2]
labelled_rows: 0.7
new_rows: 0.7
old_rows: 0.2
