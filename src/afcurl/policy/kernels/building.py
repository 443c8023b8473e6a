"""Compiling the kernels, and keeping the result where only this user can have put it."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from afcurl.core.files import move
from afcurl.core.waits import waiting

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parent
FLAGS = ("-std=c++17", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing")
_AS_LIBRARY = ("-shared", "-fPIC", "-fvisibility=hidden")


def load(flags: Sequence[str]) -> ctypes.CDLL:
    """Load the cached library, or build it first. A file's name ends in the digest of its content."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    folder = Path(torch.hub.get_dir()).parent / "afcurl"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _make_private(folder):
        log.warning("%s belongs to another user, so the CPU kernels are not kept. Set TORCH_HOME.", folder)
        with TemporaryDirectory() as own:
            return ctypes.CDLL(str(_compile(compiler, flags, Path(own), "kernels")))
    name = f"kernels-{_key(compiler, flags)}"
    for path in folder.glob(f"{name}-*.so"):
        # Loading a truncated library kills the process, so it is checked first.
        if _is_private(path) and path.stem.endswith(_digest(path.read_bytes())):
            return ctypes.CDLL(str(path))
        path.unlink(missing_ok=True)
    return ctypes.CDLL(str(_compile(compiler, flags, folder, name)))


def all_sources() -> str:
    """Return the kernels as one translation unit."""
    return "".join(f'#include "{source.name}"\n' for source in sorted(FOLDER.glob("*.cpp")))


def _key(compiler: Sequence[str], flags: Sequence[str]) -> str:
    sources = [path.read_bytes() for path in sorted(FOLDER.iterdir()) if path.suffix in (".cpp", ".h")]
    program = os.path.realpath(shutil.which(compiler[0]) or compiler[0])
    return _digest(repr((compiler, program, FLAGS, *flags, platform.machine(), platform.libc_ver(), sources)).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_own(status: os.stat_result) -> bool:
    return sys.platform == "win32" or status.st_uid == os.geteuid()


def _is_private(path: Path) -> bool:
    status = path.stat()
    return _is_own(status) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_private(folder: Path) -> bool:
    if _is_own(folder.stat()) and not _is_private(folder):
        folder.chmod(0o700)
    return _is_private(folder)


@waiting("Compiling the CPU kernels")
def _compile(compiler: Sequence[str], flags: Sequence[str], folder: Path, name: str) -> Path:
    log.info("Compiling the CPU kernels, once.")
    with TemporaryDirectory(dir=folder) as own:  # Several processes may be at it.
        built = Path(own, "kernels.so")
        command = [*compiler, *FLAGS, *_AS_LIBRARY, *flags, f"-I{FOLDER}", "-x", "c++", "-", "-o", str(built)]
        subprocess.run(command, input=all_sources().encode(), capture_output=True, check=True)
        built.chmod(0o700)
        path = folder / f"{name}-{_digest(built.read_bytes())}.so"
        move(built, path)
    return path
