"""A matrix rounded to 8-bit integers, for the gradient of its product. See bytes.cpp."""

import torch
from torch import Tensor

from afcurl.policy.kernels import library

_SIDE = 32  # of a block, in inputs and in outputs


def are_built() -> bool:
    return hasattr(library.library(), "multiply_bytes")


class Bytes:
    """Calling it gives x @ matrix."""

    def __init__(self, matrix: Tensor) -> None:
        self._inputs, self._outputs = matrix.shape
        panels, blocks = -(-self._outputs // _SIDE), -(-self._inputs // _SIDE)
        self._weights = torch.empty(panels, blocks, library.constant("bytes_in_block"), dtype=torch.int8)
        self._scales = torch.empty(panels, _SIDE, dtype=torch.float32)
        library.call("pack_bytes", *matrix.shape, matrix.float().contiguous(), self._weights, self._scales)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1] != self._inputs or x.dtype != torch.float32:
            raise ValueError(f"a product of {self._inputs} inputs in fp32 was given {x.shape} in {x.dtype}")
        out = x.new_empty(len(x), self._outputs)
        if len(x):
            library.call("multiply_bytes", *x.shape, self._outputs, x.contiguous(), self._weights, self._scales, out)
        return out
