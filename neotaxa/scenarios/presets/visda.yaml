description: PGL's VisDA-17, 6 known and 6 unknown classes, synthetic to real. Needs --data.
extends: pacs-open
initial_classes: 6
new_classes: [6]
domains: [train, validation]
class_order: [bicycle, bus, car, motorcycle, train, truck,
              aeroplane, horse, knife, person, plant, skateboard]
