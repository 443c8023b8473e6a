"""The base model's matrices, each in the form that suits the device."""

import torch
from torch import Tensor

from afcurl.policy import hardware
from afcurl.policy.kernels.bytes import Bytes, are_built
from afcurl.policy.kernels.panels import Panels, are_fastest

_INT8_KERNEL_ROWS = 32  # with more, one conversion to floating point is cheaper
_INT8_GPU_ROWS = 256  # the most in a decode step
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


class Halved(Frozen):
    """fp32 products on weights that fp16 holds, as it does a bf16 model's. Decoding is bound by reading them."""

    def __init__(self, matrix: Tensor, bias: Tensor | None) -> None:
        self.bias, self.nbytes = bias, 2 * matrix.numel()
        self._packed = hardware.pack_halves(matrix, bias)
        self._transposed: object | None = None  # only training needs it, and both take the room of one in fp32

    def __call__(self, x: Tensor) -> Tensor:
        return hardware.halves_linear(x, self._packed)

    def backward(self, grad: Tensor) -> Tensor:
        if self._transposed is None:
            self._transposed = hardware.pack_halves(self.dense().T, None)
        return hardware.halves_linear(grad, self._transposed)

    def dense(self) -> Tensor:
        return hardware.unpack_halves(self._packed)


class Paneled(Frozen):
    """Products in 16-bit integers, which round less than bf16 would. Everything around them stays in fp32."""

    def __init__(self, matrix: Tensor, bias: Tensor | None) -> None:
        self.bias, self.nbytes = bias, 2 * matrix.numel()
        self.panels = Panels(matrix)
        self._transposed: Bytes | Panels | None = None  # Only training needs it.

    def __call__(self, x: Tensor) -> Tensor:
        return self.panels(x) if self.bias is None else self.panels(x).add_(self.bias)

    def backward(self, grad: Tensor) -> Tensor:
        if self._transposed is None:
            self._transposed = Bytes(self.dense()) if are_built() else Panels(self.dense().T)
        return self._transposed(grad)

    def dense(self) -> Tensor:
        return self.panels.dense()


class Int8(Frozen):
    """One scale for each output. Activations are not quantised, as a few of theirs are far larger than the rest."""

    def __init__(self, matrix: Tensor, bias: Tensor | None) -> None:
        super().__init__(torch.empty(matrix.shape, dtype=torch.int8, device=matrix.device), bias)
        largest = torch.maximum(matrix.amax(1), -matrix.amin(1))
        self._scales = (largest / 127).clamp_(min=1e-7)  # the smallest that fp16 still holds
        parts = (part.split(_ROWS_QUANTISED_AT_ONCE) for part in (self._matrix, matrix, self._scales))
        for target, rows, scales in zip(*parts, strict=True):
            target.copy_((rows / scales[:, None].float()).round_().clamp_(-127, 127))
        is_aligned = all(size % 8 == 0 for size in matrix.shape)
        self._has_gpu_kernel = not matrix.is_cpu and is_aligned and hardware.can_multiply_int8(matrix.device)

    def __call__(self, x: Tensor) -> Tensor:
        if self._has_gpu_kernel and len(x) <= _INT8_GPU_ROWS:
            return self.in_two_bytes(x)
        if len(x) <= _INT8_KERNEL_ROWS and (out := hardware.int8_linear(x, self._matrix, self._scales)) is not None:
            return out if self.bias is None else out.add_(self.bias)
        return super().__call__(x)

    def in_two_bytes(self, x: Tensor) -> Tensor:
        """Multiply without converting the weights. A high and a low byte hold each number of x to 15 bits."""
        unit = (x.abs().amax(1, keepdim=True).float() / 127).clamp_(min=1e-30)
        scaled = x / unit
        high = scaled.round()
        low = ((scaled - high) * 254).round_()
        of_high, of_low = hardware.int8_product(torch.cat([high, low]).to(torch.int8), self._matrix).chunk(2)
        out = ((of_high + of_low / 254) * unit * self._scales).to(x.dtype)
        return out if self.bias is None else out.add_(self.bias)

    def dense(self) -> Tensor:
        return self._matrix.to(self._scales.dtype).mul_(self._scales[:, None])


def freeze(
    matrix: Tensor,
    bias: Tensor | None,
    int8: bool = False,
    keep_dense: bool = False,
    int16: bool = False,
    dtype: torch.dtype | None = None,
) -> Frozen:
    """Return the form in which to multiply `matrix` in `dtype`, which is its own unless it is given.

    `int16` allows such products where they are faster, for weights that were stored no finer.
    """
    dtype = dtype or matrix.dtype
    if int16 and not int8 and matrix.is_cpu and dtype == torch.float32 and are_fastest() and _fits_bf16(matrix):
        return Paneled(matrix if matrix.dtype == torch.bfloat16 else matrix.float(), bias)
    matrix = matrix.to(dtype)
    if int8:
        return Int8(matrix, bias)
    if matrix.is_cpu and matrix.dtype == torch.float32 and hardware.can_pack_halves() and _fits_fp16(matrix):
        return Halved(matrix, bias)
    if matrix.is_cpu and hardware.can_prepack(matrix.dtype):
        return Prepacked(matrix, bias, keep_dense)
    return Frozen(matrix, bias)


def _fits_bf16(matrix: Tensor) -> bool:
    parts = matrix.split(_ROWS_QUANTISED_AT_ONCE)
    return matrix.dtype == torch.bfloat16 or all(rows.bfloat16().to(rows.dtype).equal(rows) for rows in parts)


def _fits_fp16(matrix: Tensor) -> bool:
    """Within fp32's own rounding. Only the weights under 1e-5 of a bf16 model lose any bits."""
    parts = matrix.split(_ROWS_QUANTISED_AT_ONCE)
    return sum(float((rows.half() - rows).square().sum()) for rows in parts) <= (1e-7 * float(matrix.norm())) ** 2
