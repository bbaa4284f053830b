"""The randomness of a stage."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

import numpy as np
import torch


class Purpose(IntEnum):
    """Each has a stream of its own, so that the engine's draws leave a strategy's alone."""

    STRATEGY = 0
    CALIBRATION = 1
    SEARCH = 2


@contextmanager
def stage_randomness(
    seed: int, stage: int, device: torch.device, purpose: Purpose = Purpose.STRATEGY
) -> Iterator[torch.Generator]:
    """A generator that depends on the seed and the stage alone, so there is no state to save.

    The global generators, which `nn.Linear`, dropout and scikit-learn draw from, are seeded
    likewise for the length of the block and then put back.
    """
    own, shared = np.random.SeedSequence([seed, stage, purpose]).generate_state(2).tolist()
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(shared)
        np.random.seed(shared)
        torch.default_generator.manual_seed(shared)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(shared)
        yield torch.Generator(device).manual_seed(own)
