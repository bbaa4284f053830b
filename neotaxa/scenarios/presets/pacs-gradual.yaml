description: PACS, with a mixed stage between each two domains. Needs --data.
extends: pacs
new_classes: [0, 1, 0, 1, 0, 1]
domains:
  - photo
  - {photo: 1, art_painting: 1}
  - art_painting
  - {art_painting: 1, cartoon: 1}
  - cartoon
  - {cartoon: 1, sketch: 1}
  - sketch
labelled_rows: 0.6
returning_rows: any
