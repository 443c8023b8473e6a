"""The error that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class AfcurlError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class BadRow(Exception):
    """A row cannot be used. The message says why, and the other rows go on."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Around each verb. Wherever a path is too long or forbidden, the user is told which, and why."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise AfcurlError(f"{error.filename!s:.200} cannot be used: {error.strerror}.") from error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0.6)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def lacking_extra(what: str, extra: str) -> AfcurlError:
    return AfcurlError(f'{what} needs the extra {extra}: pip install "afcurl[{extra}]"')
