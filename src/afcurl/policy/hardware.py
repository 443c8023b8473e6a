"""The device and number type to run on. Every private torch call is in this file, behind a public fallback."""

from collections.abc import Callable

import torch
from torch import Tensor

from afcurl.errors import AfcurlError


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, found in present.items() if found))
    device = torch.device(name)
    if not present[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise AfcurlError(f"runtime.device is '{name}', but PyTorch finds no such device. Use runtime.device=auto.")
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """bf16 where the hardware computes in it; emulated, it is slower than fp32."""
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32


def prepacked_linear(matrix: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor] | None:
    """`x @ matrix.T + bias` on a copy laid out for the CPU's kernel, or None where there is no such kernel.

    A plain product lays the weight out again on every call, which is most of its time when x has few rows.
    """
    if matrix.device.type != "cpu":
        return None
    matrix = matrix.detach()
    try:
        if matrix.dtype == torch.float32:
            packed = torch.ops.mkl._mkl_reorder_linear_weight(matrix.contiguous(), 16)
            product = torch.ops.mkl._mkl_linear.default

            def linear(x: Tensor) -> Tensor:
                # The packed weight is used only if the last argument equals the rows; its layout suits any number.
                out: Tensor = product(x, packed, matrix, bias, len(x))
                return out
        else:
            packed = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), 16)
            product = torch.ops.mkldnn._linear_pointwise.default

            def linear(x: Tensor) -> Tensor:
                out: Tensor = product(x, packed, bias, "none", [], "")
                return out

        linear(matrix.new_zeros(1, matrix.shape[1]))
    except (AttributeError, RuntimeError):
        return None
    return linear
