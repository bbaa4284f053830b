description: Open-set PACS. 4 classes of photos are labelled, and art has all 7. Needs --data.
initial_classes: 4
new_classes: [3]
domains: [photo, art_painting]
labelled_rows: 1.0
new_rows: 1.0
old_rows: 1.0
fixed_order: true
scored_on: stream
