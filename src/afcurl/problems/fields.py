"""One field of a row as text: a question, an instruction or a gold."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from afcurl.grading.boxes import find_boxes
from afcurl.grading.kinds import kind_of
from afcurl.problems.formats.rows import MAX_FIELD_CHARACTERS, SPREADSHEET_ERROR, Unusable
from afcurl.problems.solutions import without_notes

_MISSING = re.compile(r"nan|n/a|null|(?-i:NA)", re.IGNORECASE)
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_MAX_ANSWER_WORDS = 150


class BadRow(Exception):
    """The message says why the row is skipped."""


def as_text(value: Any) -> str:
    if type(value) is not str:
        if isinstance(value, Unusable):
            raise BadRow(value.why)
        if isinstance(value, list | Mapping | bytes):
            raise BadRow("a field that should be text holds a list, an object or bytes")
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        value = str(value).lower() if isinstance(value, bool) else str(value)
    if len(value) > MAX_FIELD_CHARACTERS:
        raise BadRow(f"a field is over the limit of {MAX_FIELD_CHARACTERS:,} characters")
    if not value.isascii() and _HALF_CHARACTER.search(value):
        raise BadRow("it holds half of a Unicode character")
    text: str = value.replace("\r\n", "\n").strip().strip("\ufeff\u200b")
    return text


def without_error(text: str) -> str:
    if SPREADSHEET_ERROR.fullmatch(text):
        raise BadRow(f"a cell holds the error {text}")
    return text


def without_gap(cell: str) -> str:
    """Empty for any of the ways in which programs write that a reading is missing."""
    return "" if _MISSING.fullmatch(cell) else cell


def question_in(value: Any) -> str:
    if isinstance(value, str):
        return as_text(value)
    if isinstance(value, Mapping) and "stem" in value:
        return as_text(value["stem"])
    if not is_chat(value):
        return as_text(value)
    asked = _turns(value, "user", "human")
    if len(asked) != 1:
        raise BadRow(f"its chat has {len(asked)} user turns, not one")
    return as_text(asked[0])


def system_in(value: Any) -> str:
    """The system turns of a chat."""
    return "\n\n".join(filter(None, map(as_text, _turns(value, "system", "developer")))) if is_chat(value) else ""


def golds_in(value: Any, is_plural: bool) -> list[str]:
    """Any of which is right. Under a name in the singular, a list of numbers or maths is one answer in parts."""
    if isinstance(value, Mapping):
        value = value.get("ground_truth", value.get("text", value))
    if isinstance(value, list) and not is_chat(value):
        golds = [*filter(None, dict.fromkeys(map(gold_in, value)))]
        if golds and (is_plural or "text" in map(kind_of, golds)):
            return golds
    return [gold_in(value)]


def gold_in(value: Any) -> str:
    """The final answer: what follows ####, or the last box, or all of it."""
    if not isinstance(value, str):
        if isinstance(value, Mapping) and "ground_truth" in value:
            value = value["ground_truth"]
        if is_chat(value):
            value = _reply(value)
    text = ", ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
    _, hashes, after = text.rpartition("####")
    if hashes and "\n" not in after.strip():  # not a Markdown heading
        text = after.strip()
    if "box" in text:
        text = next((box.answer for box in reversed(find_boxes(text)) if box.answer), text)
    if len(text.split()) > _MAX_ANSWER_WORDS:
        raise BadRow(f"its answer is over {_MAX_ANSWER_WORDS} words, and neither #### nor \\boxed{{}} marks the result")
    return text


def solution_in(value: Any) -> str:
    """A text, a list of steps, or a chat's last reply. A fault in it costs the row only its solution."""
    with suppress(BadRow):
        value = _reply(value) if is_chat(value) else value
        text = "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        return without_notes(without_gap(without_error(text)))
    return ""


def _reply(chat: Sequence[Mapping[str, Any]]) -> Any:
    return next(reversed(_turns(chat, "assistant", "gpt")), None)


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, Mapping) for turn in value)


def _turns(chat: Sequence[Mapping[str, Any]], *roles: str) -> list[Any]:
    said = [t.get("content", t.get("value")) for t in chat if str(t.get("role", t.get("from"))).lower() in roles]
    return ["\n".join(map(_text_of, turn)) if is_chat(turn) else turn for turn in said]


def _text_of(part: Mapping[str, Any]) -> str:
    if part.get("text") is None:
        raise BadRow(f"its chat holds a part that is not text ({part.get('type')!s:.20})")
    return as_text(part["text"])
