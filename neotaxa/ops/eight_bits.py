"""A frozen network's linear layers in 8-bit integers, on an x86 processor."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

_LEAST_WIDTH = 128
"""A narrower layer gains no time."""
_WEIGHT_STEPS = 63
"""Seven bits, since AVX2 adds two products in 16. So every processor gets the same sums."""
_ZERO = 128


def has_eight_bits(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    is_built = torch.backends.mkldnn.is_available()
    return device.type == "cpu" and is_x86 and bool(is_built)


class _Layer(NamedTuple):
    packed: Tensor
    steps: Tensor
    """(outputs,) what 1 stands for in each row of the weights."""

    @classmethod
    def of(cls, weight: Tensor) -> Self:
        steps = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_STEPS
        whole = (weight / steps[:, None]).round_().to(torch.int8)
        return cls(torch.ops.onednn.qlinear_prepack(whole, None), steps)

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Each token has a scale of its own, so that no row depends on the others of its batch."""
        tokens = x.reshape(-1, x.shape[-1])
        step = torch.maximum(tokens.amax(1), -tokens.amin(1)).clamp(min=1e-12)[:, None] / 127
        whole = (tokens / step).add_(_ZERO + 0.5).to(torch.int16).to(torch.uint8)
        weights = self.packed, self.steps, torch.zeros_like(self.steps, dtype=torch.int64), None
        found: Tensor = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, _ZERO, *weights, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(step)
        return (found if bias is None else found.add_(bias)).view(*x.shape[:-1], -1)


class EightBits(TorchFunctionMode):
    """A context like `autocast`. It keeps each layer that it has met, so weights may not change."""

    def __init__(self) -> None:
        super().__init__()
        self._layers: dict[Tensor, _Layer] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, given: Any = (), keys: Any = None
    ) -> Any:
        if function is linear and len(given) == 3:
            x, weight, bias = given
            if isinstance(weight, nn.Parameter) and min(weight.shape) >= _LEAST_WIDTH:
                if weight not in self._layers:
                    self._layers[weight] = _Layer.of(weight)
                return self._layers[weight](x, bias)
        return function(*given, **keys or {})
