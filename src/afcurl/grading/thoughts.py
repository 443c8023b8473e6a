"""A thought is the text between <think> and </think>. An answer inside one is no answer."""

import re

from afcurl.core.types import Completion

OPEN, CLOSE = "<think>", "</think>"
# Some models and data sets have tags of their own.
_OPENING = r"<think(?:ing)?>|\[THINK\]|<\|begin_of_thought\|>"
_CLOSING = r"</think(?:ing)?>|\[/THINK\]|<\|end_of_thought\|>"
_TAG = re.compile(f"(?P<opens>{_OPENING})|{_CLOSING}")
_BLANKED = re.compile(f"(?:{_OPENING}|\\A) *(?:{_CLOSING})|(?:{_OPENING}) *\\Z")


def is_tag(text: str) -> bool:
    return bool(_TAG.fullmatch(text))


def opens_thought(prompt: str) -> bool:
    """Return whether the chat template has opened a thought for the model. A <think> in the question opens none."""
    return prompt.rstrip().endswith(OPEN)


def find_thoughts(completion: Completion) -> list[range]:
    """Return the characters inside each thought, without its tags."""
    text = completion.text
    tags = list(_TAG.finditer(text))
    # Saved text often lacks the opening tag, because the template wrote it.
    closes_first = bool(tags) and not tags[0]["opens"]
    start = 0 if completion.starts_in_thought or closes_first else None
    thoughts = []
    for tag in tags:
        if tag["opens"] and start is None:
            start = tag.end()
        elif not tag["opens"] and start is not None:
            thoughts.append(range(start, tag.start()))
            start = None
    if start is not None:
        thoughts.append(range(start, len(text)))
    return thoughts


def has_thought(text: str) -> bool:
    """A tag in the middle of a text that never closes may be only quoted."""
    return bool(re.search(rf"\A(?:{_OPENING})|{_CLOSING}", text))


def ends_in_thought(completion: Completion) -> bool:
    thoughts = find_thoughts(completion)
    return bool(thoughts) and thoughts[-1].stop == len(completion.text)


def blank_thoughts(completion: Completion) -> str:
    """Return the text with spaces in place of its thoughts, so that every other character keeps its position."""
    pieces = []
    done = 0
    for thought in find_thoughts(completion):
        pieces += [completion.text[done : thought.start], " " * len(thought)]
        done = thought.stop
    return "".join(pieces) + completion.text[done:]


def split_thought(text: str) -> tuple[str, str]:
    """Return what a text thinks and what it then replies, both without tags."""
    completion = Completion(text)
    thoughts = [text[thought.start : thought.stop].strip() for thought in find_thoughts(completion)]
    return "\n\n".join(filter(None, thoughts)), reply_of(completion)


def reply_of(completion: Completion) -> str:
    """Return the text without its thoughts and their tags."""
    return _BLANKED.sub("", blank_thoughts(completion)).strip()


def join_thought(thought: str, reply: str) -> str:
    """Write a thought and its reply as DeepSeek-R1 and Qwen3 do."""
    return f"{OPEN}\n{thought}\n{CLOSE}\n\n{reply}" if thought else reply


def after_prompt(text: str, prompt: str) -> str:
    """Return `text` as it continues `prompt`, whose template may already have opened the thought."""
    if not opens_thought(prompt):
        return text
    if text.startswith(OPEN):
        return text.removeprefix(OPEN).removeprefix(prompt.rpartition(OPEN)[2])
    return f"{CLOSE}\n\n{text}"
