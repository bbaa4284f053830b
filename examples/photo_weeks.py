"""Cuts a folder of class folders into labelled images, a probe and weekly folders.

python examples/photo_weeks.py FOLDER. The first half of the classes is labelled. Each week brings
one of the others, and a few more images of every earlier class. All go to the working directory.
"""

import shutil
import sys
from pathlib import Path

import numpy as np


def copy(images, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for image in images:
        shutil.copy(image, folder)


classes = sorted(path for path in Path(sys.argv[1]).iterdir() if path.is_dir())
weeks = len(classes) // 2
for born, folder in enumerate(classes, start=weeks + 1 - len(classes)):
    images = sorted(folder.iterdir())
    probe, first, later = np.split(images, [len(images) // 6, len(images) * 2 // 3])
    copy(probe, f"probe/{folder.name}")
    copy(first, f"week-{born}" if born > 0 else f"labelled/{folder.name}")
    for week, returning in enumerate(np.array_split(later, weeks), start=1):
        if week >= born:
            copy(returning, f"week-{week}")
