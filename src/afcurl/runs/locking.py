"""One process at a time trains in a run's folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from afcurl.core.errors import AfcurlError

LOCK = "run.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system holds the lock, so it ends with the process. A new folder that stays empty is removed again."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise AfcurlError(
            f"Another process is training in {folder}. Wait for it, stop it, or use another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
        if is_new and all(path.name == LOCK for path in folder.iterdir()):
            with suppress(OSError):
                (folder / LOCK).unlink(missing_ok=True)
                folder.rmdir()
