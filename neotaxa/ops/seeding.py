"""The global generators, which `nn.Linear`, dropout, torchvision and scikit-learn draw from."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def drawing(device: torch.device) -> Iterator[Callable[[int], None]]:
    """A function that seeds them all. After the block they are as they were."""
    gpus = [device.index] if device.type == "cuda" else []

    def seed(number: int) -> None:
        random.seed(number)
        np.random.seed(number)
        torch.default_generator.manual_seed(number)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(number)

    with torch.random.fork_rng(devices=gpus), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        yield seed
