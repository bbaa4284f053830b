"""The toy graphs of NSCL's paper: does one known object help to tell red from blue?

The unlabelled objects are a red cube, a red sphere, a blue cube and a blue sphere. A residual of 0
means that the colours can be read off the top two eigenvectors, and 1 that they cannot.
"""

import numpy as np

from neotaxa import spectral_residual

RED = [1, 1, 0, 0]


def graph(known: list[float], shape: float, colour: float) -> np.ndarray:
    """`known` is the chance that an augmentation turns the known object into each other one."""
    s, c = shape, colour
    turns = np.eye(5)
    turns[0, 1:] = turns[1:, 0] = known
    turns[1:, 1:] = [[1, c, s, 0], [c, 1, 0, s], [s, 0, 1, c], [0, s, c, 1]]
    return turns @ turns


if __name__ == "__main__":
    print("shape  colour  red cylinder  gray cylinder  gray cube")
    for s, c in ((0.25, 0.2), (0.2, 0.25), (0.32, 0.2)):
        known = ([c, c, 0, 0], [0, 0, 0, 0], [s, 0, s, 0])
        found = [spectral_residual(graph(each, s, c), RED, k=2) for each in known]
        print(f"{s:5.2f} {c:7.2f} {found[0]:13.6f} {found[1]:14.6f} {found[2]:10.6f}")
