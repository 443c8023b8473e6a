"""Chats as data sets store them: OpenAI's messages, ShareGPT's conversations, or text with a template's marks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from afcurl.core.errors import BadRow
from afcurl.grading.thoughts import join_thought

Turn = Mapping[str, Any]

SYSTEM, USER, ASSISTANT = ("system", "developer"), ("user", "human"), ("assistant", "gpt", "model", "function_call")
_CONTENTS = {"content", "value", "tool_calls", "function_call"}
_END_TOKEN = (
    r"<\|(?:im_end|end|endoftext|end_of_text|eot_id|eom_id|return)\|>|</s>|<eos>|<end_of_turn>|<｜end▁of▁sentence｜>"
)
_END_TOKENS = re.compile(rf"(?:{_END_TOKEN})(?:\s*(?:{_END_TOKEN})){{0,3}}\Z")
_HEADER = re.compile(
    r"(?:<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>|<[|｜](?=\w+[|｜]>))"
    r"(system|user|assistant|model)(?:<\|end_header_id\|>|[|｜]>)?",
    re.IGNORECASE,
)
_STARTS_WITH_MARK = re.compile(r"\s*(?:<[|｜]|<start_of_turn>|<bos>|(?:<s>\s*)?\[INST\])")
_START_TOKEN = re.compile(r"<\|begin_of_text\|>|<bos>|<s>|<｜begin▁of▁sentence｜>")


def is_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, Mapping) for item in value)


def is_chat(value: Any) -> bool:
    """A list of records that merely have a field `role` is no chat."""
    if not is_objects(value):
        return False
    return all(map(role_of, value)) and any(
        role_of(turn) in USER + ASSISTANT and turn.keys() & _CONTENTS for turn in value
    )


def role_of(turn: Turn) -> str:
    return str(turn.get("role", turn.get("from", ""))).lower()


def turns_by(chat: Sequence[Turn], roles: Sequence[str]) -> list[Turn]:
    return [turn for turn in chat if role_of(turn) in roles]


def content_of(turn: Turn) -> Any:
    content = turn.get("content", turn.get("value"))
    if not is_objects(content):
        return content
    for part in content:
        if part.get("text") is None:
            raise BadRow(f"its chat holds a part that is not text ({part.get('type')!s:.20})")
    return "\n".join(str(part["text"]).strip() for part in content)


def last_reply(chat: Sequence[Turn]) -> Any:
    """Return the last reply, with any thought that a server split off put back before it."""
    if not (replies := turns_by(chat, ASSISTANT)):
        return None
    turn = replies[-1]
    thought = turn.get("reasoning_content") or turn.get("reasoning") or turn.get("thinking")
    return join_thought(thought.strip(), str(content_of(turn) or "")) if isinstance(thought, str) else content_of(turn)


def without_end_token(text: str) -> str:
    return _END_TOKENS.sub("", text.strip()).strip()


def unrendered(value: Any) -> Any:
    """Turn a prompt that a chat template has already written back into a chat, or it would be wrapped twice."""
    if not isinstance(value, str) or not _STARTS_WITH_MARK.match(value):
        return value
    before, *parts = _HEADER.split(_START_TOKEN.sub("", value, count=1))
    if not parts:
        raise BadRow("its prompt is written in the marks of a chat template; give the question alone")
    turns = [("system", before), *zip(parts[::2], parts[1::2], strict=True)]
    return [{"role": role, "content": text} for role, marked in turns if (text := without_end_token(marked))]
