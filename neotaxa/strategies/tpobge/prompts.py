"""Prompts as free unit vectors, learned from soft labels."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from neotaxa.ops.groups import unit

_CHECK_EVERY = 10


def learn_prompts(
    rows: Tensor,
    targets: Tensor,
    start: Tensor,
    *,
    frozen: int,
    temperature: float,
    lr: float,
    steps: int,
    tolerance: float,
) -> Tensor:
    """Minimise the cross-entropy of softmax(rows @ prompts.T / temperature) against `targets`.

    rows: (N, d); targets: (N, K), each summing to its row's weight; start: (K, d), of which the
    first `frozen` stay as they are.
    Full-batch descent on the sphere, whose rate halves whenever the gradient grows. It ends early
    once no prompt moves by more than `tolerance` in a step.
    """
    fixed, prompts = start[:frozen], start[frozen:]
    if not len(prompts):
        return start
    # The frozen prompts enter the softmax only through their summed mass, in column 0.
    others = (rows @ fixed.T / temperature).logsumexp(1)
    weights = targets.sum(1, keepdim=True)
    weighted, pull = rows * weights, targets[:, frozen:].T @ rows
    rate, last = rows.new_tensor(lr), rows.new_tensor(torch.inf)
    for step in range(steps):
        logits = rows @ pad(prompts / temperature, (0, 0, 1, 0)).T
        logits[:, 0] = others
        gradient = ((logits.softmax(1).T @ weighted)[1:] - pull) / (weights.sum() * temperature)
        size = gradient.norm()
        rate, last = torch.where(size > last, rate / 2, rate), size
        before, prompts = prompts, unit(prompts - rate * gradient)
        if (step + 1) % _CHECK_EVERY == 0 and (prompts - before).norm(dim=1).max() < tolerance:
            break
    return torch.cat([fixed, prompts])
