"""A matrix laid out for our own product. See panels.cpp."""

import torch
from torch import Tensor

from afcurl.policy.kernels.library import call, library


def are_fastest() -> bool:
    """They are shaped for AVX2, and measured there. Other CPUs keep PyTorch's libraries."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and library() is not None


class Panels:
    def __init__(self, matrix: Tensor) -> None:
        kernels = library()
        assert kernels
        (self._outputs, self._inputs), width = matrix.shape, kernels.panel_width()
        whole = torch.nn.functional.pad(matrix.bfloat16(), (0, 0, 0, -self._outputs % width))
        self._weights = whole.reshape(-1, 2, width // 2, self._inputs).permute(0, 3, 2, 1).contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1] != self._inputs or x.dtype != torch.float32:
            raise ValueError(f"a product of {self._inputs} inputs in fp32 was given {x.shape} in {x.dtype}")
        out = x.new_empty(rows := x.shape[0], self._outputs)
        if rows:
            call("multiply_panels", rows, self._inputs, self._outputs, x.contiguous(), self._weights, out)
        return out

    def dense(self) -> Tensor:
        """In bf16."""
        return self._weights.permute(0, 3, 2, 1).reshape(-1, self._inputs)[: self._outputs]
