"""The base model's matrices, each held once, in the form that suits the device."""

import torch
from torch import Tensor

from afcurl.policy import hardware

_INT8_KERNEL_ROWS = 32  # with more, one conversion to floating point is cheaper
_ROWS_QUANTISED_AT_ONCE = 1024


class Frozen:
    """x W' + bias, and the gradient with respect to x."""

    def __init__(self, matrix: Tensor, bias: Tensor | None) -> None:
        self._matrix, self.bias = matrix, bias
        self.nbytes = matrix.numel() * matrix.element_size()

    def __call__(self, x: Tensor) -> Tensor:
        return torch.nn.functional.linear(x, self.dense(), self.bias)

    def backward(self, grad: Tensor) -> Tensor:
        if grad.is_cpu and grad.dtype == torch.float32 and hardware.prefers_onednn():
            return hardware.packed_linear(grad, self.dense().T, None)
        return grad @ self.dense()

    def dense(self) -> Tensor:
        """W, as outputs x inputs."""
        return self._matrix


class Prepacked(Frozen):
    """Unpacking for the backward pass takes a few percent of its time, and saves a second copy."""

    def __init__(self, matrix: Tensor, bias: Tensor | None, keep_dense: bool = False) -> None:
        super().__init__(hardware.prepack(matrix), bias)
        self._dense = matrix if keep_dense else None

    def __call__(self, x: Tensor) -> Tensor:
        return hardware.packed_linear(x, self._matrix, self.bias)

    def dense(self) -> Tensor:
        return self._matrix.to_dense() if self._dense is None else self._dense


class Int8(Frozen):
    """One scale for each output. Activations are not quantised, as a few of theirs are far larger than the rest."""

    def __init__(self, matrix: Tensor, bias: Tensor | None) -> None:
        super().__init__(torch.empty(matrix.shape, dtype=torch.int8, device=matrix.device), bias)
        largest = torch.maximum(matrix.amax(1), -matrix.amin(1))
        self._scales = (largest / 127).clamp_(min=1e-7)  # the smallest that fp16 still holds
        parts = (part.split(_ROWS_QUANTISED_AT_ONCE) for part in (self._matrix, matrix, self._scales))
        for target, rows, scales in zip(*parts, strict=True):
            target.copy_((rows / scales[:, None].float()).round_().clamp_(-127, 127))

    def __call__(self, x: Tensor) -> Tensor:
        if len(x) <= _INT8_KERNEL_ROWS and (out := hardware.int8_linear(x, self._matrix, self._scales)) is not None:
            return out if self.bias is None else out.add_(self.bias)
        return super().__call__(x)

    def dense(self) -> Tensor:
        return self._matrix.to(self._scales.dtype).mul_(self._scales[:, None])


def freeze(matrix: Tensor, bias: Tensor | None, int8: bool = False, keep_dense: bool = False) -> Frozen:
    if int8:
        return Int8(matrix, bias)
    if matrix.is_cpu and hardware.can_prepack(matrix.dtype):
        return Prepacked(matrix, bias, keep_dense)
    return Frozen(matrix, bias)
