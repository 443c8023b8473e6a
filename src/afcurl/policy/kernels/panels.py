"""A matrix rounded to 16-bit integers, and laid out for our own product. See panels.cpp."""

import torch
from torch import Tensor

from afcurl.policy.kernels.library import call, library

_PANEL = 16  # outputs
# Rounding lengthens a row by at most half the root of its width. Up to a million inputs, this length and that of a
# row of x then still have a product under 2^31.
_LENGTH = 65_000
_NUMBERS_AT_ONCE = 1 << 18


def are_fastest() -> bool:
    """They are written for AVX2, and measured there. Other CPUs keep PyTorch's libraries."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and library() is not None


class Panels:
    def __init__(self, matrix: Tensor) -> None:
        self._outputs, self._inputs = matrix.shape
        panels, pairs = -(-self._outputs // _PANEL), -(-self._inputs // 2)
        self._weights = torch.empty(panels, pairs, _PANEL, 2, dtype=torch.int16)
        self._scales = torch.empty(panels, _PANEL, 1, dtype=torch.float32)
        size = max(1, _NUMBERS_AT_ONCE // (_PANEL * self._inputs))
        parts = matrix.split(size * _PANEL), self._weights.split(size), self._scales.split(size)
        for rows, weights, scales in zip(*parts, strict=True):
            whole = torch.nn.functional.pad(rows, (0, self._inputs % 2, 0, -len(rows) % _PANEL)).contiguous()
            least = torch.maximum(whole.norm(dim=1) / _LENGTH, whole.abs().amax(1) / torch.iinfo(torch.int16).max)
            scales.copy_(least.clamp_(min=1e-20).view_as(scales))
            rounded = (whole / scales.flatten(0, 1)).round_().short().view(torch.int32)
            weights.view(torch.int32).copy_(rounded.view(-1, _PANEL, pairs, 1).transpose(1, 2))

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1] != self._inputs or x.dtype != torch.float32:
            raise ValueError(f"a product of {self._inputs} inputs in fp32 was given {x.shape} in {x.dtype}")
        out = x.new_empty(rows := x.shape[0], self._outputs)
        if rows:
            room, sizes = x.new_empty(rows, self._inputs // 2 + 2), (rows, self._inputs, self._outputs)
            call("multiply_panels", *sizes, x.contiguous(), room, self._weights, self._scales, out)
        return out

    def dense(self) -> Tensor:
        whole = self._weights.transpose(1, 2).flatten(2) * self._scales
        return whole.flatten(0, 1)[: self._outputs, : self._inputs]
