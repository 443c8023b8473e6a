"""One field of a row as text: a question, an instruction, a gold or a solution."""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from afcurl.core.errors import BadRow
from afcurl.core.numbers import as_number
from afcurl.grading.boxes import find_boxes, last_listed
from afcurl.grading.forms import form_of
from afcurl.grading.thoughts import has_thought, split_thought
from afcurl.problems.chats import SYSTEM, USER, content_of, is_chat, is_objects, last_reply, turns_by, without_end_token
from afcurl.problems.formats.json_records import Numeral
from afcurl.problems.formats.rows import MAX_FIELD_CHARACTERS, SPREADSHEET_ERROR, Unusable
from afcurl.problems.solutions import without_notes

_MISSING = re.compile(r"nan|n/a|null|<na>|\?|(?-i:NA)", re.IGNORECASE)
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_MAX_ANSWER_WORDS = 150
_STATED = re.compile(r"(?:<answer>([^<]+)</answer>|\b[Tt]he (?:final )?answer is:? ([^\n]{1,40}?)\.?)\s*\Z")


def as_text(value: Any) -> str:
    if type(value) is not str:
        if isinstance(value, Unusable):
            raise BadRow(value.why)
        if isinstance(value, list | Mapping | bytes):
            raise BadRow("a field that should be text holds a list, an object or bytes")
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, Numeral) and value in ("NaN", "Infinity", "-Infinity"):
            return ""
        value = str(value).lower() if isinstance(value, bool) else str(value)
    if len(value) > MAX_FIELD_CHARACTERS:
        raise BadRow(f"a field is over the limit of {MAX_FIELD_CHARACTERS:,} characters")
    if not value.isascii() and _HALF_CHARACTER.search(value):
        raise BadRow("it holds half of a Unicode character")
    text: str = value.replace("\r\n", "\n").strip().strip("\ufeff\u200b")
    return text


def as_list(value: Any) -> list[Any] | None:
    """Return a list, or the list that JSON or pandas wrote as text."""
    if isinstance(value, str) and (text := value.strip()).startswith("[") and len(text) <= MAX_FIELD_CHARACTERS:
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return list(ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", text)))  # NumPy has no commas.
    return value if isinstance(value, list) else None


def without_error(text: str) -> str:
    if SPREADSHEET_ERROR.fullmatch(text):
        raise BadRow(f"a cell holds the error {text}")
    return text


def without_gap(cell: str) -> str:
    """Return nothing for any of the ways in which programs write that a value is missing."""
    return "" if _MISSING.fullmatch(cell) else cell


def question_in(value: Any) -> str:
    if isinstance(value, Mapping) and "stem" in value:
        return as_text(value["stem"])
    if not is_chat(value):
        return as_text(value)
    asked = turns_by(value, USER)
    if len(asked) != 1:
        raise BadRow(f"its chat has {len(asked)} user turns, not one")
    return as_text(content_of(asked[0]))


def system_in(value: Any) -> str:
    """Join the system turns of a chat."""
    turns = turns_by(value, SYSTEM) if is_chat(value) else []
    return "\n\n".join(filter(None, (as_text(content_of(turn)) for turn in turns)))


def golds_in(value: Any, is_plural: bool) -> list[str]:
    """Return the golds, any of which is right. Under a name in the singular, a list of maths is one answer in parts."""
    if isinstance(value, Mapping):
        value = value.get("ground_truth", value.get("text", value))
    if is_objects(value) and all("answer_start" in span for span in value):
        value = [span.get("text") for span in value]
    # The text [1, 2] may be an interval, but quotes show that a list was stored as text.
    if isinstance(value, str) and re.match(r"""\s*\[\s*["']""", value):
        value = as_list(value) or value
    if isinstance(value, list) and not is_chat(value):
        golds = [*filter(None, dict.fromkeys(map(_gold_in, value)))]
        if golds and (is_plural or "text" in map(form_of, golds)):
            return golds
    return [_gold_in(value)]


def reply_in(text: str) -> str:
    """Return what a gold says after its thought, without an end token."""
    if text.endswith(">"):
        text = without_end_token(text)
    return split_thought(text)[1] if has_thought(text) else text


def _gold_in(value: Any) -> str:
    """Return the final answer: what follows ####, or the last boxes, or what is stated last, or all of it."""
    if is_chat(value):
        value = last_reply(value)
    text = reply_in(", ".join(map(as_text, value)) if isinstance(value, list) else without_error(as_text(value)))
    _, hashes, after = text.rpartition("####")
    line, more, _ = after.strip().partition("\n")
    if hashes and (not more or as_number(line.strip()) is not None):  # It is not a Markdown heading.
        text = line.strip()
    if "box" in text and (boxes := [box for box in find_boxes(text) if box.answer]):
        text = ", ".join(dict.fromkeys(last_listed(boxes, text)))
    elif "answer" in text and (stated := _STATED.search(text)):
        text = (stated[1] or stated[2]).strip()
    if len(text.split()) > _MAX_ANSWER_WORDS:
        raise BadRow(f"its answer is over {_MAX_ANSWER_WORDS} words, and neither #### nor \\boxed{{}} marks the result")
    return text


def solution_in(value: Any) -> str:
    """Read a text, a list of steps, or a chat's last reply. A fault in it costs the row only its solution."""
    with suppress(BadRow):
        value = last_reply(value) if is_chat(value) else value
        text = "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        return without_notes(without_gap(without_error(without_end_token(text))))
    return ""
