"""Finding \\boxed{...} in text, in time linear in its length."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """A marked answer. `answer` is None where the text ends before the marker is closed."""

    start: int
    end: int
    answer: str | None


_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])[ \t]*(?:\n[ \t]*(?=\{))?")
_BRACES = re.compile(r"\\[{}]|\\\\|[{}]")
# TeX boxes one token, but a model that writes "\boxed 72" means all of 72.
_BARE = re.compile(r"[-−]?\d+(?:[.,/]\d+)*|[a-zA-Z](?=\$|\\\)|\.?\s*\Z)|\\[a-zA-Z]+")
_INVISIBLE = re.compile(r"\\[hv]?phantom\{[^{}]*\}|\\(?:text\w*|math\w+|q?quad|[lc]?dots|[ ,;:!])|\.\.\.|[\s{}$~…]")
# What may stand between answers that are merely listed.
_LISTING = re.compile(r"\\(?:text\w*|mathrm|q?quad)|\b(?:and|or)\b|[\W_]", re.IGNORECASE)


def is_blank(text: str) -> bool:
    return not _INVISIBLE.sub("", text)


def brace_pairs(text: str) -> dict[int, int]:
    """The place of the closing brace for each opening one that has it."""
    pairs, opened = {}, []
    for brace in _BRACES.finditer(text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif brace[0] == "}" and opened:
            pairs[opened.pop()] = brace.start()
    return pairs


def find_boxes(text: str) -> list[Span]:
    """The outermost boxes, in order. An empty one, which only echoes the prompt, is none."""
    pairs = brace_pairs(text)
    spans: list[Span] = []
    done = 0
    for box in _BOX.finditer(text):
        if box.start() < done:
            continue
        if box.end() in pairs:
            done = pairs[box.end()] + 1
            answer = text[box.end() + 1 : done - 1]
        elif text.startswith("{", box.end()):
            spans.append(Span(box.start(), len(text), None))
            continue
        elif (bare := _BARE.match(text, box.end())) and not _BOX.match(text, box.end()):
            done = bare.end()
            while done in pairs:  # a command's arguments
                done = pairs[done] + 1
            answer = text[box.end() : done]
        else:
            continue
        if not is_blank(answer):
            spans.append(Span(box.start(), done, answer.strip()))
    return spans


def last_listed(spans: Sequence[Span], text: str) -> list[str]:
    """Return the last answer, and those that are only listed before it."""
    first = len(spans) - 1
    while first and not _LISTING.sub("", text[spans[first - 1].end : spans[first].start]):
        first -= 1
    return [span.answer or "" for span in spans[first:]]
