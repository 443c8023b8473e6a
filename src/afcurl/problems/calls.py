"""Golds that are JSON, among them a chat's function calls, and the tools that a row offers."""

import json
import re
from collections.abc import Mapping
from typing import Any

from afcurl.grading.structured import is_structured
from afcurl.problems.fields import BadRow, as_text, is_chat
from afcurl.problems.formats.json_records import plain

_OF_A_SPAN = {"text", "answer_start", "answer_end"}  # as SQuAD writes its golds


def structured_gold(value: Any, column: str) -> str | None:
    """As one line of JSON, if it is an object, a list of them, or calls. One call is not put in a list."""
    if is_chat(value) and all("role" in turn or {"from", "value"} <= turn.keys() for turn in value):
        replies = [turn for turn in value if str(turn.get("role", turn.get("from"))).lower() in ("assistant", "gpt")]
        if not replies:
            return None
        if replies[0].get("tool_calls"):
            return structured_gold(replies[0]["tool_calls"], "tool_calls")
        value = replies[-1].get("content", replies[-1].get("value"))
        if not isinstance(value, str):
            return None
    if isinstance(value, Mapping) and (value.get("role") == "assistant" or "tool_calls" in value):
        return structured_gold([{"role": "assistant", **value}], column)
    if isinstance(value, str):
        value = _read(text, "gold") if is_structured(text := value.strip()) else None
    elif isinstance(value, Mapping) and "ground_truth" in value:
        return structured_gold(value["ground_truth"], "")
    objects = value if is_chat(value) else [value] if isinstance(value, Mapping) else []
    if not objects or any(one.keys() <= _OF_A_SPAN and isinstance(one.get("text"), list) for one in objects):
        return None
    if column == "tool_calls":
        value = _call(objects[0]) if len(objects) == 1 else [*map(_call, objects)]
    return _written(value)


def tools_in(value: Any) -> str:
    """As a JSON list, each in the form that OpenAI's interface and chat templates take."""
    if isinstance(value, str) and re.match(r"\s*\[\s*\{", value):
        value = _read(value, "tools")
    if not is_chat(value):  # a column of that name may also list hammers
        return ""
    if not all("name" in _function(tool) for tool in value):
        raise BadRow("one of its tools has no name")
    return _written([{"type": "function", "function": _function(tool)} for tool in value])


def _function(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    return inner if isinstance(inner := entry.get("function"), Mapping) else entry


def _call(entry: Mapping[str, Any]) -> dict[str, Any]:
    if "name" not in (call := _function(entry)):
        raise BadRow("one of its tool_calls has no name")
    arguments = call.get("arguments") or {}
    return {"name": call["name"], "arguments": _read(arguments, "call") if isinstance(arguments, str) else arguments}


def _read(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise BadRow(f"the JSON of its {what} cannot be read") from None


def _written(value: Any) -> str:
    try:
        return as_text(json.dumps(plain(value), ensure_ascii=False, allow_nan=False, default=str))
    except (ValueError, RecursionError):
        raise BadRow("its JSON is nested too deeply, or holds a number that is too large") from None
