"""Function calls as an answer, in JSON or in whichever syntax a model has of its own."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from afcurl.core.types import Completion, Problem
from afcurl.grading.boxes import Span
from afcurl.grading.structured import JsonGrader, parsed
from afcurl.grading.thoughts import blank_thoughts, reply_of

Call = dict[str, Any]

NO_CALL = json.dumps({"name": "none", "arguments": {}})
NO_CALL_IN_WORDS = "No call is due."  # A server takes any JSON for a call, so `none` is taught as a plain reply.
ARGUMENTS = ("arguments", "parameters", "args", "input")

_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
_NAMED = re.compile(r"(?:<function=|\[TOOL_CALLS\])([\w.-]+)(?:>|\[ARGS\])")
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>([^<]*)</parameter>")
_AROUND_PYTHON = re.compile(r"```\w*|<\|(?:python_tag|tool_call_start|tool_call_end)\|>|</?tool_call>")


def is_calls(value: Any) -> bool:
    calls = value if isinstance(value, list) else [value]
    return bool(calls) and all(
        isinstance(call, dict)
        and call.keys() == {"name", "arguments"}
        and isinstance(call["name"], str)
        and isinstance(call["arguments"], dict)
        for call in calls
    )


def calls_of(answer: str | None) -> list[Call]:
    """Return the calls of a gold or an answer. `none` has none, and nor has anything that is not calls."""
    with suppress(*_UNREADABLE):
        if is_calls(value := parsed(answer or "")):
            return [call for call in (value if isinstance(value, list) else [value]) if call["name"] != "none"]
    return []


def as_answer(calls: Sequence[Call]) -> str:
    return json.dumps(calls[0] if len(calls) == 1 else calls, ensure_ascii=False) if calls else NO_CALL


def compact(value: Any) -> str:
    """Write JSON without spaces, as each would cost a token."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class CallGrader(JsonGrader):
    """With `declines`, any reply in words says that no call is due. Otherwise it is only read so leniently."""

    def __init__(self, declines: bool) -> None:
        self._declines = declines

    def answers(self, spans: list[Span], completion: Completion) -> list[Span]:
        text = blank_thoughts(completion)
        if calls := _in_named_tags(text) or _in_python(reply_of(completion)):
            return [Span(len(text) - len(text.lstrip()), len(text), as_answer(calls))]
        if spans:
            return [span._replace(answer=span.answer and _as_calls(span.answer)) for span in spans]
        words = reply_of(completion)
        is_none = completion.finished and words and (self._declines or words == NO_CALL_IN_WORDS)
        return [Span(max(0, text.find(words)), len(text), NO_CALL)] if is_none else []

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        found = super().read_unmarked(text, problem)
        return _as_calls(found) if found else NO_CALL if "{" not in text else None


def _as_calls(answer: str) -> str | None:
    """Return JSON in the golds' form, or None if it holds no calls."""
    with suppress(*_UNREADABLE):
        value = parsed(answer)
        return answer if is_calls(value) else as_answer([*_calls_in(value)])
    return None


def _calls_in(value: Any) -> Iterator[Call]:
    if isinstance(value, list):
        for item in value:
            yield from _calls_in(item)
        return
    if not isinstance(value, Mapping):
        raise ValueError("not a call")
    for wrapper in ("tool_calls", "function_call", "function"):
        if isinstance(value.get(wrapper), list | Mapping):
            yield from _calls_in(value[wrapper])
            return
    name = value.get("name", value.get("function"))
    given = [value[key] for key in ARGUMENTS if key in value]
    arguments = (given[0] if given else None) or {}
    call = {"name": name, "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments}
    if not is_calls(call) or (not given and len(value) > 1):
        raise ValueError("not a call")
    yield call


def _in_named_tags(text: str) -> list[Call]:
    """Read Llama's and Qwen's <function=NAME>, and Mistral's [TOOL_CALLS]NAME[ARGS]."""
    _, *parts = _NAMED.split(text)
    calls = []
    try:
        for name, body in zip(parts[::2], parts[1::2], strict=True):
            if body.lstrip().startswith("{"):
                arguments, _ = json.JSONDecoder().raw_decode(body.lstrip())
            elif "</function>" in body:
                arguments = {key: _typed(value.strip()) for key, value in _PARAMETER.findall(body)}
            else:
                return []
            calls.append({"name": name, "arguments": arguments})
    except _UNREADABLE:
        return []
    return calls


def _typed(text: str) -> Any:
    with suppress(*_UNREADABLE):
        return json.loads(text)
    return text


def _in_python(text: str) -> list[Call]:
    """Read a whole reply such as [dim(room="hall")]. Nothing is run."""
    source = _AROUND_PYTHON.sub("", text).strip()
    if not re.match(r"\[?\s*[\w.]+\(", source):
        return []
    calls = []
    try:
        tree = ast.parse(source, mode="eval").body
        for node in tree.elts if isinstance(tree, ast.List | ast.Tuple) else [tree]:
            if not isinstance(node, ast.Call) or node.args:
                return []
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
            calls.append({"name": ast.unparse(node.func), "arguments": json.loads(json.dumps(arguments))})
    except _UNREADABLE:
        return []
    return calls
