"""A conversation with function calls, as one problem for each reply that is due.

The earlier turns are written into the question. So any chat template takes them, and two servers can write the same.
exports/call_templates.py does that in Jinja and in Go.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from afcurl.core.errors import BadRow
from afcurl.core.types import joined
from afcurl.grading.calls import Call, calls_of, compact
from afcurl.problems.calls import structured_gold
from afcurl.problems.chats import ASSISTANT, SYSTEM, USER, Turn, content_of, is_objects, role_of, turns_by
from afcurl.problems.fields import as_text

# Whether a question holds all earlier turns, or only those from the user's last. Empty is for tasks without calls.
History = Literal["", "last", "all"]

CALL, RESULT, REPLY = "Call: ", "Result: ", "Reply: "

_TURN = re.compile(r" \(turn \d+\)$")


def has_calls(chat: Sequence[Turn]) -> bool:
    with suppress(BadRow):
        return any(map(_calls_in, turns_by(chat, ASSISTANT)))
    return True  # One of them cannot be read.


def exchanges(chat: Sequence[Turn], history: History) -> Iterator[tuple[int, list[Turn]]]:
    """Yield the number of each turn that is a problem, and a chat of one question with that turn as its reply.

    Words are a problem only where they are all that a user's turn gets. They then mean that no call is due.
    """
    asked = None
    for place, turn in enumerate(chat):
        if role_of(turn) not in ASSISTANT:
            asked = place if role_of(turn) in USER or asked is not None else None
            continue
        if asked is None:
            continue
        goes_on = place + 1 < len(chat) and role_of(chat[place + 1]) in ASSISTANT
        if _calls_in(turn) or (role_of(chat[asked]) in USER and place == asked + 1 and not goes_on):
            is_after_words = not any(map(_calls_in, chat[asked + 1 : place]))
            yield place + 1, [*as_question(chat[: asked + 1 if is_after_words else place], history), turn]


def next_question(chat: Sequence[Turn], history: History) -> list[Turn]:
    """Return what is to be answered. If the chat ends with a reply, that is the user's last turn."""
    if role_of(chat[-1]) in ASSISTANT and (users := _users_turns(chat)):
        chat = chat[: users[-1] + 1]
    return as_question(chat, history)


def as_question(chat: Sequence[Turn], history: History) -> list[Turn]:
    if not (users := _users_turns(chat)):
        raise BadRow("its chat has no user turn")
    turns = chat[users[0] if history == "all" else users[-1] :]
    text = joined(*(_paragraph(turn) for turn in turns if role_of(turn) not in SYSTEM))
    return [*turns_by(chat, SYSTEM), {"role": "user", "content": text}]


def call_paragraph(calls: Sequence[Call]) -> str:
    """Ollama sorts the arguments of an earlier call, so they are sorted everywhere."""
    ordered = ({"name": call["name"], "arguments": dict(sorted(call["arguments"].items()))} for call in calls)
    return CALL + ",".join(map(compact, ordered))


def ends_with_result(question: str) -> bool:
    _, call, after = question.rpartition(f"\n\n{CALL}")
    return bool(call) and after.rpartition("\n\n")[2].startswith(RESULT)


def origin_of_turn(origin: str, number: int) -> str:
    return f"{origin} (turn {number})"


def row_of(origin: str) -> str:
    return _TURN.sub("", origin)


def _users_turns(chat: Sequence[Turn]) -> list[int]:
    return [place for place, turn in enumerate(chat) if role_of(turn) in USER]


def _calls_in(turn: Turn) -> list[Call]:
    return calls_of(structured_gold([{"content": "", **turn} if "value" not in turn else turn], ""))


def _paragraph(turn: Turn) -> str:
    if role_of(turn) in USER:
        return as_text(content_of(turn))
    if role_of(turn) not in ASSISTANT:
        return RESULT + _result(turn)
    return call_paragraph(calls) if (calls := _calls_in(turn)) else REPLY + as_text(content_of(turn))


def _result(turn: Turn) -> str:
    value: Any = turn.get("content", turn.get("value"))
    if is_objects(value) and all("text" in part for part in value):
        value = content_of(turn)
    return compact(value) if isinstance(value, list | dict) else as_text(value)
