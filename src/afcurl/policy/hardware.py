"""The device and number type to run on. Every private torch call is in this file, behind a public fallback."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from afcurl.core.errors import AfcurlError

_OVERFLOW_IN_FP16 = ("gemma2", "gemma3", "gemma4")


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, found in present.items() if found))
    device = torch.device(name)
    if not present[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise AfcurlError(f"runtime.device is '{name}', but PyTorch finds no such device. Use runtime.device=auto.")
    return device


def choose_dtype(name: str, device: torch.device, model_type: str) -> torch.dtype:
    """Choose bf16 where the hardware computes in it. Emulated, it is slower than fp32."""
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cuda":
        if torch.version.hip or torch.cuda.get_device_capability(device)[0] >= 8:
            return torch.bfloat16
        return torch.float32 if model_type.startswith(_OVERFLOW_IN_FP16) else torch.float16
    native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if native else torch.float32


def cpu_has(instructions: str) -> bool:
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get(instructions))


def sent_to(device: torch.device, values: Sequence[Any]) -> Tensor:
    """Without waiting for CUDA, which stages the numbers before it returns. MPS would read them after they are gone."""
    return torch.tensor(values).to(device, non_blocking=device.type == "cuda")


def wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@cache
def can_prepack(dtype: torch.dtype) -> bool:
    """Whether this CPU has a kernel for prepacked weights, and it gives the plain product."""
    matrix = (torch.arange(40 * 24) % 7).view(40, 24).to(dtype)
    x = torch.eye(24, dtype=dtype)
    try:
        packed = prepack(matrix)
        return packed.to_dense().equal(matrix) and packed_linear(x, packed, None).equal(matrix.T)
    except (AttributeError, RuntimeError):
        return False


@cache
def prefers_onednn() -> bool:
    """For a plain fp32 product. On AMD it has twice the speed of torch's own choice, MKL, and on Intel two thirds."""
    return cpu_has("sse4a") and can_prepack(torch.float32)  # Only AMD has these instructions.


def prepack(matrix: Tensor) -> Tensor:
    """A copy laid out for the CPU's kernel. A plain product lays the weight out again on every call."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), 16)
    return packed


def packed_linear(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN's product, for a prepacked or a plain matrix."""
    out: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, matrix, bias, "none", [], "")
    return out


@cache
def can_pack_halves() -> bool:
    """Whether this CPU has a kernel that computes in fp32 on weights held in fp16, and it gives the plain product."""
    matrix, x = (torch.arange(40 * 24) % 7).view(40, 24).float(), torch.eye(24) * (1 + 2**-16)
    if "fbgemm" not in torch.backends.quantized.supported_engines:
        return False
    try:
        packed = pack_halves(matrix, None)
        return unpack_halves(packed).equal(matrix) and halves_linear(x, packed).equal(x @ matrix.T)
    except (AttributeError, RuntimeError):
        return False


def pack_halves(matrix: Tensor, bias: Tensor | None) -> object:
    return torch.ops.quantized.linear_prepack_fp16(matrix.contiguous(), bias)


def unpack_halves(packed: object) -> Tensor:
    matrix: Tensor = torch.ops.quantized.linear_unpack_fp16(packed)[0]
    return matrix


def halves_linear(x: Tensor, packed: object) -> Tensor:
    out: Tensor = torch.ops.quantized.linear_dynamic_fp16.default(x, packed)
    return out


def int8_linear(x: Tensor, matrix: Tensor, scales: Tensor) -> Tensor | None:
    """A product that reads the int8 weights directly, or None where there is no fast kernel for it."""
    kernel = getattr(torch, "_weight_int8pack_mm", None)
    # The kernel reads whole aligned vectors, and is vectorised for bf16 alone.
    if kernel is None or not x.is_cpu or x.dtype != torch.bfloat16 or x.shape[1] % 32:
        return None
    out: Tensor = kernel(x.clone(memory_format=torch.contiguous_format), matrix, scales)
    return out


@cache
def can_multiply_int8(device: torch.device) -> bool:
    """Return whether this device multiplies two int8 matrices, and gives the plain product."""
    matrix = (torch.arange(32 * 64, device=device) * 37 % 255 - 127).view(32, 64)
    try:
        product = int8_product(matrix.to(torch.int8), matrix.to(torch.int8))
        return bool((product == (matrix[:, None] * matrix).sum(2)).all())
    except (AttributeError, RuntimeError):
        return False


def int8_product(x: Tensor, matrix: Tensor) -> Tensor:
    """Return x W' in int32. CUDA's kernel needs over 16 rows, and sizes that divide by 8."""
    return torch._int_mm(torch.nn.functional.pad(x, (0, 0, 0, -len(x) % 32)), matrix.T)[: len(x)]
