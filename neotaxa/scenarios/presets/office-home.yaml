description: PGL's Office-Home, 25 known and 40 unknown classes, Art to Clipart. Needs --data.
extends: pacs-open
initial_classes: 25
new_classes: [40]
domains: [Art, Clipart]
