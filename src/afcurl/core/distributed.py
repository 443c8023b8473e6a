"""The processes that torchrun started, or this one alone. Tensors and JSON pass between them, never a pickle."""

import atexit
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, TypeVar

from afcurl.core.errors import AfcurlError, first_line

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")

_TIME_TO_SAVE = timedelta(minutes=5)


def _in_job() -> bool:
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_follower() -> bool:
    """Only a job's first process writes files and results."""
    return _in_job() and os.environ["RANK"] != "0"


def processes_on_host() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if _in_job() else 1


class Group:
    """This process alone."""

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def own(self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's share."""
        return items[self.rank :: self.size]

    def gather(self, value: Any) -> list[Any]:
        """Each process's, by rank."""
        return [value]

    def from_leader(self, value: Any) -> Any:
        return value

    def files_from_leader(self, files: Mapping[str, bytes]) -> Mapping[str, bytes]:
        return files

    def add_up(self, tensor: "Tensor") -> None:
        """In place, over the processes."""


ALONE = Group()


@contextmanager
def joined(device: str, timeout_seconds: float) -> Iterator[Group]:
    """On a failure the connections are closed, which is how the others learn of it."""
    if not _in_job():
        yield _Launched() if "TORCHELASTIC_RUN_ID" in os.environ else ALONE
        return
    job = _job(device, timeout_seconds)
    try:
        yield job
    except BaseException:
        _job.cache_clear()
        job.leave()
        raise


class _Launched(Group):
    """The only process that torchrun started."""

    def __init__(self) -> None:
        self._launcher = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None

    def gather(self, value: Any) -> list[Any]:
        self._check_launcher()
        return [value]

    def add_up(self, tensor: "Tensor") -> None:
        self._check_launcher()

    def _check_launcher(self) -> None:
        if self._launcher not in (None, os.getppid()):  # or we would train on unseen, and hold the run's lock
            raise AfcurlError("torchrun was killed, so its processes stop. The same command resumes.")


class _Job(_Launched):
    """Over gloo. Gradients go over NCCL where every process has a GPU of its own."""

    def __init__(self, device: str, timeout_seconds: float) -> None:
        import torch
        import torch.distributed as dist

        super().__init__()
        self._torch, self._dist, self._seconds = torch, dist, timeout_seconds
        self._started_it, timeout = not dist.is_initialized(), timedelta(seconds=timeout_seconds)
        gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
        if gpus:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % gpus)
        try:
            if self._started_it:
                dist.init_process_group("gloo", timeout=timeout)
            self._gloo = dist.new_group(backend="gloo", timeout=timeout)
        except (RuntimeError, ValueError) as error:
            raise AfcurlError(
                f"The job's processes did not all meet: {first_line(error)}\nStart every host within "
                f"runtime.timeout_seconds ({timeout_seconds:g}), and name its network interface in GLOO_SOCKET_IFNAME."
            ) from error
        atexit.register(self.leave)
        self.rank, self.size, self._nccl = dist.get_rank(), dist.get_world_size(), None
        if all(self.gather(dist.is_nccl_available() and gpus >= processes_on_host())):
            # At its own timeout NCCL kills the process, so ours must come first, and leave time for the last save.
            self._nccl = dist.new_group(backend="nccl", timeout=timeout + _TIME_TO_SAVE)

    def gather(self, value: Any) -> list[Any]:
        return [json.loads(self._sent_by(rank, json.dumps(value).encode())) for rank in range(self.size)]

    def from_leader(self, value: Any) -> Any:
        return json.loads(self._sent_by(0, json.dumps(value).encode()))

    def files_from_leader(self, files: Mapping[str, bytes]) -> Mapping[str, bytes]:
        return {name: self._sent_by(0, files.get(name, b"")) for name in self.from_leader(list(files))}

    def add_up(self, tensor: "Tensor") -> None:
        if self._nccl:
            self.gather(None)  # a slow or dead process is met over gloo, where waiting can be given up
        carried = tensor if self._nccl else tensor.cpu()
        self._wait(lambda: self._dist.all_reduce(carried, group=self._nccl or self._gloo, async_op=True))
        tensor.copy_(carried)

    def leave(self) -> None:
        atexit.unregister(self.leave)
        if self._dist.is_initialized():
            for group in [None] if self._started_it else filter(None, [self._gloo, self._nccl]):
                self._dist.destroy_process_group(group)
        self._gloo = self._nccl = None

    def _sent_by(self, rank: int, content: bytes) -> bytes:
        size = self._torch.tensor([len(content)])
        self._wait(lambda: self._dist.broadcast(size, rank, self._gloo, async_op=True))
        buffer = bytearray(content if rank == self.rank else int(size))
        view = self._torch.frombuffer(buffer, dtype=self._torch.uint8)
        self._wait(lambda: self._dist.broadcast(view, rank, self._gloo, async_op=True))
        return bytes(buffer)

    def _wait(self, start: Callable[[], Any]) -> None:
        """By polling, as a signal is not handled during torch's own wait."""
        self._check_launcher()
        began = monotonic()
        try:
            work = start()
            while not work.is_completed():
                if self._nccl and monotonic() - began > self._seconds:
                    raise TimeoutError
                sleep(min(0.05, (monotonic() - began) / 10))
            work.wait()
        except (RuntimeError, TimeoutError) as error:
            late = monotonic() - began >= self._seconds
            cause = (
                f"gave no answer for {self._seconds:g} s. If it is only slow, raise runtime.timeout_seconds"
                if late
                else "has stopped, and its own output says why"
            )
            # NCCL gives the cause in its last lines, and it may lie in this process.
            said = f"\nNCCL or gloo said: {error}" if self._nccl and isinstance(error, RuntimeError) else ""
            raise AfcurlError(f"Another process of this job {cause}. The same command resumes.{said}") from error


_job = cache(_Job)  # a program may train and then evaluate
