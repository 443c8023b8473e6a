"""What the machine's memory holds, and giving some of it back."""

import ctypes
import gc
import mmap
import platform
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_MPS_CACHE = 0.2  # of the memory that MPS may use


def held_bytes(device: torch.device) -> int:
    """What this process holds of the device's memory now."""
    return torch.cuda.memory_reserved(device) if device.type == "cuda" else int(psutil.Process().memory_info().rss)


def usable_bytes(device: torch.device) -> int:
    """That, and what it could still get."""
    # An integrated GPU, such as a Jetson's, shares the host's memory, and CUDA counts the page cache as used.
    if device.type == "cuda" and not torch.cuda.get_device_properties(device).is_integrated:
        return torch.cuda.mem_get_info(device)[0] + held_bytes(device)
    usable = int(psutil.virtual_memory().available) + held_bytes(device)
    with suppress(OSError, ValueError):  # a container's limit, where there is one
        usable = min(usable, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(usable, torch.mps.recommended_max_memory()) if device.type == "mps" else usable


def peak_bytes(device: torch.device) -> int:
    """The most that this process has held. On a CPU that is resident memory, mapped pages included."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would also count the peak of the process that started this one
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an error class of its own."""
    words = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(word in str(error) for word in words)


def keep_freed() -> None:
    """glibc gives freed tensors back to the system, and the next layer pays to have their pages faulted in again."""
    if _HAS_GLIBC:
        for option, value in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 1 << 30)):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
    elif device.type == "mps":
        torch.mps.empty_cache()
    elif _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def trim_cache(device: torch.device) -> None:
    """MPS keeps freed buffers of every size that it has met, and our shapes keep changing."""
    if device.type != "mps":
        return
    cached = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
    if cached > _MOST_MPS_CACHE * torch.mps.recommended_max_memory():
        torch.mps.empty_cache()


class MappedWeights:
    """A weight that was read from a mapped file stays resident after it is copied, until it is released here."""

    def __init__(self) -> None:
        maps = Path("/proc/self/maps").read_bytes().splitlines() if sys.platform == "linux" else []
        files = (line.split()[0] for line in maps if line.split()[4] != b"0")  # inode 0 is plain memory
        self._ranges = [[int(end, 16) for end in addresses.split(b"-")] for addresses in files]

    def release(self, weight: Tensor) -> None:
        """Harmless: a page that is used again is read from the file again."""
        start, end = weight.data_ptr(), weight.data_ptr() + weight.nbytes
        if weight.is_cpu and any(low <= start and end <= high for low, high in self._ranges):
            start += -start % mmap.PAGESIZE
            if (length := end - end % mmap.PAGESIZE - start) > 0:
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
