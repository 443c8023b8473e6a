"""A matrix rounded to 16-bit integers, and laid out for our own product. See integers.h."""

import ctypes
import platform

import torch
from torch import Tensor

from afcurl.policy.kernels import library


def are_fastest() -> bool:
    """Return whether this CPU has instructions that integers.h is written for."""
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return (is_arm or torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")) and library.library() is not None


class _Description(ctypes.Structure):
    _fields_ = (
        ("words", ctypes.c_void_p),
        ("scales", ctypes.c_void_p),
        ("inputs", ctypes.c_int64),
        ("outputs", ctypes.c_int64),
    )


class Panels:
    def __init__(self, matrix: Tensor) -> None:
        """`matrix` is outputs x inputs, in fp32 or bf16."""
        self._outputs, self._inputs = matrix.shape
        width = library.constant("panel_width")
        panels, pairs = -(-self._outputs // width), -(-self._inputs // 2)
        self._words = torch.empty(panels, pairs, width, 2, dtype=torch.int16)
        self._scales = torch.empty(panels, width, 1, dtype=torch.float32)
        self._description = _Description(self._words.data_ptr(), self._scales.data_ptr(), self._inputs, self._outputs)
        self.address = ctypes.addressof(self._description)
        library.call("pack_panels", self.address, matrix.contiguous(), matrix.dtype == torch.bfloat16)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1] != self._inputs or x.dtype != torch.float32:
            raise ValueError(f"a product of {self._inputs} inputs in fp32 was given {x.shape} in {x.dtype}")
        out = x.new_empty(len(x), self._outputs)
        if len(x):
            library.call("multiply_panels", self.address, len(x), x.contiguous(), out)
        return out

    def dense(self) -> Tensor:
        whole = self._words.transpose(1, 2).flatten(2) * self._scales
        return whole.flatten(0, 1)[: self._outputs, : self._inputs]
