"""How long work tells its caller what it is doing. Programs import it from here, so it stays beside the packages."""

from collections.abc import Mapping
from typing import Any


class Progress:
    """Says nothing. A verb that is given none shows a bar."""

    def begin(self, label: str, total: int, done: int = 0) -> None:
        """A new piece of work. One whose label is already shown goes on."""

    def advance(self, label: str, figures: Mapping[str, Any] | None = None) -> None:
        """One more unit of it is done."""

    def validated(self, figures: Mapping[str, Any]) -> None:
        """A run was validated. `figures` are its step and scores, as in validation.jsonl."""
