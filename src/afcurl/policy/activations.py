"""RMS norm and SwiGLU, with backward passes that keep and touch less memory than autograd's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NEED_CONTIGUOUS = ("mps",)  # where torch 2.11 gives wrong gradients on strided tensors


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """`weight` is frozen."""
    if not (x.requires_grad and x.is_cpu and x.dtype != torch.float16):  # a GPU has a fused kernel
        return functional.rms_norm(x, weight.shape, weight, eps)
    out: Tensor = _RmsNorm.apply(x, weight, eps)  # type: ignore[no-untyped-call]
    return out


def swiglu(gate_and_up: Tensor) -> Tensor:
    if gate_and_up.device.type in _NEED_CONTIGUOUS:
        gate, up = (half.contiguous() for half in gate_and_up.chunk(2, 1))
        return functional.silu(gate) * up
    out: Tensor = _SwiGlu.apply(gate_and_up) if gate_and_up.requires_grad else _gated(gate_and_up)  # type: ignore[no-untyped-call]
    return out


def _gated(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, 1)
    return functional.silu(gate).mul_(up)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        wide = x.float() if x.dtype == torch.bfloat16 else x.clone()
        scale = torch.linalg.vector_norm(wide, dim=1, keepdim=True).square_().div_(x.shape[1]).add_(eps).rsqrt_()
        unit = wide.mul_(scale).to(x.dtype)
        ctx.save_for_backward(unit, weight, scale.to(x.dtype))
        return unit * weight

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        unit, weight, scale = ctx.saved_tensors
        grad = grad * weight
        along = (grad * unit).sum(1, keepdim=True)
        return grad.addcmul_(unit, along, value=-1 / unit.shape[1]).mul_(scale), None, None


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_and_up: Tensor) -> Tensor:
        ctx.save_for_backward(gate_and_up)
        return _gated(gate_and_up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (gate_and_up,) = ctx.saved_tensors
        both = torch.empty_like(gate_and_up)
        (gate, up), (grad_gate, grad_up) = gate_and_up.chunk(2, 1), both.chunk(2, 1)
        torch.ops.aten.silu_backward(torch.mul(grad, up, out=grad_gate), gate, grad_input=grad_gate)
        torch.ops.aten.silu(gate, out=grad_up).mul_(grad)
        return both
