"""JSON as an answer: finding it in text, in time linear in its length, and comparing it by value."""

import json
import re
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from time import process_time
from types import SimpleNamespace
from typing import Any

from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion, Problem
from afcurl.grading.boxes import Span
from afcurl.grading.grader import Grader
from afcurl.grading.thoughts import blank_thoughts

PATTERN_SECONDS = 1.0

_pattern_lock = threading.Lock()
_START = re.compile(r'(?:<tool_call>\s*)?(\{(?=\s*["}])|\[(?=\s*["{\[\]\d-]))')
_END = re.compile(r"(?:\s*</tool_call>)?")
_PIECE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)
_OBJECTS = re.compile(r'(?:\[\s*)?\{\s*"')
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


def is_structured(gold: str) -> bool:
    """An object, or a list of them. [0, 1] is JSON too, but is more often an interval."""
    return bool(_OBJECTS.match(gold)) and _value(gold) is not None


def find_json(completion: Completion) -> list[Span]:
    """Return the outermost objects and lists outside thoughts. A sound part of a broken one is no answer."""
    return [*_spans(blank_thoughts(completion))]


def _spans(text: str) -> Iterator[Span]:
    done = 0
    while start := _START.search(text, done):
        depth = 0
        for piece in _PIECE.finditer(text, start.start(1)):
            if not (depth := depth + (piece[0] in "{[") - (piece[0] in "}]")):
                break
        else:
            yield Span(start.start(), len(text), None)
            return
        answer, closed = text[start.start(1) : piece.end()], _END.match(text, piece.end())
        done = closed.end() if closed else piece.end()
        yield Span(start.start(), done, None if _value(answer) is None else answer)


def parsed(answer: str) -> Any:
    """Several that are listed are one list."""
    return _whole(json.loads(f"[{answer}]"))


class JsonGrader(Grader):
    def same(self, answer: str, gold: str) -> bool:
        given = _value(answer)
        return given is not None and _lone_call(given) == _lone_call(_value(gold))

    def fits(self, answer: str, problem: Problem) -> bool:
        return _value(answer) is not None

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        return next((span.answer for span in reversed([*_spans(text)]) if span.answer), None)


class JsonSchema:
    def __init__(self, text: str) -> None:
        from jsonschema.validators import validator_for
        from referencing import Registry

        schema = json.loads(text)
        self._validator = validator_for(schema)(schema, registry=Registry())  # which fetches no $ref

    def fault(self, answer: str) -> str | None:
        from referencing.exceptions import Unresolvable

        try:
            with _timed_patterns():
                return next((f"{error.message:.200}" for error in self._validator.iter_errors(parsed(answer))), None)
        except TimeoutError:
            return f"matching it against the schema's patterns timed out after {PATTERN_SECONDS:g} s"
        except Unresolvable as error:
            raise AfcurlError(f"grader.json_schema refers to {error.ref}, which is not in it. Put it in.") from error
        except _UNREADABLE:
            return "it is not JSON"


@contextmanager
def _timed_patterns() -> Iterator[None]:
    """Make jsonschema match with `regex`, which has a time limit, in place of `re`.

    Overriding keywords would not do: four of them match patterns, and a `$schema` in a subschema undoes an override.
    """
    from unittest.mock import patch

    import regex  # type: ignore[import-untyped]

    def search(pattern: str, text: str) -> Any:
        return regex.search(pattern, text, timeout=max(deadline - process_time(), 0))  # a negative one is no limit

    timed = SimpleNamespace(search=search)
    with (
        _pattern_lock,
        patch("jsonschema._keywords.re", timed),
        patch("jsonschema._legacy_keywords.re", timed),
        patch("jsonschema._utils.re", timed),
    ):
        deadline = process_time() + PATTERN_SECONDS
        yield


def _lone_call(value: Any) -> Any:
    """Return the call in a list of one call, as tags around a single call cannot show a list."""
    item = value[0] if isinstance(value, list) and len(value) == 1 else None
    is_call = isinstance(item, dict) and "name" in item and item.keys() & {"arguments", "parameters", "args"}
    return item if is_call else value


def _value(answer: str) -> Any:
    """Equal where the values are: 1 is 1.0, and is not true. None if it is not JSON."""
    try:
        hooks: dict[str, Any] = {"parse_int": _number, "parse_float": _number, "parse_constant": _refuse}
        return _composed(_whole(json.loads(f"[{answer}]", object_pairs_hook=_object, **hooks))) if answer else None
    except _UNREADABLE:
        return None


def _whole(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _composed(value: Any) -> Any:
    """A letter and its accent may be stored apart, as macOS does."""
    if isinstance(value, dict):
        return {_composed(key): _composed(one) for key, one in value.items()}
    if isinstance(value, list):
        return [*map(_composed, value)]
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _number(text: str) -> tuple[Decimal]:
    return (Decimal(text),)


def _refuse(text: str) -> None:
    raise ValueError(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("programs differ on which of a repeated key they read")
    return found
