"""Where typed results become plain dicts, for files and for Python callers, and where files become typed again."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from afcurl.core.files import printable

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


class HasRecord(Protocol):
    def record(self) -> dict[str, Any]: ...

    def brief(self) -> str: ...


Typed = TypeVar("Typed", bound=HasRecord)
Flat = TypeVar("Flat", bound="DataclassInstance")


class Records(list[dict[str, Any]], Generic[Typed]):
    """The list of dicts that a verb returns. The command line prints the typed results behind it."""

    def __init__(self, typed: Sequence[Typed], folder: Path) -> None:
        super().__init__(one.record() for one in typed)
        self.typed, self.folder = typed, folder

    def __repr__(self) -> str:
        return "[" + ",\n ".join(f"<{printable(one.brief())}>" for one in self.typed) + "]"


def part_of(record: Mapping[str, Any], kind: type[Flat]) -> Flat:
    """A record holds the fields of several types side by side. One from an earlier release lacks some with defaults."""
    return kind(**{field.name: record[field.name] for field in fields(kind) if field.name in record})
