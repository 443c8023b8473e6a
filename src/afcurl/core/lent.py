"""What a Python caller lends to a verb: rows and functions. Settings are text, so they hold only their names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_LENT: ContextVar[dict[str, Any]] = ContextVar("lent")


@contextmanager
def lending() -> Iterator[None]:
    """Around a verb. A callback may call another, which has its own."""
    token = _LENT.set({})
    try:
        yield
    finally:
        _LENT.reset(token)


def lend(name: str, thing: Any) -> str:
    """Returns the name for the settings."""
    _LENT.get()[f"<{name}>"] = thing
    return f"<{name}>"


def is_lent_name(name: str) -> bool:
    return name.startswith("<") and name.endswith(">")


def term_name(function: str) -> str:
    """Of a reward function, whether it was lent or is FILE.py:NAME."""
    return function[1:-1] if is_lent_name(function) else function.rpartition(":")[2]


def lent() -> Mapping[str, Any]:
    return _LENT.get({})
