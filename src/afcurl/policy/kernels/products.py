"""A projection with its adapter and all that stands around it, and the rotation of heads. See products.cpp."""

import ctypes
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from afcurl.policy.frozen import Paneled
from afcurl.policy.kernels.library import call
from afcurl.policy.lora import Projection

_ROWS_IN_PART = 64  # that sum their own gradient of the adapter


class Before(IntEnum):
    NOTHING = 0
    NORM = 1
    SWIGLU = 2


class _Description(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("a", "b", "norm", "bias", "panels")),
        *((name, ctypes.c_int64) for name in ("layers", "rank", "inputs", "outputs")),
        *((name, ctypes.c_int64 * 3) for name in ("starts", "ends")),
        *((name, ctypes.c_int64) for name in ("before", "is_bf16")),
        ("eps", ctypes.c_float),
    )


class Product:
    """A projection with its adapter as it is now, which stays in fp32."""

    def __init__(
        self,
        projection: Projection,
        dtype: torch.dtype,
        before: Before = Before.NOTHING,
        norm: Tensor | None = None,
        eps: float = 0.0,
    ) -> None:
        self.projection, self.before, self._dtype = projection, before, dtype
        layers, adapted, frozen = projection.layers, projection.adapted, projection.frozen
        rank = max(layer.rank for layer in layers)
        b_parts = [layer.lora_b.T if layer.rank else torch.zeros(rank, layer.out_features) for layer in layers]
        self._a = torch.cat([layer.lora_a for layer in layers]).float()
        self._b = torch.cat(b_parts, 1).float().contiguous() * projection.scale
        self._norm = torch.empty(0) if norm is None else norm.float().contiguous()
        self.ranks, self._inputs = self._a.shape
        self.outputs = self._b.shape[1]
        self._read = 2 * self._inputs if before is Before.SWIGLU else self._inputs
        self._description = _Description(
            a=self._a.data_ptr(),
            b=self._b.data_ptr(),
            norm=self._norm.data_ptr(),
            layers=len(adapted),
            rank=rank,
            inputs=self._inputs,
            outputs=self.outputs,
            starts=tuple(layer.columns.start for layer in adapted),
            ends=tuple(layer.columns.stop for layer in adapted),
            before=before,
            is_bf16=dtype == torch.bfloat16,
            eps=eps,
        )
        self.is_in_integers = isinstance(frozen, Paneled)
        if isinstance(frozen, Paneled):
            self._description.panels = frozen.panels.address
            self._description.bias = None if frozen.bias is None else frozen.bias.data_ptr()
        self.address = ctypes.addressof(self._description)

    def __call__(self, given: Tensor, residual: Tensor | None = None) -> Tensor:
        if given.shape[1] != self._read or given.dtype != self._dtype:
            raise ValueError(f"a product of {self._read} inputs in {self._dtype} was given {given.shape}")
        if not torch.is_grad_enabled():
            return self.forward(given.contiguous(), residual, [])[0]
        out: Tensor = _Product.apply(given.contiguous(), residual, self._a, self._b, self)  # type: ignore[no-untyped-call]
        return out

    def forward(self, given: Tensor, residual: Tensor | None, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        rows = given.shape[0]
        low = self._a.new_empty(rows, self.ranks)
        if self.is_in_integers:
            out = given.new_empty(rows, self.outputs)
            call("project", self.address, rows, given, _pointers(masks), low, residual, out)
            return out, low
        x = given.new_empty(rows, self._inputs) if self.before else given
        call("enter", self.address, rows, given, _pointers(masks), x, low)
        out = self.projection.frozen(x).to(x.dtype).contiguous()  # under autocast it may be another type
        call("leave", self.address, rows, out, low, residual)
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
        sizes = (product.address, len(given), _ROWS_IN_PART)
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
