description: As unlabelled, but the name of every class is given first. Needs a text tower.
extends: unlabelled
names_given: true
