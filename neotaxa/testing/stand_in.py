"""An encoder for the checks of a strategy that trains blocks. A text is its row, as JSON."""

import json
from collections.abc import Sequence
from types import SimpleNamespace
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn

from neotaxa.encoders.blocks.activations import Picker, Trunk
from neotaxa.encoders.blocks.layers import Block, Blocks
from neotaxa.encoders.embedder import Embedder
from neotaxa.encoders.options import EncoderOptions
from neotaxa.encoders.views import View
from neotaxa.storage.encoder_version import Version

_TOKENS = 3
_NOISE = 0.1


class StandIn(Embedder, Trunk):
    """One block that starts near the identity. It is also its own `activations`."""

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__(EncoderOptions(raw_text=True), "texts", n_blocks=1)
        self._width, self.device = width, device
        vars(self).update(activations=self, encoder=SimpleNamespace(version=Version()))

    def of(self, every: Sequence[str], view: View) -> Picker:
        tokens = self.fresh(every, view)
        return lambda rows: tokens[[*rows]]

    def fresh(self, every: Sequence[str], view: View) -> Tensor:
        """(N, T, w): the row, and noisy copies of it. Only in view 0 is the first one exact."""
        tokens = np.array([*map(json.loads, every)])[:, None].repeat(_TOKENS, 1)
        for row, content in zip(tokens, every, strict=True):
            random, first = np.random.default_rng([view[0], crc32(content.encode())]), not view[0]
            row[first:] += _NOISE * random.normal(size=row.shape)[first:] / self._width**0.5
        return torch.tensor(tokens, dtype=torch.float32, device=self.device)

    @torch.no_grad()
    def first_blocks(self) -> Blocks:
        width, random = self._width, np.random.default_rng(0)
        linears = [
            nn.utils.skip_init(nn.Linear, width, width, device=self.device) for _ in range(6)
        ]
        for each in (parameter for linear in linears for parameter in linear.parameters()):
            each.copy_(torch.from_numpy(random.normal(0, 0.1 / width, each.shape)))
        norms = [nn.LayerNorm(width, device=self.device) for _ in range(2)]
        block = Block(linears, norms, None, 1, nn.functional.gelu, norms_first=True)
        return Blocks([block], True, lambda pooled: pooled, lambda tokens: None)
