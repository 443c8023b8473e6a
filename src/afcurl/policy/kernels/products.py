"""A projection with its adapter and all that stands around it, and the rotation of heads. See products.cpp."""

import ctypes
from enum import IntEnum
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from afcurl.policy.kernels.library import call
from afcurl.policy.lora import Projection

_ROWS_IN_PART = 64  # that sum their own gradient of the adapter


class Before(IntEnum):
    NOTHING = 0
    NORM = 1
    SWIGLU = 2


class _Description(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("a", "b", "norm")),
        *((name, ctypes.c_int64) for name in ("layers", "rank", "inputs")),
        ("edges", ctypes.c_int64 * 4),
        *((name, ctypes.c_int64) for name in ("before", "is_bf16")),
        ("eps", ctypes.c_float),
    )


class Product:
    """With the adapter as it is now, which stays in fp32."""

    def __init__(
        self,
        projection: Projection,
        dtype: torch.dtype,
        before: Before = Before.NOTHING,
        norm: Tensor | None = None,
        eps: float = 0.0,
    ) -> None:
        layers = projection.layers
        self.projection, self.before, self._dtype = projection, before, dtype
        self._a = torch.cat([layer.lora_a for layer in layers]).float()
        self._b = torch.cat([layer.lora_b.T for layer in layers], 1).float().contiguous() * projection.scale
        self._norm = torch.empty(0) if norm is None else norm.float().contiguous()
        self._ranks, self._inputs = self._a.shape
        self._read = self._inputs * (2 if before is Before.SWIGLU else 1)
        edges = (0, *accumulate(layer.out_features for layer in layers))
        pointers = (tensor.data_ptr() for tensor in (self._a, self._b, self._norm))
        sizes = (len(layers), len(self._b), self._inputs)
        self.description = ctypes.byref(_Description(*pointers, *sizes, edges, before, dtype == torch.bfloat16, eps))

    def __call__(self, given: Tensor, residual: Tensor | None = None) -> Tensor:
        if given.shape[1] != self._read or given.dtype != self._dtype:
            raise ValueError(f"a product of {self._read} inputs in {self._dtype} was given {given.shape}")
        if not torch.is_grad_enabled():
            return self.forward(given.contiguous(), residual, [])[0]
        out: Tensor = _Product.apply(given.contiguous(), residual, self._a, self._b, self)  # type: ignore[no-untyped-call]
        return out

    def forward(self, given: Tensor, residual: Tensor | None, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        rows = given.shape[0]
        x = given.new_empty(rows, self._inputs) if self.before else given
        low = self._a.new_empty(rows, self._ranks)
        call("enter", self.description, rows, given, _pointers(masks), x, low)
        out = self.projection.frozen(x).to(x.dtype).contiguous()  # under autocast it may be another type
        call("leave", self.description, rows, out, low, residual)
        return out, low


class _Product(torch.autograd.Function):
    """It keeps its input alone. Norm and SwiGLU are computed again going backward."""

    @staticmethod
    def forward(ctx: Any, given: Tensor, residual: Tensor | None, a: Tensor, b: Tensor, product: Product) -> Tensor:
        ctx.product, ctx.masks = product, product.projection.masks(given[:, : a.shape[1]])
        out, low = product.forward(given, residual, ctx.masks)
        ctx.save_for_backward(given, low, a, b)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor, Tensor, None]:
        (given, low, a, b), product, grad = ctx.saved_tensors, ctx.product, grad.contiguous()
        sizes = (product.description, len(given), _ROWS_IN_PART)
        grad_a, grad_b = (x.new_empty(-(-len(given) // _ROWS_IN_PART), *x.shape) for x in (a, b))
        call("leave_back", *sizes, grad, low, grad_low := torch.empty_like(low), grad_b)
        grad_x = grad_given = None
        if ctx.needs_input_grad[0]:
            grad_x = product.projection.frozen.backward(grad).to(grad.dtype).contiguous()
            grad_given = torch.empty_like(given) if product.before is Before.SWIGLU else grad_x
        call("enter_back", *sizes, given, _pointers(ctx.masks), grad_x, grad_low, grad_given, grad_a)
        return grad_given, grad if ctx.needs_input_grad[1] else None, grad_a.sum(0), grad_b.sum(0), None


def rotate(heads: Tensor, rope_heads: int, cos: Tensor, sin: Tensor, norms: Tensor | None, eps: float) -> Tensor:
    """Of tokens x heads x width, the first `rope_heads` heads are normed and rotated. The rest is in fp32."""
    if cos.shape != (heads.shape[0], heads.shape[2]):
        raise ValueError("only a part of each head is rotated")
    if not heads.requires_grad:
        return _rotate(heads, None, rope_heads, cos, sin, norms, eps)
    out: Tensor = _Rotate.apply(heads, rope_heads, cos, sin, norms, eps)  # type: ignore[no-untyped-call]
    return out


def _rotate(
    heads: Tensor, grad: Tensor | None, rope_heads: int, cos: Tensor, sin: Tensor, norms: Tensor | None, eps: float
) -> Tensor:
    (rows, count, width), out = heads.shape, torch.empty_like(heads)
    call(
        "rotate",
        rows,
        count,
        rope_heads,
        width,
        heads.dtype == torch.bfloat16,
        heads,
        cos,
        sin,
        norms,
        float(eps),
        grad,
        out,
    )
    return out


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, rope_heads: int, cos: Tensor, sin: Tensor, norms: Any, eps: float) -> Tensor:
        ctx.rest = rope_heads, cos, sin, norms, eps
        ctx.save_for_backward(None if norms is None else heads)
        return _rotate(heads, None, *ctx.rest)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (heads,), grad = ctx.saved_tensors, grad.contiguous()
        return _rotate(grad if heads is None else heads, grad, *ctx.rest), *[None] * len(ctx.rest)


def _pointers(masks: list[Tensor]) -> Any:
    return (ctypes.c_void_p * len(masks))(*(mask.data_ptr() for mask in masks)) if masks else None
