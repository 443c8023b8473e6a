"""What the process is busy with, so that a display can say so when nothing else happens."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple


class Wait(NamedTuple):
    label: str
    started: float
    is_whole_command: bool


_waits: list[Wait] = []


@contextmanager
def waiting(label: str, is_whole_command: bool = False) -> Iterator[None]:
    """Name the work of a block or of a function."""
    _waits.append(wait := Wait(label, monotonic(), is_whole_command))
    try:
        yield
    finally:
        _waits.remove(wait)


def innermost() -> Wait | None:
    return next(iter(_waits[-1:]), None)
