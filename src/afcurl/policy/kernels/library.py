"""Calling the kernels, which are compiled on first use. They need no headers of Python's or PyTorch's."""

import ctypes
import logging
import subprocess
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from afcurl.core.errors import first_line
from afcurl.policy.hardware import cpu_has
from afcurl.policy.kernels import building

log = logging.getLogger(__name__)

DTYPES = (torch.float32, torch.bfloat16)
AVX2 = ("-mavx2", "-mfma")
AVX512 = ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512")
VNNI = (*AVX512, "-mavx512vnni")


def instructions() -> Sequence[str]:
    """Return the compiler's flags for this CPU. Arm's NEON needs none."""
    capability = torch.backends.cpu.get_cpu_capability()
    if capability == "AVX512":
        return VNNI if cpu_has("avx512_vnni") else AVX512
    return AVX2 if capability == "AVX2" else ()


@cache
def library() -> ctypes.CDLL | None:
    try:
        return compiled(instructions())
    except (OSError, AttributeError, subprocess.CalledProcessError) as error:
        log.warning(
            "The CPU kernels cannot be built (%s), so steps are slower. They need g++ or clang++, which the variable "
            "CXX can name, and a folder to write in, which TORCH_HOME can. runtime.kernels=false silences this.",
            _complaint(error),
        )
        return None


def compiled(flags: Sequence[str]) -> ctypes.CDLL:
    threads = ctypes.CDLL(torch._C.__file__).torch_parallel_for  # of PyTorch's stable C interface
    loaded = building.load(flags)
    loaded.use_threads(threads)
    return loaded


def constant(name: str) -> int:
    return int(getattr(library(), name)())


def call(name: str, *arguments: Any) -> None:
    """The caller answers for each tensor's type, size and layout."""
    kernel = getattr(library(), name)
    if kernel.argtypes is None:  # an integer is as wide as a pointer
        kernel.argtypes = [ctypes.c_float if isinstance(one, float) else ctypes.c_void_p for one in arguments]
    if kernel(*[one.data_ptr() if isinstance(one, Tensor) else one for one in arguments]):
        raise MemoryError(f"The kernel '{name}' found no scratch memory.")


def _complaint(error: Exception) -> str:
    if not isinstance(error, subprocess.CalledProcessError):
        return first_line(error)
    errors = [line for line in error.stderr.decode(errors="replace").splitlines() if "error" in line]
    return errors[0][:200] if errors else f"{error.cmd[0]} ended with status {error.returncode}"
