"""Compiling the kernels on first use, and calling them. They need no headers of Python's or PyTorch's."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from afcurl.core.errors import first_line
from afcurl.core.files import move

log = logging.getLogger(__name__)

DTYPES = (torch.float32, torch.bfloat16)
_FOLDER = Path(__file__).parent
_FLAGS = ("-std=c++17", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC", "-fvisibility=hidden")
_INSTRUCTIONS = {
    "AVX2": ("-mavx2", "-mfma"),
    "AVX512": ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512"),
}


@cache
def library() -> ctypes.CDLL | None:
    try:
        return compiled(_INSTRUCTIONS.get(torch.backends.cpu.get_cpu_capability(), ()))
    except (OSError, AttributeError, subprocess.CalledProcessError) as error:
        log.warning(
            "The CPU kernels cannot be built (%s), so steps are slower. They need g++ or clang++, which the variable "
            "CXX can name, and a folder to write in, which TORCH_HOME can. runtime.kernels=false silences this.",
            _complaint(error),
        )
        return None


def compiled(flags: Sequence[str]) -> ctypes.CDLL:
    threads = ctypes.CDLL(torch._C.__file__).torch_parallel_for  # of PyTorch's stable C interface
    path = cached_path(flags)
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError:
        _compile(path, flags)
        loaded = ctypes.CDLL(str(path))
    loaded.use_threads(threads)
    return loaded


def cached_path(flags: Sequence[str]) -> Path:
    sources = [path.read_bytes() for path in sorted(_FOLDER.iterdir()) if path.suffix in (".cpp", ".h")]
    recipe = repr((_FLAGS, *flags, platform.machine(), platform.libc_ver(), sources))
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    return Path(torch.hub.get_dir()).parent / "afcurl" / f"kernels-{digest}.so"


def _compile(path: Path, flags: Sequence[str]) -> None:
    log.info("Compiling the CPU kernels, once.")
    whole = "".join(f'#include "{source.name}"\n' for source in sorted(_FOLDER.glob("*.cpp")))
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:  # several processes may be at it
        compiler, built = shlex.split(os.environ.get("CXX") or "c++"), Path(folder, path.name)
        command = [*compiler, *_FLAGS, *flags, f"-I{_FOLDER}", "-x", "c++", "-", "-o", str(built)]
        subprocess.run(command, input=whole.encode(), capture_output=True, check=True)
        move(built, path)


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
