"""Arguments whose values are copied from the request."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

Way = Literal["words", "lowercase words", "characters"]

_WAYS: tuple[Way, ...] = ("words", "lowercase words", "characters")
_PIECE = re.compile(r"\d+|[^\W\d]+|\W")
_NEARLY_ALL = 0.98  # Real files have a few values that were mended by whoever labelled them.
LEAST_COPIES = 5


def pieces_of(request: str, way: Way) -> list[str]:
    """Split a request so that any value that is copied in this way is a run of its pieces."""
    if way == "characters":
        return list(request)
    return _PIECE.findall(request.lower() if way == "lowercase words" else request)


def places_of(value: str, request: str, way: Way) -> list[int]:
    """Return where each copy of the value starts."""
    text = request.lower() if way == "lowercase words" else request
    if not value.strip() or value != value.strip() or len(text) != len(request):
        return []
    starts = [match.start() for match in re.finditer(re.escape(value), text)]
    if way == "characters":
        return starts
    return [start for start in starts if _is_boundary(text, start) and _is_boundary(text, start + len(value))]


def way_of_copying(cases: Sequence[tuple[Any, str]]) -> Way | None:
    """Return the way in which nearly every value stands in its request. A list counts by its items."""
    texts = [(item, request) for value, request in cases for item in items_of(value) if item is not None]
    if not texts or not all(isinstance(item, str) for item, _ in texts):
        return None
    for way in _WAYS:
        if sum(bool(places_of(item, request, way)) for item, request in texts) >= _NEARLY_ALL * len(texts):
            return way
    return None


def in_request_order(arguments: Mapping[str, Any], request: str) -> dict[str, Any]:
    """A model that reads the request from left to right leaves less out. Values that are not in it come last."""

    def place(key: str) -> int:
        texts = [str(item).lower() for item in items_of(arguments[key]) if type(item) in (str, int, float)]
        starts = [start for text in texts for start in places_of(text, request, "lowercase words")]
        unspaced = [start for text in texts if not text.isascii() for start in places_of(text, request, "characters")]
        return min(starts or unspaced, default=len(request))

    return {key: arguments[key] for key in sorted(arguments, key=place)}


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_boundary(text: str, place: int) -> bool:
    return place in (0, len(text)) or not _PIECE.fullmatch(text, place - 1, place + 1)
