"""Where in a completion the answer stands. One region drives weights, format reward, extraction and forced finish."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from afcurl.core.config import schema
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Completion
from afcurl.grading.boxes import Span, find_boxes, is_blank
from afcurl.grading.structured import find_json
from afcurl.grading.thoughts import blank_tags, blank_thoughts, closing_tag, ends_in_thought, opens_thought
from afcurl.grading.user_code import load_function

Finder = Callable[[Completion], list[Span]]

_ANSWER_TOKENS = 32
# Markdown's marks, but not the stars of 2*3, 2 * 3 or 2**3.
_EMPHASIS = re.compile(r"`|(?<![^\s($])(?:\*{1,3}|__)(?=[^\s*])|(?<=[^\s*])(?:\*{1,3}|__)(?=$|[.,;%°)]| +[^\d\s(])")
_ASKS_FOR_MARKER = re.compile(
    r"\b(?:form|format|line|end|finish|write|give|put|output|reply|respond|enclose|wrap)\b[^\n.?]{0,80}?"
    r"(?:(?P<delimiter>\b(?:final )?(?:answer|result):(?=[ \"'`”]*\S)|####)"
    r"|<(?P<tag>answer|final_answer|result|solution)>)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Region:
    find: Finder  # which also looks inside thoughts
    opening: str  # what is written before an answer
    closing: str  # and after it
    is_marked: bool = True  # False where the span is free text that must be read for its answer
    tail_tokens: int = 0  # where the span is counted in tokens
    is_json: bool = False  # whose answers open and close themselves

    def spans(self, completion: Completion) -> list[Span]:
        """Return the marked answers that stand outside every thought."""
        return self.find(replace(completion, text=blank_thoughts(completion)))

    def answer_tokens(self, cap: int) -> int:
        """The most that a model writes after the cue. JSON may be as long as a whole completion."""
        return cap if self.is_json else _ANSWER_TOKENS

    def cue_after(self, completion: Completion) -> str:
        """Return the text that makes a model give its answer now. It closes a thought that was left open."""
        lead = "The final answer is " if self.opening.startswith(("\\", "<")) else ""
        if self.is_json:
            lead = "" if self.opening else "In JSON: "
        close = f"\n{closing_tag(completion.text)}" if ends_in_thought(completion) else ""
        return f"{close}\n\n{lead}{self.opening}"

    def opening_after(self, prompt: str, working: str = "") -> str:
        """A reply up to its answer, which it gives after `working` or at once."""
        return (f"{working}\n" if working else "") + closing_of_thought(prompt) + self.opening

    def as_marked(self, written: str) -> Completion:
        """What a model wrote after the cue."""
        return Completion(self.opening.rstrip(" ") + written)


def closing_of_thought(prompt: str) -> str:
    """Return what closes the thought that a prompt has opened, if it has."""
    return f"{closing_tag(prompt)}\n\n" if opens_thought(prompt) else ""


def make_region(settings: schema.Region) -> Region:
    opening, closing = _marks(settings)
    match settings.kind:
        case "boxed":
            return Region(lambda completion: find_boxes(completion.text), opening, closing)
        case "delimiter":
            return Region(_after_delimiter(opening.strip()), opening, closing)
        case "tag":
            return Region(_inside_tag(opening[1:-1]), opening, closing)
        case "tail":
            return Region(_tail, opening, closing, is_marked=False, tail_tokens=settings.tokens)
        case "json":
            return Region(find_json, opening, closing, is_json=True)
    finder = _by_pattern(settings.pattern) if settings.kind == "regex" else _by_function(settings.function)
    return Region(finder, opening, closing)


def marker_of(settings: schema.Region) -> str:
    """How a prompt shows the format. Runs none of the user's code."""
    opening, closing = _marks(settings)
    return f"{opening}JSON{closing}" if settings.kind == "json" else opening + (closing or "...")


def region_asked_for(question: str) -> dict[str, str]:
    """Return the settings of the marker that a question itself asks for, if that is not a box."""
    match = _ASKS_FOR_MARKER.search(question)
    if not match or "\\boxed" in question:
        return {}
    if match["tag"]:
        return {"region.kind": "tag", "region.tag": match["tag"]}
    return {"region.kind": "delimiter", "region.delimiter": match["delimiter"]}


def _marks(settings: schema.Region) -> tuple[str, str]:
    tag, (opening, _, closing) = settings.tag.strip("<>/ "), settings.example.partition("{answer}")
    return {
        "boxed": ("\\boxed{", "}"),
        "delimiter": (settings.delimiter.strip() + " ", ""),
        "tag": (f"<{tag}>", f"</{tag}>"),
        "tail": ("The final answer is ", ""),
    }.get(settings.kind, (opening, closing))


def _after_delimiter(delimiter: str) -> Finder:
    """The rest of the line, which is closed by its line break or by the completion's own end."""
    # Markdown's emphasis may stand on either side of a delimiter's colon.
    mark = ("(?<!\\w)" if delimiter[0].isalnum() else "") + re.escape(delimiter).replace(":", r"\**:")
    pattern = re.compile(rf"{mark}\**\s*((?:(?!{mark}).)*)", re.IGNORECASE)

    def spans(completion: Completion) -> list[Span]:
        found = []
        for match in pattern.finditer(blank_tags(completion.text)):
            closed = completion.finished or match.end() < len(completion.text)
            answer = _EMPHASIS.sub("", match[1]).strip().removesuffix(".").strip("* ")
            if not is_blank(answer):
                found.append(Span(match.start(), match.end(), answer if closed else None))
        return found

    return spans


def _inside_tag(tag: str) -> Finder:
    name = re.escape(tag)
    pattern = re.compile(rf"<{name}>((?:(?!</?{name}>).)*)(</{name}>)?", re.IGNORECASE | re.DOTALL)
    return lambda completion: [
        Span(match.start(), match.end(), match[1].strip() if match[2] else None)
        for match in pattern.finditer(completion.text)
        if not is_blank(match[1])
    ]


def _tail(completion: Completion) -> list[Span]:
    """Only a completion that ends has a tail. Without its tokens, all of the text is taken."""
    start = completion.tail_start or 0
    tail = blank_tags(completion.text)[start:]
    return [Span(start, len(completion.text), tail)] if completion.finished and tail.strip() else []


def _by_pattern(source: str) -> Finder:
    try:
        pattern = re.compile(source)
    except re.error as error:
        raise AfcurlError(f"region.pattern is not a regular expression: {error}.") from error
    group = "answer" if "answer" in pattern.groupindex else min(1, pattern.groups)
    return lambda completion: [
        Span(match.start(), match.end(), match[group].strip())
        for match in pattern.finditer(completion.text)
        if (match[group] or "").strip()
    ]


def _by_function(name: str) -> Finder:
    function = load_function(name, "region.function")

    def spans(completion: Completion) -> list[Span]:
        if (found := function(completion.text)) is None:
            return []
        start, end = found
        if not 0 <= start <= end <= len(completion.text):
            raise ValueError(f"it returned {found}, which is outside the completion")
        answer = completion.text[start:end].strip()
        return [Span(start, end, answer)] if answer else []

    return spans
