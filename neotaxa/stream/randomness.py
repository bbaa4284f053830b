"""The randomness of a stage."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

from neotaxa.ops.seeding import drawing


class Purpose(IntEnum):
    """Each has a stream of its own, so that the engine's draws leave a strategy's alone."""

    STRATEGY = 0
    CALIBRATION = 1
    SEARCH = 2
    BUILDING = 3


@contextmanager
def stage_randomness(
    seed: int, stage: int, device: torch.device, purpose: Purpose = Purpose.STRATEGY
) -> Iterator[torch.Generator]:
    """A generator that depends on the seed and the stage alone, so there is no state to save.

    The global generators are seeded likewise for the length of the block.
    """
    own, shared = np.random.SeedSequence([seed, stage, purpose]).generate_state(2).tolist()
    with drawing(device) as seed_all:
        seed_all(shared)
        yield torch.Generator(device).manual_seed(own)
