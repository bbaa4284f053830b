description: PACS, 4 + 3 x 1 classes, from photos to art, cartoons and sketches. Needs --data.
initial_classes: 4
new_classes: [1, 1, 1]
domains: [photo, art_painting, cartoon, sketch]
labelled_rows: 0.8
new_rows: 0.8
old_rows: 0.8
