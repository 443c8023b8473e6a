"""A thought is the text between <think> and </think>. An answer inside one is no answer."""

import re

from afcurl.core.types import Completion

OPEN, CLOSE = "<think>", "</think>"
# Mistral, EXAONE, Seed, Gemma 4 and some data sets have tags of their own.
_CLOSINGS = {
    OPEN: CLOSE,
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
_OPENING = "|".join(map(re.escape, _CLOSINGS))
_CLOSING = "|".join(map(re.escape, _CLOSINGS.values()))
_TAG = re.compile(f"(?P<opens>{_OPENING})|{_CLOSING}")
_JSON_STRING = r"""[{\[:,]\s*"(?:[^"\\\n]|\\.)*"(?=\s*[:,\]}])"""
_TAG_OR_STRING = re.compile(f"{_TAG.pattern}|(?P<string>{_JSON_STRING})")
_AROUND_REPLY = re.compile(r"<\|(?:begin|end)_of_solution\|>")


def is_tag(text: str) -> bool:
    return bool(_TAG.fullmatch(text)) or text == "<|channel>"


def opens_thought(prompt: str) -> bool:
    """Return whether the chat template has opened a thought for the model. A <think> in the question opens none."""
    return prompt.rstrip().endswith(tuple(_CLOSINGS))


def closing_tag(text: str) -> str:
    """Return the tag that closes the last thought that `text` opens."""
    openings = [tag["opens"] for tag in _tags(text) if tag["opens"]]
    return _CLOSINGS[openings[-1]] if openings else CLOSE


def _tags(text: str) -> list[re.Match[str]]:
    """A tag inside a JSON string is only quoted."""
    if not _TAG.search(text):
        return []
    return [match for match in _TAG_OR_STRING.finditer(text) if not match["string"]]


def find_thoughts(completion: Completion) -> list[range]:
    """Return the characters inside each thought, without its tags."""
    text = completion.text
    tags = _tags(text)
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
    return any(tag.start() == 0 or not tag["opens"] for tag in _tags(text))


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


def blank_tags(text: str) -> str:
    """Return the text with spaces in place of its thoughts' tags."""
    return _TAG.sub(lambda tag: " " * len(tag[0]), text)


def split_thought(text: str) -> tuple[str, str]:
    """Return what a text thinks and what it then replies, both without tags."""
    completion = Completion(text)
    thoughts = [text[thought.start : thought.stop].strip() for thought in find_thoughts(completion)]
    return "\n\n".join(filter(None, thoughts)), reply_of(completion)


def reply_of(completion: Completion) -> str:
    """Return the text without its thoughts and their tags."""
    text, tags = completion.text, _tags(completion.text)
    starts = {tag.end(): tag.start() for tag in tags}
    ends = {tag.start(): tag.end() for tag in tags}
    pieces = []
    done = 0
    for thought in find_thoughts(completion):
        pieces.append(text[done : starts.get(thought.start, 0)])
        done = ends.get(thought.stop, len(text))
    return _AROUND_REPLY.sub("", "".join(pieces) + text[done:]).strip()


def join_thought(thought: str, reply: str) -> str:
    """Write a thought and its reply as DeepSeek-R1 and Qwen3 do."""
    return f"{OPEN}\n{thought}\n{CLOSE}\n\n{reply}" if thought else reply


def after_prompt(text: str, prompt: str) -> str:
    """Return `text` as it continues `prompt`, whose template may already have opened the thought."""
    if not opens_thought(prompt):
        return text
    closing = closing_tag(prompt)
    if text.startswith(OPEN):
        space = prompt[len(prompt.rstrip()) :]
        return text.removeprefix(OPEN).removeprefix(space).replace(CLOSE, closing, 1)
    return f"{closing}\n\n{text}"
