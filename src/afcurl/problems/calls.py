"""Golds that are JSON, among them a chat's function calls, and the tools that a row offers."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from afcurl.core.errors import BadRow
from afcurl.grading.calls import ARGUMENTS
from afcurl.grading.structured import is_structured
from afcurl.problems.chats import ASSISTANT, Turn, content_of, is_chat, is_objects, role_of, turns_by
from afcurl.problems.fields import as_list, as_text, reply_in
from afcurl.problems.formats.json_records import plain

CALL_COLUMNS = ("tool_calls", "function_call")

_BESIDE_ARGUMENTS = {"name", "id", "type", "index", "call_id"}
_SPAN_FIELDS = {"text", "answer_start", "answer_end"}  # as SQuAD writes its golds
_CALL_TAGS = re.compile(r"</?(?:tool_call|function_?call)>|\[TOOL_CALLS\]|<\|python_tag\|>")
_NAMED_TAG = re.compile(r"<function=([\w.-]+)>\s*(\{.*?\})\s*</function>", re.DOTALL)
_CODE_BLOCK = re.compile(r"(?:\A```|```json)\s(.*)```\Z", re.DOTALL | re.IGNORECASE)


def structured_gold(value: Any, column: str) -> str | None:
    """Return an object, a list of them, or calls, as one line of JSON. One call is not put in a list."""
    if isinstance(value, str):
        return _gold_in_text(value, column) if "{" in value else None
    if isinstance(value, Mapping):
        if "ground_truth" in value:
            return structured_gold(value["ground_truth"], "")
        if is_chat([{"role": "assistant", **value}]) and (role_of(value) == "assistant" or "tool_calls" in value):
            return _gold_in_replies([value])
        if value.keys() <= _SPAN_FIELDS and (column == "answers" or "answer_start" in value):
            return None
    if is_chat(value):
        return _gold_in_replies(turns_by(value, ASSISTANT))
    objects = [value] if isinstance(value, Mapping) else value
    if not is_objects(objects) or (column == "answers" and all("answer_start" in span for span in objects)):
        return None
    if column in CALL_COLUMNS:
        calls = [*map(_call, objects)]
        return _written(calls[0] if len(calls) == 1 else calls)
    return _written(value)


def tools_in(value: Any) -> str:
    """Return the tools as a JSON list, each in the form that OpenAI's interface and chat templates take."""
    if isinstance(value, str) and re.match(r"\s*\[\s*\{", value):
        value = _read(value, "tools")
    if not is_objects(value):  # A column of that name may also list hammers.
        return ""
    if not all("name" in _function(tool) for tool in value):
        raise BadRow("one of its tools has no name")
    return _written([{"type": "function", "function": _function(tool)} for tool in value])


def _gold_in_replies(replies: Sequence[Turn]) -> str | None:
    """A chat's gold is its first calls, or else its last reply."""
    for turn in replies:
        calls = content_of(turn) if role_of(turn) == "function_call" else None
        if calls := calls or turn.get("tool_calls") or turn.get("function_call"):
            return structured_gold(calls, "tool_calls")
        if isinstance(text := content_of(turn), str) and _CALL_TAGS.search(text):
            return structured_gold(text, "")
    text = content_of(replies[-1]) if replies else None
    return structured_gold(text, "") if isinstance(text, str) else None


def _gold_in_text(text: str, column: str) -> str | None:
    text = _NAMED_TAG.sub(r'<tool_call>{"name": "\1", "arguments": \2}</tool_call>', reply_in(text.strip()))
    if re.match(r"\[?\{'", text) and (wrapped := as_list(f"[{text}]")):  # pandas saves an object as Python prints it.
        return structured_gold(wrapped[0], column)
    if _CALL_TAGS.search(text):
        # Words may come before the first tag, or after a closing one.
        calls = [part.strip() for part in _CALL_TAGS.split(text)[1:] if part.strip().startswith(("{", "["))]
        value = [_read(call, "call") for call in calls]
        return structured_gold(value[0] if len(value) == 1 else value, "tool_calls")
    if block := _CODE_BLOCK.search(text):
        text = block[1].strip()
    if not is_structured(text):
        return None
    value = _read(text, "gold")
    return structured_gold(value, column) if column in CALL_COLUMNS else _written(value)


def _function(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    return inner if isinstance(inner := entry.get("function"), Mapping) else entry


def _call(entry: Mapping[str, Any]) -> dict[str, Any]:
    if "name" not in (call := _function(entry)):
        raise BadRow("one of its tool_calls has no name")
    arguments: Any = next((call[key] for key in ARGUMENTS if call.get(key)), {})
    if not arguments and (unknown := sorted(call.keys() - _BESIDE_ARGUMENTS - set(ARGUMENTS))):
        raise BadRow(f"its call has '{unknown[0]:.40}', and no 'arguments'")
    return {"name": call["name"], "arguments": _read(arguments, "call") if isinstance(arguments, str) else arguments}


def _read(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise BadRow(f"the JSON of its {what} cannot be read") from None


def _written(value: Any) -> str:
    try:
        return as_text(json.dumps(plain(value), ensure_ascii=False, allow_nan=False, default=str))
    except RecursionError:
        raise BadRow("its JSON is nested too deeply") from None
    except ValueError:
        raise BadRow("its JSON holds NaN, Infinity or a number that is too large") from None
