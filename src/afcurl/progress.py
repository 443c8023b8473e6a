"""How long work tells its caller what it is doing."""

from collections.abc import Mapping
from typing import Any


class Progress:
    """Says nothing. The command line shows a bar."""

    def begin(self, label: str, total: int, done: int = 0) -> None:
        """A new piece of work. One whose label is already shown goes on."""

    def advance(self, label: str, figures: Mapping[str, Any] | None = None) -> None:
        """One more unit of it is done."""
